"""Apply the sandbox of a new process to the server's imports and to each forked child."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from validator.site import acf_gate_sandbox as sandbox
else:
    import acf_gate_sandbox as sandbox


class InvalidForkError(Exception):
    """A child would differ from a new process. The message says how, as a predicate."""


@contextmanager
def isolate_imports(directory: str) -> Iterator[None]:
    """Keep imports from changing the user's files. `directory` is this server's own."""
    specification = sandbox.read_specification(os.environ)
    if specification:  # an arm's layers cannot be shared
        specification.update(layers=f"{directory}/layers", work=f"{directory}/work")
    bytecode_directory = f"{os.path.dirname(directory)}/bytecode"
    with _redirect_bytecode(bytecode_directory), sandbox.apply_import_sandbox(specification):
        yield


@contextmanager
def _redirect_bytecode(cache_directory: str) -> Iterator[None]:
    """Write .pyc files to `cache_directory`, and read those before the ones beside the source.

    An environment installed without bytecode, as uv's are, is then compiled once for all servers.
    `sys.pycache_prefix` would ignore existing bytecode, and recompile every environment.
    """
    loader_type: Any = SourceFileLoader
    get_data, set_data = loader_type.get_data, loader_type.set_data

    def read_data(loader: Any, path: Any) -> Any:
        if str(path).endswith(".pyc"):
            with suppress(OSError):
                return get_data(loader, f"{cache_directory}/{path}")
        return get_data(loader, path)

    def write_data(loader: Any, path: str, data: bytes, **options: Any) -> None:
        set_data(loader, f"{cache_directory}/{path}", data, **options)

    loader_type.get_data, loader_type.set_data = read_data, write_data
    try:
        yield
    finally:
        loader_type.get_data, loader_type.set_data = get_data, set_data


def enter_arm_sandbox(environment: Mapping[str, str], loaded_files: set[str]) -> None:
    """Enter the sandbox in `environment`. Raise if its overlay replaces one of `loaded_files`."""
    specification = sandbox.read_specification(environment)
    for index, protected_path in enumerate(specification.get("protected", ())):
        layer = f"{specification['layers']}/{index}"
        for directory, _, names in os.walk(layer):
            paths = (f"{protected_path}{directory[len(layer) :]}/{name}" for name in names)
            if replaced := loaded_files.intersection(paths):
                raise InvalidForkError(f"needs its own {min(replaced)}, which `build` replaced")
    sandbox.enter_sandbox(specification)

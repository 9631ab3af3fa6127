"""Preloaded libraries, kept out of `sys.modules` until the command imports them.

That import checks whether the command has changed any state that a real import would have read.
"""

from __future__ import annotations

import copy
import ctypes
import functools
import importlib
import os
import sys
import tempfile
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

# Slow to import, and their imports do not initialize CUDA. Each follows its dependencies.
AUTO_MODULES = ("numpy", "scipy", "pandas", "matplotlib", "pytest", "torch", "triton")
# AUTO_MODULES read these at import time only to find configuration and to form default paths. Their
# compiled code and tuning results go to caches that have per-arm variables of their own.
USER_DIRECTORY_VARIABLES = {"HOME", "XDG_CACHE_HOME", "TMPDIR"}
# pytest and `acf_loader.install` set these, and no library's native code reads them on import.
RUNTIME_VARIABLE_PREFIXES = ("PYTEST_", "ACF_LOADER_", "TRITON_PTXAS_", "CCACHE_EXTRAFILES")
NVCC_VARIABLES = ("PATH", "CUDA_HOME", "CUDA_PATH", "CUDACXX", "NVCC", "PYTORCH_NVCC")  # likewise
CANARY_VARIABLE = "ACF_GATE_CANARY"  # read only by code that copies the whole environment
# It reads PTXAS_OPTIONS through C, as a default value. Reloading it reads the arm's value.
TRITON_BACKEND = "triton.backends.nvidia.compiler"
TRITON_LAUNCH_MODULE = "triton.experimental.gluon.nvidia.hopper"  # the first launch imports it


class ImportEffects(NamedTuple):
    """The side effects of importing a top-level package."""

    dependencies: list[str]  # other preloaded packages that it imports
    variables: dict[str, str]  # that it sets
    output: list[bytes]  # on stdout and stderr


class Preloader:
    """Imports `names` in the server, and is the finder and loader that gives them to a child."""

    def __init__(self, names: Sequence[str], triton_key: str) -> None:
        self.triton_key = triton_key
        self._effects = {name.partition(".")[0]: ImportEffects([], {}, []) for name in names}
        self._hidden: dict[str, dict[str, ModuleType]] = {}  # by package, its modules
        self._abort_fork: Callable[[str], NoReturn] | None = None
        self._expected_state: dict[str, Any] = {}
        self._opened_libraries: list[str] = []
        sys.meta_path.insert(0, self)
        self.variables_read: set[str] = set()
        os.environ[CANARY_VARIABLE] = ""
        for package in self._effects:
            self._import_package(package, _select_submodules(names, package))
        self.loaded_files = self._list_loaded_files()

    def _import_package(self, package: str, names: list[str]) -> None:
        environment = dict(os.environ)
        with _capture_output() as output, _record_variable_reads() as variables_read:
            for name in names:
                importlib.import_module(name)
            if package == "triton":
                with suppress(ImportError):
                    importlib.import_module(TRITON_LAUNCH_MODULE)
                self._cache_triton_key()
        if package in AUTO_MODULES:
            variables_read -= USER_DIRECTORY_VARIABLES
        self.variables_read |= variables_read
        variables = dict(os.environ.items() - environment.items())
        for name in variables:
            del os.environ[name]
        os.environ.update(environment)
        imported = [name for name in self._effects if name in sys.modules]
        dependencies = [name for name in imported if name != package]
        self._effects[package] = ImportEffects(dependencies, variables, output)
        for owner in imported:
            submodules = _select_submodules(list(sys.modules), owner)
            self._hidden[owner] = {name: sys.modules.pop(name) for name in submodules}

    def _cache_triton_key(self) -> None:
        """Fill the cache of `triton_key`, which hashes 500 MB, from an earlier server if any."""
        for name in ("triton.runtime.cache", "triton.compiler.compiler"):
            function: Any = getattr(sys.modules.get(name), "triton_key", None)
            if wrapped := getattr(function, "__wrapped__", None):
                code, defaults = wrapped.__code__, wrapped.__defaults__
                if self.triton_key and not code.co_freevars:
                    wrapped.__code__ = (lambda key: key).__code__
                    wrapped.__defaults__ = (self.triton_key,)
                self.triton_key = function()
                wrapped.__code__, wrapped.__defaults__ = code, defaults

    def _list_loaded_files(self) -> set[str]:
        """Return the real path of every module that the server has imported."""
        modules = ChainMap(sys.modules, *self._hidden.values()).values()
        # Attribute access would trigger the modules that load lazily.
        paths = (
            object.__getattribute__(module, "__dict__").get("__file__")
            for module in modules
            if issubclass(type(module), ModuleType)
        )
        resolve_directory = functools.cache(os.path.realpath)
        parts = (os.path.split(path) for path in paths if isinstance(path, str))
        return {os.path.join(resolve_directory(directory), name) for directory, name in parts}

    def get_paths(self) -> list[str]:
        """Return the file of each preloaded package."""
        return [modules[name].__file__ or "" for name, modules in self._hidden.items()]

    def monitor_imports(self, abort_fork: Callable[[str], NoReturn]) -> None:
        """In a child: call `abort_fork` if state that an import reads changes before the import."""
        self._abort_fork, self._expected_state = abort_fork, _get_process_state(self.variables_read)
        dlopen = ctypes._dlopen  # type: ignore[attr-defined]

        def record_dlopen(name: str | None, *mode: int) -> Any:
            if name and sys.modules.keys().isdisjoint(self._effects):
                self._opened_libraries.append(name)
            return dlopen(name, *mode)

        ctypes._dlopen = record_dlopen  # type: ignore[attr-defined]

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """Return the hidden package's spec, with this object as its loader."""
        spec = copy.copy(self._hidden[name][name].__spec__) if name in self._hidden else None
        if spec:
            spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Use a default module, which `exec_module` replaces."""

    def exec_module(self, placeholder: ModuleType) -> None:
        """Put the package that `placeholder` names, and its dependencies, in `sys.modules`."""
        package = placeholder.__name__
        if self._abort_fork and (change := self._describe_change(package)):
            self._abort_fork(f"{change} before it imports {package}")
        for name in (*self._effects[package].dependencies, package):
            modules = self._hidden.pop(name, {})
            sys.modules.update(modules)
            if modules and self._abort_fork:
                _replay_import(modules, self._effects[name])
        self._expected_state = _get_process_state(self.variables_read)

    def _describe_change(self, package: str) -> str:
        actual, expected = _get_process_state(self.variables_read), self._expected_state
        if changed := [key for key in {*actual, *expected} if actual.get(key) != expected.get(key)]:
            return f"changes {min(changed)}"
        spec = PathFinder.find_spec(package)
        if spec and spec.origin and spec.origin != self._hidden[package][package].__file__:
            return "changes sys.path"
        opened = self._opened_libraries
        return f"loads {os.path.basename(opened[0])}" if opened else ""


def _select_submodules(names: Iterable[str], package: str) -> list[str]:
    return [name for name in names if name.partition(".")[0] == package]


def _replay_import(modules: dict[str, ModuleType], effects: ImportEffects) -> None:
    """Give a child the state that it would have after importing `modules` itself."""
    os.environ.update(effects.variables)
    for stream, data in zip((sys.stdout, sys.stderr), effects.output):
        if data:
            stream.write(data.decode(errors="replace"))
    if "numpy.random" in modules:
        modules["numpy.random"].seed()
    if "torch" in modules:
        modules["torch"].default_generator.seed()
    if TRITON_BACKEND in modules and os.environ.get("PTXAS_OPTIONS"):
        importlib.reload(modules[TRITON_BACKEND])


def _get_process_state(variables_read: set[str]) -> dict[str, Any]:
    """Return the state that a library's native code can read as it loads."""
    variables = {
        name: text
        for name, text in os.environ.items()
        if not (name.startswith(RUNTIME_VARIABLE_PREFIXES) or name in NVCC_VARIABLES)
        or (name in variables_read and not name.startswith("PYTEST_"))
    }
    return {
        **variables,
        "its CPU affinity": os.sched_getaffinity(0),
        "its dlopen flags": sys.getdlopenflags(),
    }


@contextmanager
def _record_variable_reads() -> Iterator[set[str]]:
    """Yield a set that, on exit, holds the environment variables that Python code read by name."""
    environ_type: Any = type(os.environ)
    original, names, read_counts = environ_type.__getitem__, set[str](), Counter[str]()

    def count_read(self: Any, name: str) -> Any:
        read_counts[name] += 1
        return original(self, name)

    environ_type.__getitem__ = count_read
    try:
        yield names
    finally:
        environ_type.__getitem__ = original
    copy_count = read_counts[CANARY_VARIABLE]
    for name, read_count in read_counts.items():
        if read_count > (copy_count if name in os.environ else 0):
            names.add(name)


@contextmanager
def _capture_output() -> Iterator[list[bytes]]:
    """Yield a list that, on exit, holds the bytes written to stdout and to stderr."""
    output: list[bytes] = []
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        tempfile.tempdir = None  # so that a library that asks for it reads TMPDIR
        saved_descriptors = {1: os.dup(1), 2: os.dup(2)}
        os.dup2(stdout.fileno(), 1)
        os.dup2(stderr.fileno(), 2)
        try:
            yield output
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            for descriptor, saved_descriptor in saved_descriptors.items():
                os.dup2(saved_descriptor, descriptor)
                os.close(saved_descriptor)
        for file in (stdout, stderr):
            file.seek(0)
            output.append(file.read())

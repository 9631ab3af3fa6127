"""The project's copies of the loader, and the line that activates one."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from validator.commands.init.package import Package
from validator.github.loader_copies import find_loader_versions
from validator.system.templating import read_template

LOADER, CMAKE_FUNCTION = "acf_loader.py", "acf_loader.cmake"
LOADER_CALL = re.compile(rb"acf_loader\.(install|load)\(")


def find_loader_copies(root: Path, paths: Sequence[str]) -> dict[str, int]:
    """Return the LOADER_VERSION of each copy of the loader among `paths`."""
    return find_loader_versions(paths, lambda path: (root / path).read_bytes())


def get_current_version() -> int:
    """Return the LOADER_VERSION of this release."""
    return find_loader_versions([LOADER], lambda name: read_template(name).encode())[LOADER]


def has_loader_call(root: Path, paths: Sequence[str]) -> bool:
    """Return whether a module among `paths` already calls the loader."""
    copies = find_loader_copies(root, paths)
    modules = (path for path in paths if path.endswith(".py") and path not in copies)
    return any(LOADER_CALL.search((root / path).read_bytes()) for path in modules)


def format_install_line(package: Package, loader_path: str, tuning_directory: str) -> str:
    """Return the line for the package's `__init__.py` that installs `tuning_directory`."""
    *parents, module = posixpath.relpath(loader_path, package.directory)[:-3].split("/")
    relative = posixpath.relpath(tuning_directory, package.directory)
    call = f'{module}.install(f"{{__path__[0]}}/{relative}")'
    return f"from .{'.'.join(parents)} import {module}; {call}"

"""Find the project's Python package, which holds the loader and the published files."""

import posixpath
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PACKAGE_MARKER = re.compile(r"((?:src/|python/|python/src/|lib/)?([^\W\d]\w*))/__init__\.py")
SUPPORT_NAME = re.compile(r"(test|bench|example|doc|script|tool|tutorial)(s|ing|marks?)?")
COMPILES_KERNELS = re.compile(rb"import (triton|helion)|from (triton|helion)\b|torch\.compile")


@dataclass(frozen=True)
class Package:
    """A top-level package of the project."""

    directory: str
    tuning_directory: str
    needs_package_data: bool  # setuptools omits data files from a wheel unless they are declared

    @property
    def name(self) -> str:
        """The name that imports it."""
        return posixpath.basename(self.directory)


def find_package(root: Path, paths: Sequence[str]) -> Package | None:
    """Return the package that compiles kernels, or that has the project's name, or the only one."""
    markers = filter(None, map(PACKAGE_MARKER.fullmatch, paths))
    directories = [marker[1] for marker in markers if not SUPPORT_NAME.fullmatch(marker[2])]
    pyproject = _read_pyproject(root)
    project_name = re.sub(r"[-.]", "_", _get_text(pyproject, "project", "name").lower())
    with_kernels = [path for path in directories if _compiles_kernels(root, paths, path)]
    directories = with_kernels or directories
    named = [path for path in directories if posixpath.basename(path).lower() == project_name]
    if len(named or directories) != 1:
        return None
    (directory,) = named or directories
    is_name_taken = f"{directory}/tuning.py" in paths or f"{directory}/tuning/__init__.py" in paths
    tuning_directory = f"{directory}/{'acf_tuning' if is_name_taken else 'tuning'}"
    default_backend = "setuptools" if pyproject or "setup.py" in paths else ""
    backend = _get_text(pyproject, "build-system", "build-backend") or default_backend
    return Package(directory, tuning_directory, needs_package_data=backend.startswith("setuptools"))


def _compiles_kernels(root: Path, paths: Sequence[str], directory: str) -> bool:
    modules = (path for path in paths if path.startswith(f"{directory}/") and path.endswith(".py"))
    return any(COMPILES_KERNELS.search((root / path).read_bytes()) for path in modules)


def _read_pyproject(root: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))
    return {}


def _get_text(document: dict[str, Any], table: str, key: str) -> str:
    values = document.get(table)
    return str(values.get(key, "")) if isinstance(values, dict) else ""

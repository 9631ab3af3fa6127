"""The gate's hook in the user's Python, 3.9 on.

It points editable installs at the arm's copy of the tree, and can record what a command imports.
"""

import atexit
import contextlib
import os
import sys
from collections.abc import Mapping

IMPORTS_VARIABLE = "ACF_GATE_IMPORTS"  # a file for the names of the modules
TREE_VARIABLE = "ACF_GATE_TREE"  # the user's tree, and on a second line its copy


def add_hook_to_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment` with this module first on PYTHONPATH."""
    directory = os.path.dirname(__file__)
    inherited = environment.get("PYTHONPATH", "").split(os.pathsep)
    entries = [directory, *(entry for entry in inherited if entry and entry != directory)]
    return {**environment, "PYTHONPATH": os.pathsep.join(entries)}


def relocate(path: str, root: str, copy: str) -> str:
    """Return the equivalent in `copy` of `path` in `root`. A linked path is left unchanged."""
    real = os.path.realpath(path) if os.path.isabs(path) else ""
    if not (real + os.sep).startswith(root + os.sep):
        return path
    relocated = copy + real[len(root) :]
    return path if os.path.realpath(relocated) == real else relocated


def redirect(root: str, copy: str) -> None:
    """Make imports from `root` resolve in `copy`."""
    sys.path[:] = [relocate(entry, root, copy) for entry in sys.path]
    # The finders of setuptools, editables, scikit-build-core and meson-python keep their paths in
    # their own attributes or in their modules'.
    for finder in sys.meta_path:
        module = getattr(finder, "__module__", "")
        for owner in (sys.modules.get(module), finder) if "editable" in module else ():
            for name, value in list(getattr(owner, "__dict__", {}).items()):
                if not name.startswith("__"):
                    relocated = _relocate_value(value, root, copy)
                    if relocated is not value and relocated != value:
                        setattr(owner, name, relocated)


def _relocate_value(value: object, root: str, copy: str) -> object:
    if isinstance(value, str):
        return relocate(value, root, copy)
    if type(value) is dict:
        return {key: _relocate_value(item, root, copy) for key, item in value.items()}
    if type(value) in (list, set, tuple) and isinstance(value, (list, set, tuple)):
        return type(value)(_relocate_value(item, root, copy) for item in value)
    return value


def _record_imports(path: str) -> None:
    with open(path, "a") as file:
        print(*list(sys.modules), file=file)


if __name__ == "sitecustomize":
    if IMPORTS_VARIABLE in os.environ:
        atexit.register(_record_imports, os.environ[IMPORTS_VARIABLE])
    if TREE_VARIABLE in os.environ:
        redirect(*os.environ[TREE_VARIABLE].split("\n"))
    # Import the module that this one shadows, if there is one.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    hook = sys.modules.pop(__name__)
    sys.acf_gate_hook = hook  # type: ignore[attr-defined]  # for a forked child
    with contextlib.suppress(ModuleNotFoundError):
        __import__(__name__)
    sys.modules.setdefault(__name__, hook)

"""The file that exempts a directory's published files and loaders from the gate's checks."""

from collections.abc import Container
from pathlib import PurePosixPath

SKIP_MARKER = ".acf-gate-skip"


def is_skipped(directory: str, paths: Container[str]) -> bool:
    """Return whether `paths` has a `SKIP_MARKER` in `directory` or one of its parents."""
    parents = PurePosixPath(directory, SKIP_MARKER).parents
    return any(str(parent / SKIP_MARKER) in paths for parent in parents)

"""Classify candidate files by name. Imports nothing heavy: a job with nothing due loads it."""

import posixpath
from collections.abc import Iterable
from pathlib import Path

from validator.model.names import ACF_NAME

MANIFEST_NAME = "booster-pack-manifest.json"
ACF_SUFFIXES = (".acf", ".bin")  # CompileIQ's nvcc example saves a .bin


def is_csv_path(path: Path) -> bool:
    """Return whether the gate reads `path` as a results CSV."""
    return not path.is_dir() and path.suffix.lower() not in (".zip", *ACF_SUFFIXES)


def is_candidate_file(path: str) -> bool:
    """Return whether `path`, below a `candidates` directory, can be an ACF or a pack manifest."""
    name = posixpath.basename(path)
    # A leading dot also excludes the `._name.acf` resource forks that macOS adds to a zip.
    if name.startswith("."):
        return False
    return name == MANIFEST_NAME or name.lower().endswith(ACF_SUFFIXES)


def select_candidate_files(paths: Iterable[str], is_archive: bool = False) -> list[str]:
    """Return the `paths` of one `candidates` directory that the gate reads: ACFs and manifests.

    Beside an .acf file and without a manifest, a .bin file is more likely input data, and is
    excluded. So is the published ACF, unless `is_archive`.
    """
    selected = [
        path
        for path in paths
        if is_candidate_file(path) and (is_archive or posixpath.basename(path) != ACF_NAME)
    ]
    if any(posixpath.basename(path) == MANIFEST_NAME for path in selected):
        return selected
    return [path for path in selected if path.lower().endswith(".acf")] or selected

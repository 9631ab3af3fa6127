"""Find the candidates in a repository: results CSVs, booster packs and ACFs."""

import os
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from validator.candidates.file_names import MANIFEST_NAME
from validator.candidates.results_csv import is_results_header
from validator.model.names import ACF_NAME
from validator.system.csv_dialect import find_header

CANDIDATE_NAME = re.compile(r"[^.].*\.(csv|zip|acf)", re.IGNORECASE)
DEPENDENCY_DIRECTORIES = {"node_modules", "site-packages", "__pycache__"}
# A virtual environment or another repository contains one of these.
EXTERNAL_MARKERS = {"pyvenv.cfg", "conda-meta", ".git"}
MAX_HEADER_LENGTH = 2**16  # far more than any title and header


def find_candidates(root: Path) -> dict[str, list[str]]:
    """Return each value for `candidates` with its files, including files that git ignores."""
    sources: dict[str, list[str]] = {}
    acfs, search_directories = defaultdict(list), set()
    for path in filter(str.isprintable, _list_files(root)):
        directory, name = posixpath.split(path)
        match name.lower().rpartition(".")[2]:
            case "csv" if _is_results_csv(root / path):
                sources[path] = [path]
                search_directories.add(directory)
            case "zip" if _is_pack(root / path):
                sources[path] = [path]
            case "acf" if name != ACF_NAME:
                acfs[directory].append(path)
    # An ACF beside a search's results is that search's best row.
    for directory in sorted(acfs.keys() - search_directories):
        files = acfs[directory]
        if any(directory.startswith(f"{path}/") for path in sources):
            continue  # a directory of candidates is read to any depth
        if directory and (len(files) > 1 or (root / directory / MANIFEST_NAME).exists()):
            sources[directory] = files
        else:
            sources |= {path: [path] for path in files}
    return dict(sorted(sources.items()))


def _list_files(root: Path) -> Iterator[str]:
    for directory, subdirectories, names in root.walk():
        if directory != root and EXTERNAL_MARKERS & {*subdirectories, *names}:
            subdirectories.clear()
            continue
        subdirectories[:] = [
            name for name in subdirectories if name[0] != "." and name not in DEPENDENCY_DIRECTORIES
        ]
        for name in sorted(filter(CANDIDATE_NAME.fullmatch, names)):
            path = directory / name
            if path.is_file() and os.access(path, os.R_OK):
                yield path.relative_to(root).as_posix()


def _is_results_csv(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return find_header(file.read(MAX_HEADER_LENGTH).splitlines(), is_results_header) is not None


def _is_pack(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.lower().endswith(".acf") for name in archive.namelist())
    except zipfile.BadZipFile:
        return False

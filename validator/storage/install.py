"""Replace the files in `output-dir` as one transaction that survives a crash."""

import json
import logging
import shutil
from collections import deque
from pathlib import Path

from validator.model.arms import compute_sha256
from validator.model.evidence import Files
from validator.model.names import ATTRIBUTES_NAME, BEST_NAMES, LOG_NAME, PUBLISHED_NAMES
from validator.storage.log import open_log
from validator.storage.log_file import EscapedCell
from validator.storage.published import add_attributes
from validator.system.files import write_atomically

STAGING, PENDING, REMOVAL_SUFFIX = ".acf-gate-staging", ".acf-gate-pending", ".remove"
DIGESTS_NAME = "digests.json"  # each file's SHA-256 before and after; null if it is absent
RUN_COLUMNS = ("timestamp_utc", "target", "seed")  # equal in all rows of one run

logger = logging.getLogger(__name__)


def install_files(directory: Path, files: Files) -> None:
    """Write `files` to `directory`. One rename commits; after it, recovery can always finish."""
    recover_transaction(directory)
    if not files:
        return
    digests = {
        name: (_hash_file(directory / name), None if data is None else compute_sha256(data))
        for name, data in files.items()
    }
    try:
        for name, data in files.items():
            staged_name = name + REMOVAL_SUFFIX if data is None else name
            write_atomically(directory / STAGING / staged_name, data or b"")
        write_atomically(directory / STAGING / DIGESTS_NAME, json.dumps(digests).encode())
        (directory / STAGING).rename(directory / PENDING)
    finally:
        recover_transaction(directory)


def recover_transaction(directory: Path) -> None:
    """Finish a committed transaction in `directory`, and discard an uncommitted one.

    Changes made since the commit, for example by `git pull`, are preserved: the log and
    `.gitattributes` are merged, and any other changed file supersedes the pending one. The
    `best.*` files do so together.
    """
    shutil.rmtree(directory / STAGING, ignore_errors=True)
    pending = directory / PENDING
    if not pending.is_dir() or pending.is_symlink():
        return
    staged_paths = {
        name: path
        for name in PUBLISHED_NAMES
        for path in (pending / name, pending / (name + REMOVAL_SUFFIX))
        if path.exists()
    }
    changed_names = {LOG_NAME, ATTRIBUTES_NAME}  # without digests, merging is the safe choice
    if (pending / DIGESTS_NAME).exists():
        digests = json.loads((pending / DIGESTS_NAME).read_bytes())
        changed_names = {
            name
            for name, (before, after) in digests.items()
            if _hash_file(directory / name)
            not in (after, before if name in staged_paths else after)
        }
    for name, staged_path in staged_paths.items():
        path = directory / name
        if name in BEST_NAMES and changed_names.intersection(BEST_NAMES):
            logger.warning("Keeping %s: `best.*` changed after an interrupted run.", path)
        elif staged_path.name != name:
            path.unlink(missing_ok=True)
        elif name not in changed_names:
            staged_path.replace(path)
        elif name == LOG_NAME:
            _append_last_run(staged_path, path)
        elif name == ATTRIBUTES_NAME:
            write_atomically(path, add_attributes(_read_if_present(path)))
        staged_path.unlink(missing_ok=True)
    shutil.rmtree(pending)


def _append_last_run(source: Path, destination: Path) -> None:
    """Append the rows of the last run in the log `source`, unless `destination` has that run."""

    def get_run_key(row: dict[str, str]) -> list[str | None]:
        return [row.get(column) for column in RUN_COLUMNS]

    source_log = open_log(source.read_bytes(), str(source))
    log = open_log(_read_if_present(destination), str(destination))
    for run_key in map(get_run_key, deque(source_log.iter_rows(), maxlen=1)):
        if run_key not in map(get_run_key, log.iter_rows()):
            rows = [
                {column: EscapedCell(cell) for column, cell in row.items()}
                for row in source_log.iter_rows()
                if get_run_key(row) == run_key
            ]
            write_atomically(destination, log.render_with_rows(rows))


def _read_if_present(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _hash_file(path: Path) -> str | None:
    return compute_sha256(path.read_bytes()) if path.is_file() else None

"""Detect changed files: in a workspace after every command, and in the user's tree at the end."""

import marshal
import os
import re
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

Signature = tuple[int, int, int, int] | None  # inode, mode, mtime and size; None for a directory
SENTINEL_MTIME_NS = 10**18  # set on directories, so that even a change within one tick shows
# A new or removed name always changes its directory's mtime. Only a write to an existing file takes
# a full scan, so a large workspace gets a few at first, and then this fraction of the time.
INITIAL_FULL_SCANS, FULL_SCAN_TIME_FRACTION, NEGLIGIBLE_SECONDS = 4, 0.01, 0.002
MAX_INPUT_FILES = 1_000_000
# What other jobs, git and other runs of the gate write, and no kernel reads.
OUTPUT_FILE = re.compile(
    r"(\.(log|out|err|lock|swp)|/validation-log\.csv|/best\.(acf|\w+\.json))$"
    r"|tfevents|/(\.git|\.acf-gate|wandb)/"
)


def save_signatures(paths: Iterable[Path], state_file: Path) -> None:
    """Record the regular files among `paths` in `state_file`, for `find_changed_file`."""
    own_outputs = {os.fstat(descriptor).st_ino for descriptor in (1, 2)}
    signatures = {
        path: signature
        for path in map(str, islice(paths, MAX_INPUT_FILES))
        if not OUTPUT_FILE.search(path) and (signature := _read_signature(path))
        if stat.S_ISREG(signature[1]) and signature[0] not in own_outputs
    }
    state_file.write_bytes(marshal.dumps(signatures))


def find_changed_file(state_file: Path) -> str | None:
    """Return the path of a file in `state_file` that was changed or removed, or None."""
    signatures = marshal.loads(state_file.read_bytes()).items()
    return next((path for path, old in signatures if _read_signature(path) != old), None)


class FileChangeTracker:
    """Tracks every entry below `root`, by its relative path."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._entries: dict[str, dict[str, Signature]] = {"": {}}
        self._active_directories: set[str] = set()  # in which something has changed before
        self._full_scan_count, self._next_full_scan_time = 0, 0.0
        self._scan_directory("", [])
        self._active_directories.clear()

    def list_file_types(self) -> dict[str, int]:
        """Return the type of every entry, as `stat.S_IFMT` gives it."""
        return {
            directory + name: stat.S_IFMT(signature[1]) if signature else stat.S_IFDIR
            for directory, entries in self._entries.items()
            for name, signature in entries.items()
        }

    def collect_changes(self, force_full_scan: bool = False) -> list[str]:
        """Return the sorted paths that were added, written or removed since the last call."""
        start_time = time.monotonic()
        is_due = (
            self._full_scan_count < INITIAL_FULL_SCANS or start_time >= self._next_full_scan_time
        )
        changed = self._scan_tree(is_full=is_due or force_full_scan)
        if is_due and not force_full_scan:
            seconds = time.monotonic() - start_time
            self._full_scan_count += 1
            delay = seconds / FULL_SCAN_TIME_FRACTION if seconds > NEGLIGIBLE_SECONDS else 0
            self._next_full_scan_time = start_time + delay
        return changed

    def accept_changes(self) -> None:
        """Record the caller's own changes to the paths that `collect_changes` returned."""
        self._scan_tree(is_full=False)

    def _scan_tree(self, is_full: bool) -> list[str]:
        changed: list[str] = []
        for directory in list(self._entries):
            if directory in self._entries and (
                is_full or directory in self._active_directories or self._is_modified(directory)
            ):
                self._scan_directory(directory, changed)
        return sorted(set(changed))

    def _is_modified(self, directory: str) -> bool:
        return os.stat(f"{self._root}/{directory}").st_mtime_ns != SENTINEL_MTIME_NS

    def _scan_directory(self, directory: str, changed: list[str]) -> None:
        """Append the changes in `directory`, which is empty or ends in a slash, to `changed`."""
        path = f"{self._root}/{directory}"
        with suppress(PermissionError):
            if not os.access(path, os.R_OK | os.W_OK | os.X_OK):  # as Go and Bazel leave theirs
                os.chmod(path, os.stat(path).st_mode | stat.S_IRWXU)
            if self._is_modified(directory):
                os.utime(path, ns=(SENTINEL_MTIME_NS, SENTINEL_MTIME_NS))
        current = {name: _read_signature(path + name) for name in os.listdir(path)}
        previous, self._entries[directory] = self._entries.get(directory, {}), current
        if current == previous:
            return
        self._active_directories.add(directory)
        for name in current.keys() | previous.keys():
            if current.get(name, ()) != previous.get(name, ()):
                changed.append(directory + name)
                self._forget_directory(f"{directory}{name}/", changed)
                if current.get(name, ()) is None:
                    self._scan_directory(f"{directory}{name}/", changed)

    def _forget_directory(self, directory: str, changed: list[str]) -> None:
        for name in self._entries.pop(directory, ()):
            changed.append(directory + name)
            self._forget_directory(f"{directory}{name}/", changed)


def _read_signature(path: str) -> Signature:
    try:
        status = os.lstat(path)
    except OSError:
        return 0, 0, 0, 0
    if stat.S_ISDIR(status.st_mode):
        return None
    return status.st_ino, status.st_mode, status.st_mtime_ns, status.st_size

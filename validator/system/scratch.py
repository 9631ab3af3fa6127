"""Scratch directories, which a later run removes if their process was killed."""

import fcntl
import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

PREFIX, LOCK_NAME = "acf-gate-", ".acf-gate-scratch"

_locks: dict[Path, IO[bytes]] = {}  # the kernel releases them however this process ends


def create_scratch_directory() -> Path:
    """Return a new directory, with no space or comma at which a compiler would split its path."""
    temporary = os.path.realpath(tempfile.gettempdir())
    parent = Path(temporary if re.fullmatch(r"[\w./-]+", temporary, re.ASCII) else "/tmp")
    _remove_abandoned_directories(parent)
    directory = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
    # Locked before it has its name, so that no other run can find it unlocked.
    _locks[directory] = (directory / "lock").open("wb")
    fcntl.flock(_locks[directory], fcntl.LOCK_EX)
    (directory / "lock").rename(directory / LOCK_NAME)
    return directory


def find_scratch_root(path: Path) -> Path:
    """Return the scratch directory that contains `path`, or `path` if there is none."""
    return next((parent for parent in (path, *path.parents) if (parent / LOCK_NAME).exists()), path)


def _remove_abandoned_directories(parent: Path) -> None:
    for directory in list(_locks):
        if not directory.exists() and (lock := _locks.pop(directory, None)):
            lock.close()
    for directory in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):  # it is in use, or it is not a scratch directory
            if directory.lstat().st_uid == os.geteuid():
                with (directory / LOCK_NAME).open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(directory, ignore_errors=True)

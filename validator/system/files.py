"""File access that is bounded in size, atomic, and confined to the repository."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from validator.errors import GateError

MIB = 2**20
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
MAX_PUBLISHED_BYTES = 64 * MIB  # of a file in `output-dir`; GitHub refuses one of 100 MiB

Reader = Callable[[str], bytes | None]  # a file by its path in the repository; None if absent


def require_inside(root: Path, relative: str | Path) -> Path:
    """Return `root / relative`. Raise if it resolves outside `root`, or into its `.git`."""
    path = root / relative
    real, real_root = Path(os.path.realpath(path)), root.resolve()
    if not real.is_relative_to(real_root) or ".git" in real.relative_to(real_root).parts:
        raise GateError(
            "unsafe-path",
            f"{relative} leads outside the repository's files.",
            "Use a path inside the repository, and no symlink that leaves it.",
        )
    return path


def is_direct(path: Path) -> bool:
    """Return whether the absolute `path` passes through no symlink, which could lead anywhere."""
    return os.path.realpath(path.parent) == str(path.parent)


def remove_entry(path: Path) -> None:
    """Remove the file, symlink or tree at `path`, unless it is absent or behind a symlink."""
    if os.path.lexists(path) and is_direct(path):
        if path.is_dir(follow_symlinks=False):
            shutil.rmtree(path)
        else:
            path.unlink()


def reject_lfs_pointer(prefix: bytes, name: str) -> None:
    """Raise if the file `name`, whose first bytes are `prefix`, is a Git LFS pointer."""
    if prefix.startswith(LFS_POINTER):
        raise GateError(
            "lfs-pointer",
            f"{name} is a Git LFS pointer (line 1), not the file itself.",
            "Run `git lfs pull`, or set `lfs: true` on actions/checkout.",
        )


def require_size(size: int, limit: int, name: str) -> None:
    """Raise if `size` exceeds `limit`, both in bytes. The error calls the file `name`."""
    if size > limit:
        raise GateError(
            "limit-exceeded",
            f"{name} holds {size / MIB:,.0f} MiB; the limit is {limit // MIB:,} MiB.",
            "Check that it is the right file.",
        )


def read_bounded(path: Path, limit: int, name: str) -> bytes:
    """Return the bytes of `path`, a regular file of at most `limit`. Errors call it `name`."""
    if not path.is_file():
        raise GateError("file-not-found", f"{name} is not a file.", "Check the path.")
    require_size(path.stat().st_size, limit, name)
    data = path.read_bytes()
    reject_lfs_pointer(data, name)
    return data


def create_directory_reader(root: Path) -> Reader:
    """Return a reader for the working tree at `root`."""
    return lambda name: (
        read_bounded(root / name, MAX_PUBLISHED_BYTES, name) if (root / name).exists() else None
    )


@contextmanager
def lock_directory(directory: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Lock `directory` exclusively. The kernel releases the lock however the process exits."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` with `data` atomically. A symlink is replaced, not followed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)

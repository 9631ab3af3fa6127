"""Keep a process and its descendants from changing the user's files. Valid on Python 3.9.

The specification is a JSON object in the variable ACF_GATE_SANDBOX:

- `mechanism`: "overlay" or "landlock".
- `protected`: real paths that must not change.
- `writable`: by mount point, a directory that stays writable, even below a protected path. Landlock
  mounts nothing, and leaves the directory writable at its own path.
- `layers`: for "overlay", a directory whose subdirectory N takes the writes to `protected[N]`.
- `work`: for "overlay", a directory on the same file system, for the kernel's own use.
- `snapshots`: for "overlay", by protected path, a directory whose files take precedence.
"""

from __future__ import annotations

import ctypes
import errno
import json
import os
import shutil
import struct
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

SANDBOX_VARIABLE = "ACF_GATE_SANDBOX"
OVERLAY, LANDLOCK = "overlay", "landlock"

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x80000
_LOCKED_MOUNT_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC  # equal to their MS_ values
_MNT_DETACH = 2
_CAPABILITY_VERSION_3 = 0x20080522
_PR_SET_NO_NEW_PRIVS = 38
_LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 444, 445, 446
_ACCESS_WRITE_FILE, _ACCESS_REMOVE_AND_MAKE = 0x2, 0x1FF0
_ACCESS_REFER, _ACCESS_TRUNCATE = 0x2000, 0x4000  # from Landlock ABI 2 and 3

_libc = ctypes.CDLL(None, use_errno=True)


def read_specification(environment: Mapping[str, str]) -> dict[str, Any]:
    """Return the specification in `environment`, which is empty if there is no sandbox."""
    return dict(json.loads(environment.get(SANDBOX_VARIABLE) or "{}"))


def enter_sandbox(specification: dict[str, Any]) -> None:
    """Apply `specification` to this single-threaded process for good, or raise OSError."""
    # A forked child does not exec, so it would keep the namespace's capabilities.
    if _protect_paths(specification) and os.geteuid():
        header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
        _call_libc("capset", header, bytes(24))


@contextmanager
def apply_import_sandbox(specification: dict[str, Any]) -> Iterator[None]:
    """Protect the paths during a fork server's imports. Its children can call `enter_sandbox`."""
    working_directory = os.getcwd()
    mount_points = _protect_paths(specification)
    yield
    for path in reversed(mount_points):  # Landlock's rules stack, so they can stay
        _call_libc("umount2", os.fsencode(path), _MNT_DETACH)
    os.chdir(working_directory)


def _protect_paths(specification: dict[str, Any]) -> list[str]:
    """Return the new mount points, in the order of mounting."""
    if specification.get("mechanism") == OVERLAY:
        return _mount_overlays(specification)
    if specification:
        _restrict_writes(specification)
    return []


def _call_libc(name: str, *arguments: object, subject: str = "") -> int:
    values = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    result: int = getattr(_libc, name)(*values)
    if result < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, f"{subject or name}: {os.strerror(error_number)}")
    return result


def _call_mount(source: str, target: str, flags: int, options: str = "") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    file_system = b"overlay" if options else None
    _call_libc("mount", *paths, file_system, flags, options.encode(), subject=f"mount {target}")


def _unshare_mounts() -> None:
    user_id, group_id = os.geteuid(), os.getegid()
    # In a user namespace, root would lose its access to other users' files.
    _call_libc("unshare", _CLONE_NEWNS | (_CLONE_NEWUSER if user_id else 0))
    if user_id:
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{user_id} {user_id} 1"),
            ("gid_map", f"{group_id} {group_id} 1"),
        ):
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())
    _call_mount("none", "/", _MS_REC | _MS_SLAVE)


def _mount_overlays(specification: dict[str, Any]) -> list[str]:
    working_directory, protected = os.getcwd(), specification["protected"]
    for index in range(len(protected)):
        for key in ("layers", "work"):
            os.makedirs(f"{specification[key]}/{index}", exist_ok=True)
    _unshare_mounts()
    with ExitStack() as descriptors:

        def pin_path(path: str) -> str:
            """Return an alias of `path` that later mounts do not hide, with no comma or colon."""
            descriptor = os.open(path, os.O_PATH)
            descriptors.callback(os.close, descriptor)
            return f"/proc/self/fd/{descriptor}"

        layers, work = pin_path(specification["layers"]), pin_path(specification["work"])
        snapshots = {path: pin_path(source) for path, source in specification["snapshots"].items()}
        sources = {path: path for path in protected if os.path.exists(path)}
        sources |= specification["writable"]
        mounts = {path: pin_path(sources[path]) for path in sorted(sources)}
        for path, source in mounts.items():
            if path in specification["writable"]:
                _call_mount(source, path, _MS_BIND | _MS_REC)
            elif os.path.isdir(source):
                index = protected.index(path)
                lower = f"{snapshots[path]}:{source}" if path in snapshots else source
                _mount_overlay(path, lower, f"{layers}/{index}", f"{work}/{index}")
            else:
                _call_mount(source, path, _MS_BIND)
                locked_flags = os.statvfs(path).f_flag & _LOCKED_MOUNT_FLAGS
                _call_mount("none", path, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | locked_flags)
    os.chdir(working_directory)  # or `..` would lead to the directories under the mounts
    return list(mounts)


def _mount_overlay(path: str, lower: str, upper: str, work: str) -> None:
    options = f"lowerdir={lower},upperdir={upper},workdir={work},index=off"
    options += ",userxattr" if os.geteuid() else ",metacopy=off,redirect_dir=off"
    try:
        # Without `volatile`, every process's exit would sync the whole file system of `upper`.
        _call_mount("overlay", path, 0, f"{options},volatile")
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        _call_mount("overlay", path, 0, options)  # before Linux 5.10
    else:
        # The kernel refuses to mount a work directory again while it has this marker.
        shutil.rmtree(f"{work}/work/incompat")
    os.chmod(f"{work}/work", 0o700)  # it is created with mode 0, which the gate could not remove


def _list_unprotected(protected: list[str]) -> Iterator[str]:
    """Yield the paths that together cover everything but `protected` and its ancestors."""
    ancestors = set()
    for path in protected:
        while path != "/":
            path = os.path.dirname(path)
            ancestors.add(path)
    excluded, prefixes = ancestors.union(protected), tuple(f"{path}/" for path in protected)
    for ancestor in ancestors:
        if not f"{ancestor}/".startswith(prefixes):
            with suppress(OSError):
                children = (os.path.join(ancestor, name) for name in os.listdir(ancestor))
                yield from (child for child in children if child not in excluded)


def _restrict_writes(specification: dict[str, Any]) -> None:
    """Landlock has only allow rules, so an ancestor of a protected path can gain no entry."""
    call_landlock = partial(_call_libc, "syscall", subject="Landlock")
    version = call_landlock(_LANDLOCK_CREATE_RULESET, None, 0, 1)
    file_access = _ACCESS_WRITE_FILE | (_ACCESS_TRUNCATE if version >= 3 else 0)
    all_access = file_access | _ACCESS_REMOVE_AND_MAKE | (_ACCESS_REFER if version >= 2 else 0)
    ruleset = call_landlock(_LANDLOCK_CREATE_RULESET, struct.pack("Q", all_access), 8, 0)
    unprotected = _list_unprotected(specification["protected"])
    for path in (*unprotected, *specification["writable"].values()):
        with suppress(OSError):  # it has been removed, or this user cannot reach it
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                access = all_access if os.path.isdir(descriptor) else file_access
                rule = struct.pack("=Qi", access, descriptor)
                call_landlock(_LANDLOCK_ADD_RULE, ruleset, 1, rule, 0)
            finally:
                os.close(descriptor)
    _call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call_landlock(_LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)

"""An arm's directories, which can be restored to their state before its build or after it."""

import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from validator.compilation.caches import CACHE_VARIABLES, find_python_source, is_compiled_code
from validator.compilation.change_tracker import FileChangeTracker
from validator.compilation.sandbox import DOWNLOAD_CACHES, LAYERS_DIRECTORY, TEMPORARY_DIRECTORY
from validator.compilation.tree import Snapshot
from validator.system.files import is_direct, remove_entry

PRIVATE_DIRECTORY_VARIABLES = ("ACF_GATE_DIR", *CACHE_VARIABLES)  # each names an arm's directory
DOWNLOADED_FILE = re.compile(rf"~/\.cache/({'|'.join(DOWNLOAD_CACHES)})/.*")


class Workspace:
    """ACF_GATE_DIR, the frameworks' caches, a copy of the tree, and the sandbox's layers.

    Paths given as strings are relative to `directory`.
    """

    def __init__(self, directory: Path, snapshot: Snapshot) -> None:
        self.directory, self._snapshot = directory, snapshot
        self.backup = directory.with_suffix(".built")  # what the build wrote
        self.wrapper_directory = Path(f"{directory}_wrapper")
        self.variables = {
            name: str(directory / name.lower()) for name in PRIVATE_DIRECTORY_VARIABLES
        }
        for path in self.variables.values():
            Path(path).mkdir(parents=True)
        self.variables |= snapshot.sandbox.prepare_workspace(directory)
        self.copy = snapshot.create_copy(directory / "tree")
        self._copy_prefix = f"{self.copy.relative_to(directory)}/"
        self._tracker = FileChangeTracker(directory)
        self._initial_types = self._tracker.list_file_types()
        self._initial_links = {
            path: (directory / path).readlink()
            for path, file_type in self._initial_types.items()
            if file_type == stat.S_IFLNK
        }
        self._build_changes: set[str] = set()
        self._downloads: set[str] = set()
        self.compiled_files: set[str] = set()  # compilers' cache entries from after the build

    def remove_stale_outputs(self, tree_paths: Collection[str]) -> None:
        """Remove from the copy of the tree those of `tree_paths` that git does not track."""
        for path in tree_paths:
            if not self._snapshot.is_tracked(path):
                remove_entry(self.copy / path)

    def list_built_files(self) -> list[str]:
        """Return the files that the build wrote. Each is also in `backup`."""
        return sorted(path for path in self._build_changes if _is_regular(self.backup / path))

    def select_tree_paths(self, paths: Iterable[str]) -> set[str]:
        """Return those of `paths` that are in the copy of the tree, relative to its root."""
        prefix = self._copy_prefix
        return {path.removeprefix(prefix) for path in paths if path.startswith(prefix)}

    def describe_path(self, path: str) -> str:
        """Return `path` from `./` if it is in the tree, and from `~/` if in the home directory."""
        if path.startswith(self._copy_prefix):
            return f"./{path.removeprefix(self._copy_prefix)}"
        return self._snapshot.sandbox.describe_path(path)

    def save_build(self) -> None:
        """Record the present state as the one from which every later command starts."""
        self._build_changes = set(self._tracker.collect_changes(force_full_scan=True))
        for path in sorted(self._build_changes):
            _copy_entry(self.directory / path, self.backup / path)
        _copy_opacity(self._build_changes, self.directory, self.backup)
        self.reset_access_times()

    def was_read(self, path: str) -> bool:
        """Return whether a command has read the built file `path`. False without access times."""
        file = self.directory / path
        return file.exists() and file.stat().st_atime_ns > 0

    def reset_access_times(self) -> None:
        """Mark the build's outputs and the compilers' cache entries as unread."""
        for path in self._list_compiled_paths():
            os.utime(path, ns=(0, path.stat().st_mtime_ns))

    def list_read_paths(self) -> tuple[Path, ...] | None:
        """Return the files read since `reset_access_times`, or None without access times."""
        probe = self.wrapper_directory / "access-time"
        probe.write_bytes(b"-")
        os.utime(probe, ns=(0, probe.stat().st_mtime_ns))
        probe.read_bytes()
        if not probe.stat().st_atime_ns:
            return None
        return tuple(path for path in self._list_compiled_paths() if path.stat().st_atime_ns)

    def _list_compiled_paths(self) -> list[Path]:
        names = self._build_changes | self.compiled_files
        paths = (self.directory / name for name in names if not name.endswith(".pyc"))
        return list(filter(_is_regular, paths))

    def restore_build(self) -> list[str]:
        """Undo all changes since the build, except compiled code. Return the files undone."""
        changed = set(self._tracker.collect_changes()) - self.compiled_files - self._downloads
        files = {path for path in changed if _is_regular(self.directory / path)}
        for path in files - self._initial_types.keys() - self._build_changes:
            if is_compiled_code(self.directory, path):
                self.compiled_files.add(path)
            elif DOWNLOADED_FILE.fullmatch(self.describe_path(path)):
                self._downloads.add(path)
        retained = self.compiled_files | self._downloads
        self._restore_paths(changed - retained)
        return sorted(
            path for path in files - retained if not path.startswith(f"{TEMPORARY_DIRECTORY}/")
        )

    def restore_initial_state(self, keep_compiled: bool) -> None:
        """Undo the build and all later changes. With `keep_compiled`, compiled code stays."""
        changed = self._build_changes | self.compiled_files | self._downloads
        changed.update(self._tracker.collect_changes(force_full_scan=True))
        if not keep_compiled:
            # The bytecode of installed packages is slow to compile, and no ACF affects it.
            self.compiled_files = set(filter(_is_in_layer, self.compiled_files))
            shutil.rmtree(self.wrapper_directory, ignore_errors=True)
        self._build_changes, self._downloads = set(), set()
        shutil.rmtree(self.backup, ignore_errors=True)
        self._restore_paths(changed - self.compiled_files)

    def _restore_paths(self, paths: set[str]) -> None:
        if not paths:
            return
        # Python would reuse bytecode for a new source of the same size, from the same second.
        if any(path.endswith(".py") for path in paths):
            paths |= {path for path in self.compiled_files if find_python_source(path) in paths}
            self.compiled_files -= paths
        # The tracker no longer reports the directories that a retained file has kept.
        paths |= _list_parents(paths) - self._initial_types.keys() - self._build_changes
        for path in sorted(paths, reverse=True):
            entry = self.directory / path
            was_file = self._initial_types.get(path, stat.S_IFDIR) != stat.S_IFDIR
            if was_file or not entry.is_dir(follow_symlinks=False):
                remove_entry(entry)
            elif is_direct(entry):
                with suppress(OSError):  # it contains a retained file
                    entry.rmdir()
        for path in sorted(paths):
            if not is_direct(entry := self.directory / path):
                continue
            if path in self._build_changes:
                _copy_entry(self.backup / path, entry)
            elif path in self._initial_links:
                entry.symlink_to(self._initial_links[path])
            elif self._initial_types.get(path) == stat.S_IFDIR:
                entry.mkdir(exist_ok=True)
            elif path in self._initial_types:
                self._snapshot.restore_file(path.removeprefix(self._copy_prefix), self.copy)
        _copy_opacity(paths, self.backup, self.directory)
        self._tracker.accept_changes()


def _list_parents(paths: Iterable[str]) -> set[str]:
    directories = {path.rpartition("/")[0] for path in paths} - {""}
    return directories | _list_parents(directories) if directories else set()


def _is_in_layer(path: str) -> bool:
    return path.startswith(f"{LAYERS_DIRECTORY}/")


def _is_regular(path: Path) -> bool:
    return path.is_file(follow_symlinks=False) and is_direct(path)


def _copy_entry(source: Path, target: Path) -> None:
    if not (os.path.lexists(source) and is_direct(source)):
        return
    mode = source.lstat().st_mode
    target.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISDIR(mode):
        target.mkdir(exist_ok=True)
    elif stat.S_ISCHR(mode):  # a whiteout: an overlay's record of a removed file
        os.mknod(target, stat.S_IFCHR)
    elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        shutil.copy2(source, target, follow_symlinks=False)


def _copy_opacity(paths: Iterable[str], source: Path, target: Path) -> None:
    """Copy the attribute by which an overlay records a directory that was removed and recreated."""
    attribute = f"{'user' if os.geteuid() else 'trusted'}.overlay.opaque"
    in_layers = set(filter(_is_in_layer, paths))
    for path in in_layers | _list_parents(in_layers):
        if (target / path).is_dir(follow_symlinks=False) and is_direct(target / path):
            with suppress(OSError):  # either directory may lack the attribute
                os.removexattr(target / path, attribute)
            with suppress(OSError):
                os.setxattr(target / path, attribute, os.getxattr(source / path, attribute))

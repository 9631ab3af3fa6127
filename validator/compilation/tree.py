"""The snapshot of the user's tree from which every arm gets its own copy.

Large files and directories are linked rather than copied. That is only an optimisation: the sandbox
keeps commands from writing through a link, and `require_unchanged` detects any other writer.
"""

import os
import re
import shutil
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath

from validator.compilation.change_tracker import find_changed_file, save_signatures
from validator.compilation.cubins import is_binary
from validator.compilation.sandbox import Sandbox, find_environments, is_environment
from validator.errors import GateError
from validator.settings.fields import Settings
from validator.site import sitecustomize
from validator.site.acf_gate_sandbox import OVERLAY
from validator.system import git
from validator.system.files import MIB, remove_entry
from validator.system.scratch import find_scratch_root

MAX_COPIED_FILE_SIZE, MAX_COPIED_BINARY_SIZE = 32 * MIB, 256 * MIB
MAX_COPIED_DIRECTORY_ENTRIES, MAX_COPIED_DIRECTORY_SIZE = 2000, 64 * MIB  # with no tracked file
MAX_SIZE_WITHOUT_SANDBOX = 1024 * MIB
MAX_SIBLINGS = 256  # of the tree and of each ancestor, linked for paths such as ../include

BUILD_MARKERS = {"CMakeCache.txt", "CMakeLists.txt", "build.ninja", "Makefile", "setup.py"}
BUILD_DIRECTORY = re.compile(r"_?build.*|cmake-build.*|dist|obj|out|target")
BUILD_SCRIPT = re.compile(r".*(Makefile\d?|\.(cmake|d|internal|make|mk|ninja|rsp|status|txt))")
SOURCE_FILE = re.compile(r".*\.(c|cc|cpp|cxx|cu|cuh|h|hpp|py|pyx)")
GIT_OBJECT_STORE = re.compile(r"(.*/)?\.git/(modules/.*/)?(objects|lfs)")
TOOL_CACHES = {"__pycache__", ".pytest_cache", ".hypothesis", ".benchmarks", ".mypy_cache"}


class Snapshot:
    """The tree at one time, stored in `scratch`. Threads and processes may share it."""

    def __init__(
        self, root: Path, settings: Settings, scratch: Path, environment: Mapping[str, str]
    ) -> None:
        self.root, self._directory = root.resolve(), scratch / "snapshot"
        self._time = time.time()
        self._tracked = set(git.list_tracked_files(self.root) or ())
        self._excluded = {settings.report_dir, settings.result_file}
        self._excluded.add(os.path.relpath(find_scratch_root(scratch), self.root))
        # The gate reads `result-file` outside the sandbox, so no link may lead to it.
        self._result_parents = set(map(str, PurePath(settings.result_file).parents))
        self._copied_directories = self._result_parents | {
            str(parent)
            for directory in {os.path.dirname(path) for path in self._tracked}
            for parent in (directory, *PurePath(directory).parents)
        }
        self._candidates = self.root / settings.candidates
        self._root_aliases = {self.root}
        self._add_root_alias(os.environ.get("PWD", ""))
        repository, *git_directories = git.list_repository_paths(self.root) or [self.root]
        self._siblings = {
            directory: _list_siblings(directory, directory.parent.is_relative_to(repository))
            for directory in [self.root, *self.root.parents][:-1]
        }

        self._capture_tree(allow_links=True)
        commands = (settings.build, settings.benchmark, settings.check)
        environments = find_environments(self.root, commands, environment)
        protected = [repository, *git_directories, *environments, *self._link_targets]
        self.sandbox = Sandbox(self.root, self._directory, protected, scratch, environment)
        if not self.sandbox.mechanism:
            self._capture_tree(allow_links=False)
        self._signatures_file = scratch / "signatures"  # on disk, so that a pickle stays small
        save_signatures(self._list_live_inputs(repository, environments), self._signatures_file)

    def _capture_tree(self, allow_links: bool) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)
        self._allow_links, self._size = allow_links, 0
        # Not stored as symlinks, since an overlay puts the snapshot in place of their targets.
        self._links: dict[str, Path] = {}
        self._link_targets: set[Path] = set()  # also those of the user's own symlinks
        self._capture_directory("")

    def _capture_directory(self, directory: str) -> None:
        (self._directory / directory).mkdir(parents=True)
        for name in os.listdir(self.root / directory):
            path = f"{directory}/{name}".removeprefix("/")
            if path not in self._excluded and name not in TOOL_CACHES:
                with suppress(FileNotFoundError):  # such as an editor's temporary file
                    self._capture_entry(path)

    def _capture_entry(self, path: str) -> None:
        source = self.root / path
        if source.is_symlink() and not self._capture_symlink(path):
            return
        is_special = not (source.is_dir() or source.is_file()) or not os.access(source, os.R_OK)
        is_candidate = self._allow_links and self._is_candidate_input(path)
        if is_candidate or is_special or (self._allow_links and self._is_large(path)):
            self._links[path] = source.resolve()
            # A running search still writes its CSV, but a directory may hold other inputs.
            if source.is_dir() or not is_candidate:
                self._link_targets.add(self._links[path])
            return
        if not self._allow_links:
            self._require_copyable(path)
        if source.is_dir():
            self._capture_directory(path)
        elif path in self._tracked or not path.endswith(".o"):
            self._capture_file(path)

    def _capture_symlink(self, path: str) -> bool:
        """Return True, having stored nothing, if the target must replace the symlink `path`."""
        source = self.root / path
        text, target = str(source.readlink()), Path(os.path.realpath(source))
        is_external = not target.is_relative_to(self.root)
        if is_external:
            self._link_targets.add(target)
        if path in self._result_parents or (is_external and not self._allow_links):
            return True
        if text.startswith("/") or os.path.normpath(f"{path}/../{text}").startswith(".."):
            text = str(target) if is_external else os.path.relpath(target, source.parent)
        (self._directory / path).symlink_to(text)
        return False

    def _capture_file(self, path: str) -> None:
        """Make sources newer than what an earlier build left, so that every arm rebuilds it."""
        source, target = self.root / path, self._directory / path
        shutil.copy(source, target)
        if path in self._tracked:
            modified = self._time
        elif SOURCE_FILE.fullmatch(path) or not (self._tracked or is_binary(source)):
            modified = self._time - 1  # it may have been generated from a tracked file
        else:
            modified = min(source.stat().st_mtime, self._time - 2)
        os.utime(target, (modified, modified))
        if source.name == "CMakeCache.txt":
            for recorded in re.findall(rb"_DIR(?:ECTORY)?:INTERNAL=(.*)", target.read_bytes()):
                self._add_root_alias(os.fsdecode(recorded))

    def _add_root_alias(self, path: str) -> None:
        """Record the spelling of the root in `path`, which may pass through a symlink."""
        for parent in (Path(path), *Path(path).parents):
            if parent.is_absolute() and os.path.realpath(parent) == str(self.root):
                self._root_aliases.add(parent)

    def _is_candidate_input(self, path: str) -> bool:
        """Return whether `path` is only the search's results, which would grow with each arm."""
        source = self.root / path
        if source != self._candidates:
            return source.suffix == ".acf" and source.is_relative_to(self._candidates)
        return path not in self._result_parents and not any(
            SOURCE_FILE.fullmatch(file.name) or file.name in BUILD_MARKERS
            for file in _walk_files(source)
        )

    def _is_large(self, path: str) -> bool:
        source = self.root / path
        if source.is_file():
            size = source.stat().st_size
            return size > MAX_COPIED_BINARY_SIZE or (
                size > MAX_COPIED_FILE_SIZE and not is_binary(source)
            )
        if path in self._copied_directories:
            return False
        if GIT_OBJECT_STORE.fullmatch(path):
            return True
        is_git_directory = (source / "HEAD").exists() or path.endswith(".git/modules")
        return not is_git_directory and _is_large_directory(source)

    def _require_copyable(self, path: str) -> None:
        source = self.root / path
        self._size += source.stat().st_size
        if is_environment(source):
            cause = "is a virtual environment, whose scripts lead back to it from any copy"
        elif source.name == ".git" and source.is_file() and b": /" in source.read_bytes():
            cause = "leads to a git directory outside the tree"
        elif source.is_symlink() and source.parent.resolve().is_relative_to(source.resolve()):
            cause = "is a symlink to its own ancestor"
        elif self._size > MAX_SIZE_WITHOUT_SANDBOX:
            cause = f"takes each arm's copy over {MAX_SIZE_WITHOUT_SANDBOX // MIB} MiB"
        else:
            return
        raise GateError(
            "isolation-unavailable",
            f"{source} {cause}, and this system offers neither overlay mounts nor Landlock to "
            "keep commands from changing it.",
            "Use Linux 5.13 or later with Landlock enabled, allow user namespaces, or move it out "
            "of the tree.",
        )

    def _list_live_inputs(self, repository: Path, environments: Collection[Path]) -> Iterator[Path]:
        """Yield the user's files that commands can read in place of the snapshot's."""
        for target in self._link_targets:
            if not (self.root.is_relative_to(target) or ".git" in target.parts):
                yield from _walk_files(target)
        for environment in environments:
            yield from environment.glob("lib/*/site-packages/*.dist-info/RECORD")
        if repository != self.root:
            tracked = (repository / path for path in git.list_tracked_files(repository) or ())
            yield from (path for path in tracked if not path.is_relative_to(self.root))
        if self.sandbox.mechanism != OVERLAY:  # an absolute path reaches the user's file
            yield from (self.root / path for path in _list_files(self._directory))

    def require_unchanged(self) -> None:
        """Raise if a file that commands read in place has changed since the snapshot."""
        if path := find_changed_file(self._signatures_file):
            raise GateError(
                "input-changed",
                f"{path} changed during the run, so the arms may have been measured with "
                "different inputs.",
                "Run again, and leave that file unchanged until the run ends.",
            )

    def replace_files(self, paths: Collection[str], directory: Path) -> None:
        """Give `paths` their content in `directory`, or remove those that it lacks.

        Call it before the first copy.
        """
        # A linked directory of candidates is no input of a build.
        linked = tuple(f"{path}/" for path in self._links.keys() - set(paths))
        replaced = {path for path in paths if not path.startswith(linked)}
        present = replaced.intersection(_list_files(directory))
        self._tracked = self._tracked - replaced | present
        self._links = {
            path: target
            for path, target in self._links.items()
            if replaced.isdisjoint((path, *map(str, PurePath(path).parents)))
        }
        for path in replaced:
            remove_entry(self._directory / path)
        for path in present:
            (target := self._directory / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(directory / path, target)
            os.utime(target, (self._time, self._time), follow_symlinks=False)

    def is_tracked(self, path: str) -> bool:
        """Return whether git tracks `path`, which is relative to the root."""
        return path in self._tracked

    def create_copy(self, parent: Path) -> Path:
        """Copy the snapshot below `parent`, and return the copy's root."""
        copy = parent
        for directory, siblings in reversed(self._siblings.items()):
            copy.mkdir(parents=True)
            for name in siblings:
                (copy / name).symlink_to(directory.parent / name)
            # A build script that names the tree by a symlink may not quote the path.
            name = re.sub(r"\s", "_", directory.name)
            while name in siblings:
                name += "_"
            if name != directory.name:
                (copy / directory.name).symlink_to(name)
            copy /= name

        def copy_file(source: str, _: str) -> None:
            self.restore_file(source.removeprefix(f"{self._directory}/"), copy)

        shutil.copytree(self._directory, copy, symlinks=True, copy_function=copy_file)
        for path, target in self._links.items():
            (copy / path).symlink_to(target)
        return copy

    def restore_file(self, path: str, copy: Path) -> None:
        """Create the regular file `path` in `copy`, where it must not exist."""
        source, target = self._directory / path, copy / path
        shutil.copy2(source, target)
        if path not in self._tracked and BUILD_SCRIPT.fullmatch(path):
            original = source.read_bytes()
            if (relocated := self._relocate_script(original, copy)) != original:
                target.unlink()  # it may be read-only
                target.write_bytes(relocated)
                shutil.copystat(source, target)

    def _relocate_script(self, script: bytes, copy: Path) -> bytes:
        """CMake writes the root into its build directory, with spaces escaped in three ways."""
        replacements = {
            bytes(alias).replace(b" ", space): bytes(copy).replace(b" ", space)
            for alias in self._root_aliases
            for space in (b"$ ", b"\\ ", b" ")
        }
        aliases = b"|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
        pattern = rb"(?:(?<![\w./-])|(?<=-[BILS]))(?:%s)(?![\w.-])" % aliases
        return re.sub(pattern, lambda match: replacements[match[0]], script)

    def relocate_environment(self, copy: Path, inherited: Mapping[str, str]) -> dict[str, str]:
        """Return `inherited` with every path into the tree replaced by the same path in `copy`."""
        root = str(self.root)
        variables = {
            name: os.pathsep.join(
                sitecustomize.relocate(entry, root, str(copy)) for entry in value.split(os.pathsep)
            )
            for name, value in inherited.items()
        }
        return sitecustomize.add_hook_to_environment(variables) | {
            "PWD": str(copy),
            sitecustomize.TREE_VARIABLE: f"{root}\n{copy}",
            "GIT_OPTIONAL_LOCKS": "0",  # or `git status` would rewrite the index in every process
        }


def _list_siblings(directory: Path, is_in_repository: bool) -> list[str]:
    with suppress(PermissionError):
        names = [path.name for path in directory.parent.iterdir() if path != directory]
        if is_in_repository or len(names) <= MAX_SIBLINGS:
            return names
    return []


def _list_files(directory: Path) -> Iterator[str]:
    """Yield the path, relative to `directory`, of everything below it but directories."""
    for parent, _, names in directory.walk():
        yield from (f"{parent}/{name}".removeprefix(f"{directory}/") for name in names)


def _walk_files(path: Path) -> Iterator[Path]:
    yield path
    for parent, directories, files in path.walk():
        directories[:] = (name for name in directories if name not in TOOL_CACHES)
        yield from (parent / name for name in files)


def _is_large_directory(directory: Path) -> bool:
    """Return whether an untracked `directory` is an environment or data, and not a build tree."""
    if is_environment(directory) or directory.name in ("node_modules", "site-packages"):
        return True
    names = {path.name for path in directory.iterdir()}
    if names & BUILD_MARKERS or BUILD_DIRECTORY.fullmatch(directory.name):
        return False
    files = list(islice(_walk_files(directory), MAX_COPIED_DIRECTORY_ENTRIES + 1))
    if any(path.name == "CMakeCache.txt" for path in files):
        return False
    sizes = (path.lstat().st_size for path in files)
    return len(files) > MAX_COPIED_DIRECTORY_ENTRIES or (
        sum(size for size in sizes if size <= MAX_COPIED_FILE_SIZE) > MAX_COPIED_DIRECTORY_SIZE
    )

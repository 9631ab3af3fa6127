"""Choose the paths that commands must not change, and the mechanism that enforces it."""

import json
import logging
import os
import re
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from validator.errors import GateError
from validator.site.acf_gate_sandbox import LANDLOCK, OVERLAY, SANDBOX_VARIABLE
from validator.system import process
from validator.system.scratch import find_scratch_root

# Downloads are the same for every arm and too large to repeat, so these caches stay shared.
DOWNLOAD_CACHES = ("huggingface", "modelscope", "torch/hub", "pip", "uv")
DOWNLOAD_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "PIP_CACHE_DIR", "UV_CACHE_DIR")
LAYERS_DIRECTORY, HOME_DIRECTORY, TEMPORARY_DIRECTORY = "layers", "home", "tmp"  # in a workspace
KERNEL_FILE_SYSTEMS = (Path("/dev"), Path("/proc"), Path("/sys"))
MAX_PROTECTED_PATHS = 32  # each costs one mount in every command
MAX_MIRRORED_ENTRIES = 300

logger = logging.getLogger(__name__)


def is_environment(directory: Path) -> bool:
    """Return whether `directory` is a virtual environment or a conda environment."""
    return any(os.path.exists(directory / name) for name in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110


def find_environments(
    root: Path, commands: Iterable[str], environment: Mapping[str, str]
) -> set[Path]:
    """Return the Python environments that `commands` or the variables in `environment` name."""
    names = ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT", "PATH")
    values = [environment.get(name, "") for name in names]
    words = [word for value in values for word in value.split(os.pathsep)]
    words += re.findall(r"[^\s'\"=;&|()]+(?=/bin/)", " ".join(commands))
    paths = (root / os.path.expandvars(word).removesuffix("/bin") for word in words)
    return {path.resolve() for path in paths if is_environment(path)}


class Sandbox:
    """What the sandboxes of all arms share. `mechanism` is empty if the kernel offers none."""

    def __init__(
        self,
        root: Path,
        snapshot: Path,
        protected: Iterable[Path],
        scratch: Path,
        environment: Mapping[str, str],
    ) -> None:
        self._root, self._snapshot = root, snapshot
        self._home = Path(environment.get("HOME") or Path.home()).resolve()
        self._cache = Path(environment.get("XDG_CACHE_HOME") or self._home / ".cache").resolve()
        self._protected = _select_mount_points(root, {*protected, self._home, self._cache})
        caches = [self._cache / name for name in DOWNLOAD_CACHES]
        caches += [root / environment.get(name, "") for name in DOWNLOAD_CACHE_VARIABLES]
        self._download_caches = {
            cache
            for cache in map(Path.resolve, caches)
            if cache.is_dir() and not (cache.is_relative_to(root) or root.is_relative_to(cache))
        }
        self._scratch_root = find_scratch_root(scratch)
        # One path for all arms, since a fork server's libraries read TMPDIR on import.
        self._temporary_mount_point = scratch / TEMPORARY_DIRECTORY
        self._temporary_mount_point.mkdir(exist_ok=True)
        self.mechanism = next(
            (name for name in (OVERLAY, LANDLOCK) if self._probe_mechanism(name, scratch)), ""
        )

    def _probe_mechanism(self, mechanism: str, scratch: Path) -> bool:
        with TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as directory:
            variables = self._prepare_mechanism(mechanism, Path(directory, "probe"))
            try:
                return process.run_command(["/bin/sh", "-c", ":"], scratch, 60, variables).ok
            except GateError as error:
                logger.debug("Isolation by %s is unavailable: %s", mechanism, error)
                return False

    def prepare_workspace(self, workspace: Path) -> dict[str, str]:
        """Create the sandbox's directories in `workspace`, and return its commands' variables."""
        variables = self._prepare_mechanism(self.mechanism, workspace)
        if self.mechanism == OVERLAY:
            return variables | {"TMPDIR": str(self._temporary_mount_point)}
        home = workspace / HOME_DIRECTORY
        self._mirror_directory(self._cache, home / ".cache")
        self._mirror_directory(self._home, home)
        if (self._root / ".venv").exists():
            variables["UV_NO_SYNC"] = "1"  # or `uv run` would install the copy there, and fail
        return variables | {
            "TMPDIR": str(workspace / TEMPORARY_DIRECTORY),
            "HOME": str(home),
            "XDG_CACHE_HOME": str(home / ".cache"),
        }

    def _prepare_mechanism(self, mechanism: str, workspace: Path) -> dict[str, str]:
        (workspace / TEMPORARY_DIRECTORY).mkdir(parents=True)
        for index in range(len(self._protected)):  # now, so that they are part of the initial state
            (workspace / LAYERS_DIRECTORY / str(index)).mkdir(parents=True)
        writable = {str(path): path for path in (self._scratch_root, *self._download_caches)}
        writable[str(self._temporary_mount_point)] = workspace / TEMPORARY_DIRECTORY
        specification = {
            "mechanism": mechanism,
            "protected": self._protected,
            "writable": writable,
            "layers": workspace / LAYERS_DIRECTORY,
            "work": workspace.with_suffix(".work"),
            "snapshots": {str(self._root): self._snapshot},
        }
        return {SANDBOX_VARIABLE: json.dumps(specification, default=str) if mechanism else ""}

    def _mirror_directory(self, source: Path, mirror: Path) -> None:
        """Link the entries of `source`, in real directories where a command may add its own."""
        pending, remaining = deque([(source, mirror)]), MAX_MIRRORED_ENTRIES
        while pending:
            directory, target = pending.popleft()
            entries = []
            with suppress(OSError):
                entries = list(directory.iterdir())
            if directory != source and len(entries) > remaining:
                target.symlink_to(directory)
                continue
            remaining -= len(entries)
            target.mkdir(parents=True, exist_ok=True)
            for entry in entries:
                is_hidden = directory != self._home or entry.name.startswith(".")
                is_shared = entry in self._download_caches or is_environment(entry)
                if (target / entry.name).exists():
                    continue
                if is_hidden and not is_shared and entry.is_dir(follow_symlinks=False):
                    pending.append((entry, target / entry.name))
                else:
                    (target / entry.name).symlink_to(entry)

    def describe_path(self, path: str) -> str:
        """Return the workspace's `path` as commands see it, from `./` or `~/` where possible."""
        directory, _, relative = path.partition("/")
        if directory != LAYERS_DIRECTORY:
            return f"~/{relative}" if directory == HOME_DIRECTORY else path
        index, _, relative = relative.partition("/")
        original = self._protected[int(index)] / relative
        for prefix, base in ((".", self._root), ("~", self._home)):
            if original.is_relative_to(base):
                return f"{prefix}/{original.relative_to(base)}"
        return str(original)


def _select_mount_points(root: Path, paths: set[Path]) -> list[Path]:
    """Return few paths that cover `paths`, with `root` and every mount that they would hide."""
    paths = {
        path
        for path in paths
        if path != path.parent and not any(map(path.is_relative_to, (root, *KERNEL_FILE_SYSTEMS)))
        if os.path.isdir(path) or os.path.isfile(path)  # noqa: PTH112, PTH113
    }
    while True:
        paths = {path for path in paths if paths.isdisjoint(path.parents)}
        depth = max((len(path.parts) for path in paths), default=0)
        if len(paths) <= MAX_PROTECTED_PATHS or depth <= 2:
            break
        paths = {path.parent if len(path.parts) == depth else path for path in paths}
    paths.add(root)
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        unescaped = re.sub(rb"\\(\d{3})", lambda match: bytes([int(match[1], 8)]), line.split()[4])
        if not paths.isdisjoint((mount_point := Path(os.fsdecode(unescaped))).parents):
            paths.add(mount_point)
    return sorted(paths)

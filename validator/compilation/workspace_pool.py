"""A snapshot with its reusable workspaces, for the arms of one target or for several targets."""

import shutil
from collections.abc import Mapping
from functools import cached_property
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

from validator.compilation.sandbox import find_environments
from validator.compilation.tree import Snapshot
from validator.compilation.workspace import Workspace
from validator.settings.fields import Settings
from validator.system.scratch import create_scratch_directory


class WorkspacePool:
    """The workspaces in `scratch` of `snapshot`, by default a new one of `root`. Thread-safe."""

    def __init__(
        self,
        root: Path,
        settings: Settings,
        scratch: Path,
        environment: Mapping[str, str],
        snapshot: Snapshot | None = None,
    ) -> None:
        self.directory = Path(mkdtemp(prefix="arms", dir=scratch.resolve()))
        self.snapshot = snapshot or Snapshot(root, settings, self.directory, environment)
        self._idle_workspaces: list[Workspace] = []
        self._indices = count()

    def acquire_workspace(self, keep_compiled: bool) -> Workspace:
        """Return a workspace in its initial state."""
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            return Workspace(self.directory / f"{next(self._indices):05}", self.snapshot)
        workspace.restore_initial_state(keep_compiled)
        return workspace

    def release_workspace(self, workspace: Workspace) -> None:
        """Make `workspace` available to another arm."""
        self._idle_workspaces.append(workspace)


class WorkspaceCache:
    """One pool for consecutive targets of a tree that only `setup` changes.

    Copying a large tree twice for each target takes longer than the commands of a carry-over.
    """

    def __init__(self) -> None:
        self._key: object = None
        self._pool: WorkspacePool | None = None

    @cached_property
    def scratch(self) -> Path:
        """The directory that the pool's sandbox keeps writable. It exists until `close`."""
        return create_scratch_directory()

    def get_pool(
        self, root: Path, settings: Settings, environment: Mapping[str, str]
    ) -> WorkspacePool:
        """Return the previous target's pool if its snapshot suits `settings`, or a new one."""
        commands = (settings.build, settings.benchmark, settings.check)
        environments = find_environments(root.resolve(), commands, environment)
        key = (root, settings.setup, settings.report_dir, settings.result_file, environments)
        if self._pool and key != self._key:
            shutil.rmtree(self._pool.directory, ignore_errors=True)
            self._pool = None
        self._pool = self._pool or WorkspacePool(root, settings, self.scratch, environment)
        self._key = key
        return self._pool

    def close(self) -> None:
        """Delete `scratch`."""
        if "scratch" in vars(self):
            shutil.rmtree(self.scratch, ignore_errors=True)

"""Give each arm a clean workspace and its environment, and run `build` there."""

import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from validator.binding.compile_log import CompileLog, read_compile_log
from validator.binding.wrapper import (
    ARM_VARIABLES,
    Binding,
    create_arm_variables,
    create_log_variables,
)
from validator.compilation.caches import NO_PERSISTENT_CACHES
from validator.compilation.compiled import BuildInspection, inspect_workspace
from validator.compilation.kernel_selection import CommandTrace
from validator.compilation.tree import Snapshot
from validator.compilation.variables import UNSET_VARIABLES, build_compiler_flags
from validator.compilation.workspace import Workspace
from validator.compilation.workspace_pool import WorkspacePool
from validator.forkserver.command import preserve_hooks
from validator.model.arms import Candidate
from validator.model.builds import Build
from validator.model.reasons import Reason
from validator.settings.fields import Target
from validator.system.commands import classify_failure
from validator.system.process import CommandRunner
from validator.templates.acf_loader import COMPILE_LOG_VARIABLE

# An arm's compile logs: of `build`, of the command being traced, and of all others.
BUILD_LOG, TRACE_LOG, UNTRACED_LOG = "build.log", "trace.log", "other.log"


@dataclass(frozen=True)
class ArmCompilers:
    """How an arm reaches ptxas: through the wrapper, or as `variables` select."""

    is_wrapped: bool = False
    binding: Binding | None = None  # without one, the wrapper only records
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class BuildOptions:
    """How a project's arms must be built, as its baseline and the propagation check showed."""

    stale_outputs: frozenset[str] = frozenset()  # files in the tree that the build writes
    use_compiler_variables: bool = False  # the compilers' own variables carry the ACF
    params: str | None = None  # replaces the knobs, for the propagation check


class Builder:
    """Builds the arms of one target. An arm's new build replaces its previous one.

    The constructor takes a snapshot of `root`, unless it is given another Builder's `snapshot`
    or `pool`.
    """

    def __init__(
        self,
        root: Path,
        target: Target,
        scratch: Path,
        inherited: Mapping[str, str],
        run_command: CommandRunner,
        snapshot: Snapshot | None = None,
        pool: WorkspacePool | None = None,
    ) -> None:
        self._target, self._inherited, self._run_command = target, inherited, run_command
        self._pool = pool or WorkspacePool(root, target.settings, scratch, inherited, snapshot)
        self.snapshot = self._pool.snapshot
        self._workspaces: dict[str, Workspace] = {}

    def build_candidates(
        self,
        candidates: Sequence[Candidate],
        options: BuildOptions,
        keep_compiled: bool = False,
        compilers: Mapping[str, ArmCompilers] | None = None,
    ) -> list[Build]:
        """Build `candidates` in parallel. Caches start empty, unless `keep_compiled` is set."""

        def build_candidate(candidate: Candidate) -> Build:
            workspace = self._acquire_workspace(candidate.arm.id, keep_compiled)
            arm_compilers = (compilers or {}).get(candidate.arm.id, ArmCompilers())
            return self._run_build(candidate, workspace, options, arm_compilers)

        if len(candidates) == 1:
            return [build_candidate(candidates[0])]
        job_count = self._target.settings.build_jobs or len(os.sched_getaffinity(0))
        with ThreadPoolExecutor(job_count) as pool:
            return list(pool.map(build_candidate, candidates))

    def restore_build(self, build: Build) -> list[str]:
        """Undo what commands wrote since `build`, except compiled code. Return those files.

        A path starts with `./` in the tree, and with `~/` in the home directory.
        """
        workspace = self._workspaces[build.arm]
        return [workspace.describe_path(path) for path in workspace.restore_build()]

    def inspect_build(self, build: Build) -> BuildInspection:
        """Return what `build` and its benchmark processes have compiled."""
        return inspect_workspace(self._workspaces[build.arm])

    def start_trace(self, build: Build) -> Build:
        """Return the wrapped `build` with the variables under which `read_trace` sees a command."""
        workspace = self._workspaces[build.arm]
        workspace.reset_access_times()
        return _add_variables(build, create_log_variables(workspace.wrapper_directory / TRACE_LOG))

    def read_trace(self, build: Build) -> CommandTrace:
        """Return what the command after `start_trace` compiled, launched and read."""
        read_paths = self._workspaces[build.arm].list_read_paths()
        return CommandTrace(self.read_log(build, TRACE_LOG), read_paths)

    def read_log(self, build: Build, name: str = BUILD_LOG) -> CompileLog:
        """Return the compile log `name` of the wrapped `build`."""
        directory = self._workspaces[build.arm].wrapper_directory
        return read_compile_log(directory, directory / name)

    def drain_log(self, build: Build) -> CompileLog:
        """Return what the untraced commands of `build` have logged, and empty that log."""
        if COMPILE_LOG_VARIABLE not in build.environment:
            return CompileLog()
        log = self.read_log(build, UNTRACED_LOG)
        create_log_variables(self._workspaces[build.arm].wrapper_directory / UNTRACED_LOG)
        return log

    def replace_binding(self, build: Build, binding: Binding) -> Build:
        """Return `build` with an environment in which any further compilation has `binding`."""
        return _add_variables(build, self._create_wrapper(self._workspaces[build.arm], binding))

    def _create_wrapper(self, workspace: Workspace, binding: Binding | None) -> dict[str, str]:
        directory = workspace.wrapper_directory
        inherited = self.snapshot.relocate_environment(workspace.copy, self._inherited)
        variables = create_arm_variables(directory, inherited, binding)
        own = {name: variables[name] for name in ARM_VARIABLES}
        return own | create_log_variables(directory / UNTRACED_LOG)

    def release_workspace(self, build: Build) -> None:
        """Make the workspace of `build` available to another arm."""
        if acf_file := build.environment["ACF_FILE"]:
            Path(acf_file).unlink()
        self._pool.release_workspace(self._workspaces.pop(build.arm))

    def release_workspaces(self) -> None:
        """Make all workspaces available to the next builder that has the same pool."""
        while self._workspaces:
            self._pool.release_workspace(self._workspaces.popitem()[1])

    def _acquire_workspace(self, arm: str, keep_compiled: bool) -> Workspace:
        if workspace := self._workspaces.get(arm):
            # At the same path, since a program may embed its path, and two builds are compared.
            workspace.restore_initial_state(keep_compiled)
        else:
            workspace = self._workspaces[arm] = self._pool.acquire_workspace(keep_compiled)
        return workspace

    def _run_build(
        self,
        candidate: Candidate,
        workspace: Workspace,
        options: BuildOptions,
        compilers: ArmCompilers,
    ) -> Build:
        settings = self._target.settings
        environment = self._create_environment(candidate, workspace, options)
        environment |= compilers.variables
        log_variables = {}
        if compilers.is_wrapped:
            environment |= self._create_wrapper(workspace, compilers.binding)
            log_variables = create_log_variables(workspace.wrapper_directory / BUILD_LOG)
        build = Build(candidate.arm.id, settings.benchmark, workspace.copy, environment)
        if settings.build:
            result = self._run_command(
                preserve_hooks(settings.build, environment),
                workspace.copy,
                settings.timeout,
                environment | log_variables,
            )
            failure = classify_failure(result, "build", Reason.BUILD_FAILED)
            build = replace(build, failure=failure, seconds=result.seconds)
            if failure:  # an earlier build's program must not run in place of this one's
                workspace.remove_stale_outputs(options.stale_outputs)
            workspace.save_build()
        return build

    def _create_environment(
        self, candidate: Candidate, workspace: Workspace, options: BuildOptions
    ) -> dict[str, str]:
        settings, acf_file = self._target.settings, _write_acf(candidate, workspace)
        inherited = self.snapshot.relocate_environment(workspace.copy, self._inherited)
        variables = {
            **inherited,
            **NO_PERSISTENT_CACHES,
            **workspace.variables,
            **build_compiler_flags(
                inherited, acf_file if options.use_compiler_variables else "", settings.stage
            ),
            "ACF_FILE": acf_file,
            "ACF_GATE_TARGET": self._target.kernel,
            "ACF_GATE_STAGE": settings.stage,
            "ACF_GATE_PARAMS": options.params or json.dumps(candidate.arm.knobs or {}),
            "ACF_GATE_WARMUP": str(settings.warmup),
            "ACF_GATE_TRIALS": str(settings.trials),
        }
        return {name: value for name, value in variables.items() if name not in UNSET_VARIABLES}


def _add_variables(build: Build, variables: Mapping[str, str]) -> Build:
    return replace(build, environment={**build.environment, **variables})


def _write_acf(candidate: Candidate, workspace: Workspace) -> str:
    """Return the path of the candidate's ACF, named by its hash since some caches key on paths."""
    if candidate.acf is None:
        return ""
    path = Path(f"{workspace.directory}_acf", f"{candidate.arm.sha256}.acf")
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(candidate.acf)
    path.chmod(0o444)
    return str(path)

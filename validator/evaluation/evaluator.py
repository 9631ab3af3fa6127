"""The evaluator, through which every command builds, benchmarks and checks a target's arms."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Self

from validator.binding.wrapper import Binding, create_shared_variables
from validator.compilation.builder import ArmCompilers, Builder, BuildOptions
from validator.compilation.kernel_selection import KernelSelection
from validator.compilation.outputs import ExpectedOutputs, OutputMismatchError
from validator.compilation.toolchain import Toolchain, find_toolchain
from validator.compilation.tree import TOOL_CACHES, Snapshot
from validator.compilation.workspace import PRIVATE_DIRECTORY_VARIABLES
from validator.compilation.workspace_pool import WorkspaceCache
from validator.evaluation import ptxas_selection
from validator.evaluation.arm_trace import ArmTrace
from validator.evaluation.baseline import BASELINE_CANDIDATE, Baseline, BaselineError
from validator.evaluation.kernel_coverage import identify_compiler
from validator.evaluation.runner import BenchmarkExecution, ProcessRunner, require_healthy_machine
from validator.evaluation.setup import register_target_secrets, run_setup
from validator.forkserver.servers import ForkServers, StartModeChangedError
from validator.gpu.monitor import Gpu, acquire_monitored_gpu
from validator.model.arms import Arm, Candidate, Knobs
from validator.model.builds import Build
from validator.model.kernels import BoundKernel, UnboundReason
from validator.model.progress import Progress, ProgressCallback
from validator.model.provenance import Provenance
from validator.model.reasons import Failure, Reason
from validator.model.samples import ProcessResult
from validator.readers.cases import CaseSet
from validator.readers.explain import suggest_score_regex
from validator.redact import remove_credentials
from validator.settings.fields import CHECK_OUTPUTS, Target
from validator.system import process
from validator.system.commands import ACF_REJECTION
from validator.system.scratch import create_scratch_directory
from validator.system.secret_sources import register_secret_files

FORK_TIMEOUT_MULTIPLIER = 10  # of the baseline's duration; includes the fork server's imports
NO_KNOBS = "{}"


@dataclass
class ArmSpec:
    """How every arm is built and read, as the baseline and the propagation checks determined."""

    build_options: BuildOptions = field(default_factory=BuildOptions)
    cases: CaseSet | None = None
    expected_outputs: ExpectedOutputs | None = None
    # "acf" and "knobs", while nothing shows that `check` uses what `build` makes from them.
    unverified_inputs: frozenset[str] = frozenset()
    unbound_reason: UnboundReason | None = None
    selections: Mapping[str, KernelSelection] = field(default_factory=dict)  # by knobs, as JSON


@dataclass(frozen=True)
class SharedState:
    """What an evaluator in another thread or process needs from a prepared one. It is picklable."""

    directory: Path  # exists until the prepared evaluator exits
    fork_servers: ForkServers
    spec: ArmSpec
    snapshot: Snapshot
    toolchain: Toolchain


@dataclass(eq=False)
class Evaluator:
    """A context manager that holds a GPU, a scratch directory and fork servers for one target.

    Call `prepare_baseline` first, unless `shared` comes from an evaluator that has.
    """

    root: Path
    target: Target
    progress_callback: ProgressCallback = lambda _: None
    start: process.CommandRunner = process.run_command  # runs the arms' commands
    gpu: Gpu | None = None  # if given, the caller locks it; otherwise all visible GPUs are locked
    shared: SharedState | None = None
    customize_build: Callable[[Build], Build] = lambda build: build
    first_match: bool = False  # of several scores in the output, read the first
    uses_wrapper: bool = True  # false if the commands select their compilers and ACFs themselves
    # In a re-check: an ACF gets exactly the kernels and the ptxas release that this records.
    recheck_provenance: Provenance | None = None
    workspace_cache: WorkspaceCache | None = None  # provides the snapshot and the workspaces

    def __enter__(self) -> Self:
        """Lock the GPU, run `setup` and locate the compilers."""
        self.settings = settings = self.target.settings
        register_target_secrets(self.target)
        self.builds: dict[str, Build] = {}  # the latest of each arm
        self.traces: dict[str, ArmTrace] = {}  # of those that are wrapped and started cold
        self._can_wrap = self.uses_wrapper and settings.stage == "ptxas"
        shared, cache = self.shared, self.workspace_cache
        with ExitStack() as stack:
            on_wait = partial(self.report_step, "waiting for the GPU")
            gpu = self.gpu or stack.enter_context(
                acquire_monitored_gpu(settings.lock_clocks, on_wait)
            )
            for note in gpu.notes:
                self.report_step(note)
            if settings.setup and not shared:
                self.report_step("setup")
                run_setup(self.root.resolve(), settings.setup, settings.timeout)
            register_secret_files(self.root)
            parent = shared.directory if shared else cache and cache.scratch
            self.scratch = Path(mkdtemp(dir=parent)) if parent else create_scratch_directory()
            stack.callback(shutil.rmtree, self.scratch, ignore_errors=True)
            if shared:
                self.spec, self.toolchain = replace(shared.spec), shared.toolchain
                self.fork_servers = shared.fork_servers.copy_for_workers()
            else:
                self.spec, self.toolchain = ArmSpec(), self._find_toolchain()
                self.fork_servers = ForkServers(settings, self.scratch / "servers", self.start)
                stack.callback(self.fork_servers.close)
            inherited = remove_credentials(os.environ) | self.toolchain.variables | gpu.variables
            self._inherited = inherited
            self.machine = self.toolchain.annotate_machine(gpu.machine, inherited)
            self.runner = ProcessRunner(
                settings, self.scratch, gpu, self.fork_servers, self.first_match
            )
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        """Stop the fork servers, remove the scratch directory and unlock the GPU."""
        self._resources.close()

    def _find_toolchain(self) -> Toolchain:
        toolchain = find_toolchain(self.root, self.settings, self.scratch)
        if not self._can_wrap:
            return toolchain
        environment = {**os.environ, **toolchain.variables}
        variables = create_shared_variables(self.scratch / "wrapper", environment)
        return replace(toolchain, variables=toolchain.variables | variables)

    @cached_property
    def builder(self) -> Builder:
        """The builder of all arms. Its first use takes the snapshot of the tree."""
        snapshot, cache = self.shared.snapshot if self.shared else None, self.workspace_cache
        pool = cache.get_pool(self.root, self.settings, self._inherited) if cache else None
        builder = Builder(
            self.root, self.target, self.scratch, self._inherited, self.start, snapshot, pool
        )
        self._resources.callback(builder.release_workspaces)
        return builder

    def export_state(self) -> SharedState:
        """Return the `shared` argument for evaluators that work in parallel with this one."""
        servers, snapshot = self.fork_servers.copy_for_workers(), self.builder.snapshot
        return SharedState(self.scratch, servers, replace(self.spec), snapshot, self.toolchain)

    def report_step(self, step: str) -> None:
        """Pass the start of `step` to the progress callback."""
        self.progress_callback(Progress(self.target.name, step))

    @contextmanager
    def override(self, gpu: Gpu | None = None, timeout: float | None = None) -> Iterator[None]:
        """Run `benchmark` and `check` on another `gpu`, or with another `timeout`, in the block."""
        runner = self.runner
        previous = runner.gpu, runner.timeout
        runner.gpu, runner.timeout = gpu or runner.gpu, timeout or runner.timeout
        try:
            yield
        finally:
            runner.gpu, runner.timeout = previous

    def prepare_baseline(self) -> Baseline:
        """Build, benchmark and check the baseline, and start the fork servers.

        Raise BaselineError if a command fails. A second call discards all earlier builds.
        """
        self.spec, self.builds, self.traces, gpu = ArmSpec(), {}, {}, self.runner.gpu
        self.report_step("building the baseline")
        (build,) = self.build_candidates([BASELINE_CANDIDATE])
        if build.failure:
            raise BaselineError(build.failure, gpu)
        self.report_step("benchmarking the baseline")
        execution = self.run_benchmark(build)
        if failure := execution.result.failure:
            is_unparsed = failure.reason == Reason.BAD_OUTPUT
            advice = suggest_score_regex(execution.raw_output, self.settings) if is_unparsed else ()
            raise BaselineError(failure, gpu, advice)
        assert execution.cases
        self.set_expected_outputs(execution)
        compiled = self.builder.inspect_build(build)
        self.report_step("checking the baseline")
        check_start = time.monotonic()
        result = self.add_check(build, execution.result)
        check_seconds = time.monotonic() - check_start
        if result.failure:
            raise BaselineError(result.failure, gpu)
        self.baseline = Baseline(
            build, result, execution.cases, compiled, execution.reverted_paths, check_seconds
        )
        self.spec.build_options = BuildOptions(stale_outputs=compiled.tree_outputs)
        self.spec.cases = execution.cases
        self.spec.selections = {NO_KNOBS: self._save_selection(build)}
        self.spec.unbound_reason = self._find_unbound_reason()
        self._start_fork_servers()
        kernels = compiled.device_code.kernels
        self.machine = replace(
            self.machine,
            framework=compiled.framework,
            preloaded=self.fork_servers.modules,
            baseline_ptxas_versions=tuple(sorted({kernel.compiler for kernel in kernels} - {""})),
        )
        if self._is_ptxas_fixed:
            self.machine = identify_compiler(self.machine, kernels)
        self.select_ptxas(())
        return self.baseline

    def set_expected_outputs(self, execution: BenchmarkExecution) -> None:
        """If `check` is `outputs`, compare later processes with the arrays of `execution`."""
        if (settings := self.settings).check != CHECK_OUTPUTS:
            return
        directory = execution.outputs_directory.copy_into(mkdtemp(dir=self.scratch))
        try:
            expected = ExpectedOutputs.load_directory(directory, settings.rtol, settings.atol)
        except OutputMismatchError as error:
            raise BaselineError(Failure(Reason.WRONG_RESULT, str(error)), self.runner.gpu) from None
        self.spec.expected_outputs = expected

    def _find_unbound_reason(self) -> UnboundReason | None:
        if self.settings.stage == "nvcc":
            return "nvcc-stage"
        if not self.select_kernels().timed:
            return "not-wrapped"
        provenance = self.recheck_provenance
        is_unbound = provenance and provenance.sha256 and not provenance.bound_kernels
        return "published-unbound" if is_unbound else None

    def _start_fork_servers(self) -> None:
        """Start the servers, and keep each only if its command succeeds when forked."""
        servers, settings, build = self.fork_servers, self.settings, self.baseline.build
        servers.start_servers(PRIVATE_DIRECTORY_VARIABLES)
        # A fork can hang after some libraries' threads have run; do not wait all of `timeout`.
        timeout = min(settings.timeout, FORK_TIMEOUT_MULTIPLIER * (self.baseline.seconds + 1))
        probes: list[tuple[str, Callable[[], Failure | None]]] = [
            (settings.benchmark, lambda: self.measure_build(build).failure),
            (settings.check, lambda: self.run_check(build)),
        ]
        for command, run_command in probes:
            if command in servers.clients:
                self.report_step("testing the fork server")
                with self.override(timeout=timeout), suppress(StartModeChangedError):
                    if failure := run_command():
                        reason = f"forked, {failure.message.removesuffix('.')}"
                        servers.disable_forking(command, reason)

    @property
    def _is_ptxas_fixed(self) -> bool:
        """Whether the baseline shows that the build's nvcc selects the ptxas for an ACF."""
        if not (self.spec.unbound_reason and self.spec.selections):
            return False
        return all(unit.kernel.frontend != "triton" for unit in self.select_kernels().timed)

    def select_ptxas(self, acfs: Sequence[bytes], release: str = "") -> None:
        """Use for ACFs an installed ptxas of `release`, or else one that accepts `acfs`.

        If there is none, the default stays: `toolchain.require_release` then raises.
        """
        toolchain, provenance, settings = self.toolchain, self.recheck_provenance, self.settings
        is_default_usable = not (acfs or release or provenance) and toolchain.ptxas.supports_acf
        if is_default_usable or self._is_ptxas_fixed:
            return
        tools = [toolchain.ptxas]
        # The loader applies a bound ACF with any installed ptxas of its release.
        if not toolchain.is_configured or (provenance and provenance.bound_kernels):
            logs = (log for trace in self.traces.values() for log in trace.logs)
            python_paths = dict.fromkeys(path for log in logs for path in log.python_paths)
            tools = ptxas_selection.list_project_ptxas(self.root, settings, toolchain, python_paths)
        if tools := ptxas_selection.filter_by_release(tools, release, provenance):
            units = self.spec.selections.get(NO_KNOBS, KernelSelection()).timed
            ptxas = ptxas_selection.find_accepting_ptxas(
                tools, acfs, units, self.scratch, settings.timeout
            )
            self.toolchain = replace(toolchain, ptxas=ptxas)
            self.machine = self.toolchain.annotate_machine(self.machine, self._inherited)

    def select_kernels(self, knobs: Knobs | None = None) -> KernelSelection:
        """Return the kernels to bind for `knobs`. New knobs are built, benchmarked and checked."""
        key = json.dumps(knobs or {}, sort_keys=True)
        if key not in self.spec.selections:
            (build,) = self.build_candidates([Candidate(Arm("unbound", "", knobs=knobs), None)])
            failure = self.evaluate_build(build).failure
            selection = KernelSelection(failure=failure) if failure else self._save_selection(build)
            self.release_build(build)
            self.spec.selections = {**self.spec.selections, key: selection}
        return self.spec.selections[key]

    def _save_selection(self, build: Build) -> KernelSelection:
        trace = self.traces.get(build.arm)
        return trace.save_selection(self.scratch) if trace else KernelSelection()

    def create_binding(
        self, acf: bytes, knobs: Knobs | None, kernels: Sequence[BoundKernel] | None = None
    ) -> Binding:
        """Return the wrapper's input that applies `acf` to `kernels`, or to those for `knobs`."""
        if kernels is None:
            provenance = self.recheck_provenance
            kernels = provenance.bound_kernels if provenance else self.select_kernels(knobs).kernels
        ptxas = self.toolchain.ptxas
        return Binding(self.target.kernel, acf, ptxas.path, ptxas.release, kernels)

    def build_candidates(
        self,
        candidates: Sequence[Candidate],
        options: BuildOptions | None = None,
        keep_compiled: bool = False,
        cubins: Mapping[str, Mapping[str, Path]] | None = None,
        kernels: Sequence[BoundKernel] | None = None,
    ) -> list[Build]:
        """Build `candidates` in parallel, and return when all have finished.

        `options` override those of `spec`, and `kernels` the selection. Compiler caches start empty
        unless `keep_compiled`. By arm, `cubins` replace ptxas for their `cubin_key`.
        """
        compilers = {
            item.arm.id: self._select_compilers(item, kernels, (cubins or {}).get(item.arm.id, {}))
            for item in candidates
        }
        builds = self.builder.build_candidates(
            candidates, options or self.spec.build_options, keep_compiled, compilers
        )
        for candidate, build in zip(candidates, builds, strict=True):
            if build.failure:
                require_healthy_machine(build.failure, self.runner.gpu, self.scratch)
            self.builds[build.arm] = self.customize_build(build)
            self.traces.pop(build.arm, None)
            if compilers[build.arm].is_wrapped and not keep_compiled:
                binding = compilers[build.arm].binding
                has_reference = binding and self.spec.selections
                self.traces[build.arm] = ArmTrace(
                    candidate.arm,
                    self.builder.read_log(build),
                    self.settings.kernels,
                    self.machine.architecture,
                    tuple(binding.kernels) if binding else None,
                    self.select_kernels(candidate.arm.knobs) if has_reference else None,
                )
        return [self.builds[build.arm] for build in builds]

    def _select_compilers(
        self,
        candidate: Candidate,
        kernels: Sequence[BoundKernel] | None,
        cubins: Mapping[str, Path],
    ) -> ArmCompilers:
        """An arm without an ACF always has the compilers that production would use."""
        if candidate.acf is None or not self._can_wrap:
            return ArmCompilers(self._can_wrap)
        if self.spec.unbound_reason:
            return ArmCompilers(variables=self.toolchain.triton_variables)
        binding = self.create_binding(candidate.acf, candidate.arm.knobs, kernels)
        return ArmCompilers(True, replace(binding, cubins=cubins))

    def release_build(self, build: Build) -> None:
        """Forget the arm of `build`, and let another arm reuse its workspace."""
        self.traces.pop(build.arm, None)
        self.builder.release_workspace(self.builds.pop(build.arm))

    def evaluate_build(self, build: Build) -> ProcessResult:
        """Run `benchmark` and then `check` once in `build`."""
        return self.add_check(build, self.measure_build(build))

    def measure_build(self, build: Build) -> ProcessResult:
        """Return the result of one benchmark process, or the failure of `build` itself."""
        if build.failure:
            return ProcessResult(build.arm, failure=build.failure)
        return self.run_benchmark(build).result

    def add_check(self, build: Build, result: ProcessResult) -> ProcessResult:
        """Return `result` with the outcome of `check`, which must run each kernel with the ACF.

        After a failure in `result`, `check` is skipped.
        """
        if not result.failure and self.settings.has_check_command:
            result = replace(result, failure=self.run_check(build), check_count=1)
        failure, trace = result.failure, self.traces.get(build.arm)
        # With JIT compilation, the compiler refuses an ACF in another command than `build`.
        if failure and ACF_REJECTION.search(failure.output):
            failure = replace(failure, reason=Reason.BUILD_FAILED)
        if not failure and trace and trace.arm.sha256:
            failure = trace.detect_unchecked_code(is_recheck=bool(self.recheck_provenance))
        return replace(result, failure=failure)

    def run_benchmark(self, build: Build, compare_outputs: bool = True) -> BenchmarkExecution:
        """Run `benchmark` once, even if `build` failed, and revert the files that it wrote."""
        expected = self.spec.expected_outputs if compare_outputs else None
        with self._trace_command("benchmark", build) as traced_build:
            execution = self.runner.run_benchmark(traced_build, self.spec.cases, expected)
        reverted_paths = tuple(filter(self._may_hold_state, self.builder.restore_build(build)))
        return replace(execution, reverted_paths=reverted_paths)

    def run_check(self, build: Build) -> Failure | None:
        """Run `check` once, if it is a command, and revert the files that it wrote."""
        if not self.settings.has_check_command:
            return None
        with self._trace_command("check", build) as traced_build:
            failure = self.runner.run_check(traced_build)
        self.builder.restore_build(build)
        return failure

    @contextmanager
    def _trace_command(self, name: str, build: Build) -> Iterator[Build]:
        """Yield the build in which to run the command `name`, whose first process is traced."""
        trace = self.traces.get(build.arm)
        if not trace or name in trace.commands:
            yield build
            return
        yield self.builder.start_trace(build)
        commands = {**trace.commands, name: self.builder.read_trace(build)}
        self.traces[build.arm] = replace(trace, commands=commands)

    def _may_hold_state(self, path: str) -> bool:
        is_result = f"{path}/".startswith(f"./{self.settings.result_file}/")
        return not (is_result or path.endswith("lock") or TOOL_CACHES & set(path.split("/")))

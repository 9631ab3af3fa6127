"""One target of one tree, built as production builds it with that tree's published files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from validator.compilation.builder import BuildOptions
from validator.compilation.workspace_pool import WorkspaceCache
from validator.errors import GateError
from validator.evaluation.baseline import BASELINE_CANDIDATE, BaselineError
from validator.evaluation.bias import BuildVariation
from validator.evaluation.evaluator import Evaluator
from validator.evaluation.runner import BenchmarkExecution
from validator.github.digests import compute_settings_digest
from validator.gpu.monitor import Gpu, acquire_monitored_gpu
from validator.model.arms import BASELINE, Candidate, compute_sha256
from validator.model.observation import CodeObservation
from validator.model.progress import Progress, ProgressCallback
from validator.model.provenance import Provenance
from validator.model.samples import Case, ProcessResult
from validator.settings.fields import CHECK_OUTPUTS, Target
from validator.storage.published import PublishedArtifacts
from validator.system import process


@dataclass(frozen=True)
class LockedMachine:
    """What the evaluators of one target's run share."""

    root: Path
    progress_callback: ProgressCallback
    start: process.CommandRunner
    gpu: Gpu

    @contextmanager
    def open_evaluator(
        self, target: Target, provenance: Provenance | None, cache: WorkspaceCache | None = None
    ) -> Iterator[Evaluator]:
        """Yield an evaluator whose ACFs get the kernels and the release in `provenance`."""
        with Evaluator(
            self.root,
            target,
            self.progress_callback,
            self.start,
            self.gpu,
            recheck_provenance=provenance,
            workspace_cache=cache,
        ) as evaluator:
            yield evaluator
            evaluator.builder.snapshot.require_unchanged()

    @contextmanager
    def open_build(
        self, target: Target, published: PublishedArtifacts, cache: WorkspaceCache | None = None
    ) -> Iterator[ProductionBuild]:
        """Yield `target` with `published`, after `setup` and before any other command."""
        candidate = None
        with suppress(GateError):  # production loads no files that are invalid or for another GPU
            published.require_gpu(self.gpu.machine.acf_platform)
            candidate = published.read_candidate()
        provenance = published.read_provenance()
        if not candidate or (provenance and not published.is_loadable()):
            candidate, provenance = BASELINE_CANDIDATE, None
        with self.open_evaluator(target, provenance, cache) as evaluator:
            yield ProductionBuild(evaluator, candidate)


@contextmanager
def lock_machine(
    root: Path, target: Target, progress_callback: ProgressCallback, start: process.CommandRunner
) -> Iterator[LockedMachine]:
    """Hold the GPU for `target` in the block."""
    waiting = Progress(target.name, "waiting for the GPU")
    with acquire_monitored_gpu(
        target.settings.lock_clocks, lambda: progress_callback(waiting)
    ) as gpu:
        yield LockedMachine(root, progress_callback, start, gpu)


class ProductionBuild:
    """Runs single commands, with no fork server and no propagation check."""

    def __init__(self, evaluator: Evaluator, candidate: Candidate) -> None:
        self.evaluator, self._candidate = evaluator, candidate
        self.cases: tuple[Case, ...] = ()  # that the benchmark reported
        self._variation = BuildVariation()
        provenance = evaluator.recheck_provenance
        self._release = provenance.ptxas_release if provenance else ""
        if candidate.acf is not None and not (provenance and provenance.bound_kernels):
            needs_variables = bool(provenance and provenance.needs_compiler_variables)
            evaluator.spec.build_options = BuildOptions(use_compiler_variables=needs_variables)
            evaluator.spec.unbound_reason = "published-unbound"

    def run_benchmark(self, will_check: bool = False) -> None:
        """Build, and run `benchmark` once. Raise BaselineError if either fails with no ACF.

        If the ACF's ptxas release is not installed, the build is the baseline.
        """
        evaluator, candidate = self.evaluator, self._candidate
        needs_outputs = will_check and evaluator.settings.check == CHECK_OUTPUTS
        if candidate.arm.id == BASELINE or needs_outputs or not self._select_ptxas():
            execution = self._run_candidate(BASELINE_CANDIDATE)
            if execution and needs_outputs:
                evaluator.set_expected_outputs(execution)
            # That process also shows where the project's interpreter has compilers installed.
            if not self._select_ptxas():
                self._candidate = candidate = BASELINE_CANDIDATE
        if candidate.arm.id != BASELINE:
            execution = self._run_candidate(candidate)
        if execution and execution.cases:
            evaluator.spec.cases, self.cases = execution.cases, execution.cases.cases

    def run_check(self) -> None:
        """Run `check` once, after `run_benchmark`. Raise BaselineError if it fails with no ACF."""
        self.evaluator.report_step("checking the compiled code")
        self._set_result(self.evaluator.add_check(self._build, self._result), is_checked=True)

    def refresh_build(self) -> None:
        """Repeat a build that may vary, so that its variation is only noise between pairs."""
        if self.evaluator.settings.build and self._variation.needs_rebuilds:
            (self._build,) = self.evaluator.build_candidates([self._candidate], keep_compiled=True)

    def measure_process(self) -> ProcessResult:
        """Time one more benchmark process."""
        return self.evaluator.measure_build(self._build)

    def create_observation(self) -> CodeObservation:
        """Return what the commands so far show. Call it before `refresh_build`."""
        evaluator, arm, failure = self.evaluator, self._build.arm, self._result.failure
        names = tuple(case.name for case in self.cases)
        settings_digest = compute_settings_digest(evaluator.settings)
        observation = CodeObservation(
            arm, "", (), names, settings_digest, (), self._is_checked, failure
        )
        if observation.blocking_failure:
            return observation
        if trace := evaluator.traces.get(arm):
            kernels, name = trace.describe_kernels(), evaluator.target.kernel
            applied = (unit.kernel for unit in trace.units.values() if unit.applied_target == name)
            observation = replace(
                observation,
                code_digest=kernels.code_digest_after,
                compilers=kernels.compilers,
                applied_kernels=tuple(sorted(applied)),
            )
            if kernels.timed or observation.applied_kernels:
                return observation
        # Code that bypassed the wrapper is known only from the cubins that the commands wrote.
        if self._device_code.kernels and self._device_code.complete:
            digest = compute_sha256(" ".join(sorted(self._device_code.hashes)).encode())
            return replace(observation, code_digest=digest)
        return observation

    def _select_ptxas(self) -> bool:
        """Select the release that the ACF needs, and return whether it is installed."""
        if self._candidate.acf is None or not self._release:
            return True
        self.evaluator.select_ptxas([self._candidate.acf], self._release)
        return self.evaluator.toolchain.ptxas.release == self._release

    def _run_candidate(self, candidate: Candidate) -> BenchmarkExecution | None:
        """Build and benchmark `candidate`. Return None if the build failed."""
        evaluator = self.evaluator
        evaluator.report_step("observing the compiled code")
        (build,) = evaluator.build_candidates([candidate])
        execution = None if build.failure else evaluator.run_benchmark(build)
        result = execution.result if execution else ProcessResult(build.arm, failure=build.failure)
        self._set_result(result, is_checked=False)
        compiled = evaluator.builder.inspect_build(build)
        self._build, self._device_code = build, compiled.device_code
        self._variation.add_build(build, compiled)
        return execution

    def _set_result(self, result: ProcessResult, is_checked: bool) -> None:
        if result.failure and result.arm == BASELINE:
            raise BaselineError(result.failure, self.evaluator.runner.gpu)
        self._result, self._is_checked = result, is_checked

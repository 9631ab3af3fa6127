"""Measuring the rounds that the strategy requests, and recording them as evidence."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath

from validator.compilation.compiled import BuildInspection
from validator.compilation.kernel_selection import collect_code_hashes
from validator.decision.strategy.forecast import compute_min_pair_count
from validator.errors import GateError
from validator.evaluation import kernel_coverage
from validator.evaluation.arm_trace import NOT_LAUNCHED
from validator.evaluation.assembler import assemble_without_acf
from validator.evaluation.baseline import BASELINE_CANDIDATE
from validator.evaluation.bias import BuildVariation, require_autotuning, require_symmetric_writes
from validator.evaluation.check_dependency import list_inputs, verify_check_dependency
from validator.evaluation.evaluator import Evaluator
from validator.evaluation.propagation import verify_acf_propagation, verify_knob_propagation
from validator.evaluation.recorder import EvidenceRecorder
from validator.evaluation.screener import Screener
from validator.model.arms import BASELINE, Candidate
from validator.model.builds import Build
from validator.model.reasons import Reason
from validator.model.samples import ProcessResult, Round, RoundRequest

# Processes whose autotuner chose no kernel with the ACF, minus the others. Under the minimum pairs.
MAX_AVOIDANCE_BALANCE = 5
AUTOTUNER_REMEDY = (
    "Pin the configuration: give `triton.autotune` or `helion.kernel` one config, compile without "
    "`max-autotune`, or make the choice a knob of the search. Or raise `budget`."
)


class RoundRunner:
    """One attempt at measuring `candidates`. Call `record_first_round`, then `record_round`."""

    def __init__(
        self, evaluator: Evaluator, recorder: EvidenceRecorder, candidates: Sequence[Candidate]
    ) -> None:
        self.evaluator, self.recorder, self._candidates = evaluator, recorder, candidates
        self._arms = {BASELINE: BASELINE_CANDIDATE}  # with the parts of mixed candidates
        for candidate in candidates:
            if candidate.acf is not None and candidate.arm.knobs:
                knobs_arm, acf_arm = candidate.arm.split_parts()
                self._arms[knobs_arm.id] = Candidate(knobs_arm, None)
                self._arms[acf_arm.id] = Candidate(acf_arm, candidate.acf)
        self._arms |= {candidate.arm.id: candidate for candidate in candidates}
        # Those whose propagation is verified. `doctor` may have no candidates yet.
        self.inputs = set[str]().union(*map(list_inputs, candidates)) or {"acf"}
        self.variation = BuildVariation()
        self._screener = Screener(evaluator)
        self._avoidance_balance = Counter[str]()  # by arm
        self._autotuned_arms: set[str] = set()  # whose first benchmark discarded a configuration

    @property
    def rebuilds_each_pair(self) -> bool:
        """Whether each confirmation pair gets new builds."""
        return bool(self.evaluator.settings.build) and self.variation.needs_rebuilds

    def record_first_round(self, release: str = "") -> Round:
        """Prepare the baseline, verify propagation, and evaluate each candidate not deferred.

        `release` is the CUDA version that the candidates' source states, if any.
        """
        evaluator, recorder = self.evaluator, self.recorder
        recorder.start_clock()
        recorder.update_evidence(machine=evaluator.machine)
        recorder.add_notes(*evaluator.runner.gpu.notes)
        arm_ids = tuple(item.arm.id for item in self._candidates if not item.arm.is_deferred)

        def generate_results() -> Iterator[ProcessResult]:
            yield self._prepare_baseline()
            self._require_budget_for_autotuning(len(arm_ids))
            self._require_budget_for_rebuilds([BASELINE])
            self._verify_inputs(release)
            evaluator.report_step("building the candidates")
            for result in self._measure_arms(RoundRequest("prepare", arm_ids)):
                yield result
                if recorder.elapsed_seconds > (budget := evaluator.settings.budget):
                    raise GateError(
                        "budget-too-small",
                        f"The `budget` of {budget:g} s ran out while the candidates were being "
                        "built and checked.",
                        "Raise `budget`, or measure fewer candidates.",
                    )

        request = RoundRequest("prepare", (BASELINE, *arm_ids), 1 + len(arm_ids))
        round_ = recorder.record_round(request, generate_results())
        reasons = {result.failure.reason for result in round_.processes if result.failure}
        if evaluator.spec.expected_outputs and Reason.WRONG_RESULT in reasons:
            self._require_deterministic_outputs()
        return round_

    def record_round(self, request: RoundRequest) -> Round:
        """Measure and record the round that the strategy asks for with `request`."""
        round_ = self.recorder.record_round(request, self._measure_arms(request))
        if request.phase == "rebuild":
            self._require_budget_for_rebuilds(request.arms)
        return round_

    def _prepare_baseline(self) -> ProcessResult:
        evaluator = self.evaluator
        baseline = evaluator.prepare_baseline()
        baseline.require_valid_code(evaluator.machine.architecture, self._acf_hashes)
        self.recorder.update_evidence(cases=baseline.cases.cases)
        self.recorder.add_notes(*baseline.cases.notes)
        self._record_build(baseline.build, baseline.compiled)
        self._record_kernels(baseline.build)
        return baseline.result

    @property
    def _acf_hashes(self) -> set[str]:
        return {candidate.arm.sha256 for candidate in self._candidates}

    def _verify_inputs(self, release: str) -> None:
        """Verify that the ACFs and knobs reach the commands, and select the ACFs' ptxas."""
        evaluator = self.evaluator
        if "acf" in self.inputs:
            verify_acf_propagation(evaluator, self._acf_hashes)
            # The published ACF may be for an earlier release than a new search.
            ordered = sorted(self._candidates, key=lambda candidate: candidate.arm.is_published)
            evaluator.select_ptxas([item.acf for item in ordered if item.acf is not None], release)
            self.recorder.update_evidence(
                machine=evaluator.machine,
                compiler_variables=evaluator.spec.build_options.use_compiler_variables,
                unbound_reason=evaluator.spec.unbound_reason,
            )
        evaluator.toolchain.require_release(release, evaluator.settings.candidates)
        if "knobs" in self.inputs:
            verify_knob_propagation(evaluator)

    def _measure_arms(self, request: RoundRequest) -> Iterator[ProcessResult]:
        """Yield one result for each arm in `request`, in order."""
        evaluator, screener, arm_ids = self.evaluator, self._screener, request.arms
        evaluator.fork_servers.begin_round(request.phase)
        match request.phase:
            case "prepare":
                screener.add_candidates([self._arms[arm] for arm in arm_ids])
                self._build_arms([arm for arm in arm_ids if arm not in screener.assemblies])
                for arm in arm_ids:
                    result = screener.evaluate_arm(arm, with_check=True)
                    yield result or self._evaluate_new_build(self._ensure_build(arm))
            case "screen":
                for arm in arm_ids:
                    result = screener.evaluate_arm(arm, with_check=False)
                    yield result or evaluator.measure_build(self._ensure_build(arm))
            case "rebuild":
                yield from map(self._evaluate_new_build, self._build_arms(arm_ids))
            case "check":
                for arm in arm_ids:
                    yield evaluator.add_check(self._ensure_build(arm), ProcessResult(arm))
            case "confirm" if self.rebuilds_each_pair:
                builds = self._build_arms(arm_ids, keep_compiled=True)
                results = [self._measure_tuned_code(build) for build in builds]
                # Each timed build must be checked, but no check may separate the two of a pair.
                for build, result in zip(builds, results, strict=True):
                    yield result if build.arm == BASELINE else evaluator.add_check(build, result)
            case _:
                yield from (self._measure_tuned_code(self._ensure_build(arm)) for arm in arm_ids)
        self.recorder.add_notes(*evaluator.fork_servers.notes)

    def _build_arms(self, arm_ids: Sequence[str], keep_compiled: bool = False) -> list[Build]:
        candidates = [self._arms[arm] for arm in arm_ids]
        return self.evaluator.build_candidates(candidates, keep_compiled=keep_compiled)

    def _ensure_build(self, arm_id: str) -> Build:
        return self.evaluator.builds.get(arm_id) or self._build_arms([arm_id])[0]

    def _measure_tuned_code(self, build: Build) -> ProcessResult:
        """Time one process, and fail an arm whose autotuner usually avoids its ACF."""
        evaluator = self.evaluator
        evaluator.builder.drain_log(build)
        result = evaluator.measure_build(build)
        log, name = evaluator.builder.drain_log(build), evaluator.target.kernel
        if build.arm in self._autotuned_arms and not result.failure:
            require_autotuning(log)
        usages = {unit.usage for unit in log.units if unit.applied_target == name}
        is_avoided = "autotuned" in usages and "launched" not in usages
        self._avoidance_balance[build.arm] += 1 if is_avoided else -1
        if self._avoidance_balance[build.arm] >= MAX_AVOIDANCE_BALANCE:
            return replace(result, failure=result.failure or NOT_LAUNCHED)
        return result

    def _evaluate_new_build(self, build: Build) -> ProcessResult:
        """Run `benchmark` and `check` once, and inspect what they and `build` compiled."""
        if build.failure:
            return ProcessResult(build.arm, failure=build.failure)
        evaluator, baseline = self.evaluator, self.evaluator.baseline
        execution = evaluator.run_benchmark(build)
        if execution.result.failure:
            return evaluator.add_check(build, execution.result)
        require_symmetric_writes(execution.reverted_paths, baseline.reverted_paths)
        compiled = evaluator.builder.inspect_build(build)
        self._record_build(build, compiled)
        result = evaluator.add_check(build, execution.result)
        if result.failure:
            return result
        self._record_kernels(build)
        candidate, failure = self._arms[build.arm], None
        if candidate.acf is not None and candidate.arm.role != "part":
            if trace := evaluator.traces.get(build.arm):
                failure = trace.detect_no_effect(self._plain_hashes)
            else:
                failure = kernel_coverage.detect_no_effect(
                    candidate.arm,
                    compiled.device_code,
                    baseline.compiled.device_code,
                    self._plain_hashes,
                )
        if not failure:
            verify_check_dependency(evaluator, candidate)
        return replace(result, failure=failure)

    @cached_property
    def _plain_hashes(self) -> set[str]:
        """The code that the ACFs' ptxas writes, with no ACF, for the units that an ACF reaches."""
        evaluator, selection = self.evaluator, self.evaluator.select_kernels()
        units = selection.bound
        if evaluator.spec.unbound_reason:
            units = tuple(unit for unit in selection.timed if unit.kernel.frontend == "triton")
        ptxas, timeout = evaluator.toolchain.ptxas, evaluator.settings.timeout
        return collect_code_hashes(assemble_without_acf(units, ptxas, evaluator.scratch, timeout))

    def _record_build(self, build: Build, compiled: BuildInspection) -> None:
        """Record the compiler and the kernels that got the ACF, and whether builds vary."""
        evaluator, recorder, arm = self.evaluator, self.recorder, self._arms[build.arm].arm
        if tuned := kernel_coverage.find_tuned_kernels(arm, compiled.device_code):
            evaluator.machine = kernel_coverage.identify_compiler(evaluator.machine, tuned)
            coverage = kernel_coverage.compute_kernel_coverage(
                tuned, evaluator.baseline.compiled.device_code, evaluator.machine.architecture
            )
            coverages = recorder.evidence.kernel_coverage | {arm.id: coverage}
            recorder.update_evidence(kernel_coverage=coverages)
        recorder.update_evidence(machine=evaluator.machine)
        self.variation.add_build(build, compiled)
        if cause := self.variation.cause:
            recorder.add_notes(f"Each confirming pair has its own builds: {cause}.")

    def _record_kernels(self, build: Build) -> None:
        if (trace := self.evaluator.traces.get(build.arm)) and trace.selection.timed:
            kernels = self.recorder.evidence.kernels | {build.arm: trace.describe_kernels()}
            self.recorder.update_evidence(kernels=kernels)
            if any(unit.usage == "autotuned" for unit in trace.commands["benchmark"].log.units):
                self._autotuned_arms.add(build.arm)

    def _require_deterministic_outputs(self) -> None:
        """Raise if the baseline's outputs differ from its own, which is no fault of a candidate."""
        if failure := self.evaluator.measure_build(self.evaluator.baseline.build).failure:
            raise GateError(
                "nondeterministic-outputs",
                f"The baseline's outputs differ between benchmark processes. {failure.message}",
                "Seed the inputs, or raise `rtol` and `atol`.",
                failure.output,
            )

    @property
    def min_pair_count(self) -> int:
        """The fewest pairs that a confirmation takes."""
        trial_count = self.evaluator.baseline.result.trial_count
        return compute_min_pair_count(self.recorder.evidence.rules, trial_count)

    def _require_budget_for_autotuning(self, candidate_count: int) -> None:
        """Raise if every benchmark process may autotune, and the budget cannot hold them."""
        baseline, budget = self.evaluator.baseline, self.evaluator.settings.budget
        process_count = 2 * self.min_pair_count + candidate_count
        max_seconds = (budget - self.recorder.elapsed_seconds) / process_count
        if not baseline.reverted_paths or baseline.result.seconds <= max_seconds:
            return
        # The first process also compiled, which later ones do not.
        if (seconds := self.evaluator.measure_build(baseline.build).seconds) > max_seconds:
            raise GateError(
                "budget-too-small",
                f"`benchmark` writes files such as `{PurePath(baseline.reverted_paths[0]).name}`, "
                "which may cache an autotuner's choice, so each process starts without them. It "
                f"then takes {seconds:.3g} s, and the `budget` of {budget:g} s cannot hold the "
                f"{process_count} processes needed.",
                AUTOTUNER_REMEDY,
            )

    def _require_budget_for_rebuilds(self, arm_ids: Sequence[str]) -> None:
        """Raise if each pair needs new builds of `arm_ids`, and the budget cannot hold them."""
        cause, budget = self.variation.cause, self.evaluator.settings.budget
        seconds = max(self.evaluator.builds[arm].seconds for arm in arm_ids)
        if cause and self.min_pair_count * seconds > budget - self.recorder.elapsed_seconds:
            raise GateError(
                "budget-too-small",
                f"Each of at least {self.min_pair_count} pairs needs its own builds, since "
                f"{cause}. A build takes {seconds:.3g} s, and the `budget` of {budget:g} s cannot "
                "hold them.",
                AUTOTUNER_REMEDY,
            )

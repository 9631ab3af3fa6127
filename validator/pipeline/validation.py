"""The steps for one target: select candidates, measure, decide, verify and record."""

import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import combinations

from validator.decision.carry_over import needs_measurement
from validator.decision.strategy.selection import select_winner
from validator.errors import Interrupted
from validator.evaluation.recorder import EvidenceRecorder
from validator.evaluation.restart import retry_on_start_mode_change
from validator.evaluation.rounds import RoundRunner
from validator.model.arms import CandidateSet
from validator.model.evidence import Evidence, TargetResult
from validator.model.kernels import ArmKernels
from validator.model.observation import CodeObservation
from validator.model.progress import ProgressCallback
from validator.model.verdict import UNMEASURED_PASS, Outcome, Verdict
from validator.pipeline.base_comparison import BaseBuild
from validator.pipeline.production import LockedMachine, ProductionBuild, lock_machine
from validator.pipeline.target_run import TargetRun, create_error_result
from validator.settings.fields import Target
from validator.settings.variants import PlatformConstraint, create_variant_conflict_error
from validator.storage.drift import describe_baseline_drift
from validator.storage.published import find_binding_conflict
from validator.storage.run_directory import RunDirectory
from validator.system import process

INTERRUPTED_MESSAGE = "The run was interrupted before its verdict. Run it again."


def validate_target(
    run: TargetRun,
    progress_callback: ProgressCallback,
    start: process.CommandRunner = process.run_command,
) -> TargetResult:
    """Validate `run.target`, writing only its run directory. An error is part of the result."""
    run_directory = RunDirectory(run.root, run.target)
    run_directory.clear_files()

    def save_checkpoint(evidence: Evidence) -> None:
        run_directory.save_evidence(replace(evidence, verdict=None, error=INTERRUPTED_MESSAGE))

    recorder = EvidenceRecorder(run.create_evidence(), progress_callback, save_checkpoint)
    try:
        result = _run_steps(run, recorder, progress_callback, start)
    except Exception as error:
        result = create_error_result(recorder.evidence, error)
    except Interrupted:
        save_checkpoint(recorder.evidence)
        raise
    run_directory.save_result(result)
    return result


def _run_steps(
    run: TargetRun,
    recorder: EvidenceRecorder,
    progress_callback: ProgressCallback,
    start: process.CommandRunner,
) -> TargetResult:
    log = run.output.read_log()  # an unreadable log is refused before measuring
    candidate_set = run.load_candidates()
    recorder.update_evidence(arms=candidate_set.arms, pareto_front=candidate_set.pareto_front)
    recorder.add_notes(*candidate_set.notes)

    with lock_machine(run.root, run.target, progress_callback, start) as machine:
        recorder.update_evidence(machine=machine.gpu.machine)
        run.require_gpu(machine.gpu.machine.acf_platform)
        if run.recheck and run.needs_observation:
            _validate_production_build(run, machine, recorder)
        else:
            _validate_candidates(run, machine, recorder, candidate_set)
            if run.base:  # the head has a new winner's files, since those are what is merged
                head_run = run.apply_result(run.create_result(recorder.evidence, candidate_set))
                _validate_production_build(head_run, machine, recorder)

    run.require_unchanged()
    recorder.add_notes(*describe_baseline_drift(log, recorder.evidence))
    return run.create_result(recorder.evidence, candidate_set)


def _validate_production_build(
    run: TargetRun, machine: LockedMachine, recorder: EvidenceRecorder
) -> None:
    """Observe the head, re-check what no earlier pass covers, and compare it with the base."""
    with ExitStack() as resources:
        head = resources.enter_context(
            machine.open_build(run.target, run.published, run.workspace_cache)
        )
        run.require_unchanged()
        start_time = time.monotonic() - recorder.elapsed_seconds
        base = BaseBuild(run, run.base, machine, resources) if run.base else None
        observation = _observe_code(run, head, base)
        recorder.update_evidence(
            observation=observation,
            carry_over=run.find_carry_over(observation, base.observation if base else None),
            outdated=run.find_outdated_acf(observation),
        )
        if run.recheck:
            recorder.update_evidence(machine=head.evaluator.machine, cases=head.cases)
            _recheck_published(run, machine, recorder, observation)
        if base:
            comparison = base.compare_head(head, observation, recorder.evidence.rules, start_time)
            recorder.update_evidence(base_comparison=comparison)


def _observe_code(run: TargetRun, head: ProductionBuild, base: BaseBuild | None) -> CodeObservation:
    """Run the fewest commands that identify the code of both, and return that of `head`."""
    is_bound = bool(run.bound_provenance)
    head.run_benchmark(will_check=is_bound)
    if is_bound:
        head.run_check()
    observation = head.create_observation()
    if not base or observation.blocking_failure or run.is_base_code_equal(observation):
        return observation
    base.observe_code()
    is_unchanged = (
        base.observation and observation.digest and observation.digest == base.observation.digest
    )
    # In any other run, the validation of the candidates or of the published files runs `check`.
    if run.recheck and not (is_unchanged or run.published.read_candidate()):
        head.run_check()
    return head.create_observation()


def _recheck_published(
    run: TargetRun, machine: LockedMachine, recorder: EvidenceRecorder, observation: CodeObservation
) -> None:
    candidate_set = run.load_candidates(recorder.evidence.outdated)
    recorder.update_evidence(arms=candidate_set.arms)
    if not needs_measurement(recorder.evidence):
        run.require_platform(recorder.evidence)
        recorder.update_evidence(verdict=UNMEASURED_PASS)
        return
    # After a failure too, since only the baseline shows whether the published files caused it.
    verdict = _validate_candidates(run, machine, recorder, candidate_set)
    failure = observation.blocking_failure
    if failure and (verdict.passed or not verdict.outcomes[0].failure):
        outcome = Outcome(observation.arm, failure.reason, "prepare", failure=failure)
        recorder.update_evidence(verdict=Verdict(False, None, False, (outcome,)))


def _validate_candidates(
    run: TargetRun, machine: LockedMachine, recorder: EvidenceRecorder, candidate_set: CandidateSet
) -> Verdict:
    def measure_candidates() -> Verdict:
        rounds = RoundRunner(evaluator, recorder, candidate_set.candidates)
        first_round = rounds.record_first_round(candidate_set.cuda_version)
        evidence = recorder.evidence
        run.require_platform(evidence)  # the builds identify the compiler
        if not run.recheck:
            stage = run.target.settings.stage
            evaluator.toolchain.require_acceptance(evidence.arms, first_round, stage)
        return select_winner(
            evidence.rules, evidence.arms, evidence.cases, first_round, rounds.record_round
        )

    provenance = run.published.read_provenance() if run.recheck else None
    with machine.open_evaluator(run.target, provenance) as evaluator:
        run.require_unchanged()
        verdict = retry_on_start_mode_change(measure_candidates, recorder.discard_rounds)
    recorder.update_evidence(verdict=verdict)
    return verdict


def reject_platform_conflicts(
    targets: Sequence[Target], results: Sequence[TargetResult]
) -> list[TargetResult]:
    """Return `results`, with errors for two variants on one platform, or two ACFs on one kernel."""
    checked = list(results)
    groups = defaultdict[Hashable, list[int]](list)  # of the results that may conflict
    for index, evidence in enumerate(result.evidence for result in results):
        if evidence.verdict and evidence.has_active_files:
            kernels = evidence.kernels.get(evidence.verdict.winner or "", ArmKernels())
            for key in (targets[index].kernel, *kernels.bound_kernels):
                groups[key].append(index)
    for pair in sorted({pair for group in groups.values() for pair in combinations(group, 2)}):
        first, second = (targets[index] for index in pair)
        constraint, other_constraint = (
            PlatformConstraint(
                results[index].evidence.machine.acf_platform, targets[index].settings.gpu
            )
            for index in pair
        )
        error = find_binding_conflict(*(results[index].evidence for index in pair))
        if first.kernel == second.kernel and constraint.overlaps_constraint(other_constraint):
            error = create_variant_conflict_error(first, second, constraint.platform.compiler)
        if error:
            for index in pair:
                checked[index] = create_error_result(results[index].evidence, error)
    return checked

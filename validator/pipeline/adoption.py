"""Accepting the verdict that another machine reached, if its evidence matches the run."""

from dataclasses import replace

from validator.errors import GateError
from validator.model.arms import BASELINE
from validator.model.evidence import Evidence, TargetResult
from validator.pipeline.target_run import TargetRun, create_error_result
from validator.storage.run_directory import RunDirectory


def adopt_verdict(run: TargetRun) -> TargetResult:
    """Return the result in the run directory of `run`, or an error if it is not for `run`."""
    expected = run.create_evidence()
    try:
        evidence = RunDirectory(run.root, run.target).read_evidence()
        if evidence is None:
            labels = ", ".join(run.target.settings.runs_on)
            raise GateError(
                "evidence-missing",
                f"No evidence arrived in {run.target.report_dir}.",
                f"Check its `measure` job: the runner{labels and f' ({labels})'} may be offline. "
                "Then run the workflow again, on the newest commit.",
            )
        if evidence.verdict is None:
            return TargetResult(evidence)
        candidate_set = run.load_candidates(evidence.outdated)
        # A pass counts only at this attempt's error rate or a lower one.
        attempt = max(evidence.rules.attempt, run.attempt if evidence.is_publishable else 1)
        rules = replace(expected.rules, seed=evidence.rules.seed, attempt=attempt)
        if _list_inputs(evidence) != _list_inputs(
            replace(expected, rules=rules, arms=candidate_set.arms)
        ):
            raise _create_mismatch_error()
        run.require_platform(evidence)
        result = run.create_result(evidence, candidate_set)
        if not _are_conclusions_supported(run.apply_result(result), evidence):
            raise _create_mismatch_error()
        return result
    except GateError as error:
        return create_error_result(expected, error)


def _list_inputs(evidence: Evidence) -> list[object]:
    digests = [evidence.inputs_digest, evidence.settings_digest]
    return [
        evidence.target,
        evidence.commit,
        evidence.rules,
        evidence.arms,
        evidence.workload.gpus,
        *digests,
    ]


def _are_conclusions_supported(run: TargetRun, evidence: Evidence) -> bool:
    """Return whether the observations, with this machine's own files, support the conclusions."""
    observation, comparison, base = evidence.observation, evidence.base_comparison, run.base
    if not observation:
        return not run.needs_observation
    candidate = run.published.read_candidate()
    if observation.arm not in (BASELINE, candidate and candidate.arm.id):
        return False
    if evidence.outdated != run.find_outdated_acf(observation):
        return False
    # The base's own run may have ended since the measurement, so its digest may have been unknown.
    base_observation = comparison.base_observation if comparison else None
    runs = (run, replace(run, base=base and replace(base, observation_digest="")))
    carry_overs = [known.find_carry_over(observation, base_observation) for known in runs]
    if evidence.carry_over not in (None, *carry_overs):
        return False
    if not (base and comparison):
        return not (base or comparison)
    is_base_skipped = not (base_observation or comparison.failure)
    return (
        (comparison.commit, comparison.target_count) == (base.commit, run.target_count)
        and comparison.regression_limit == run.target.settings.fail_on_regression
        and (not is_base_skipped or any(known.is_base_code_equal(observation) for known in runs))
    )


def _create_mismatch_error() -> GateError:
    return GateError(
        "evidence-mismatch",
        "The evidence is for another commit, base, attempt, candidates or settings.",
        "Re-run all jobs, with the same inputs for `measure` and `publish`.",
    )

"""Verify a verdict from its evidence, of any version, independently of the strategy.

A pass is valid if the order was random, the planned interim analyses spend at most the guaranteed
error rate, and the acceptance criteria held at one of them. Screening affects only the cost.
"""

import math
from collections.abc import Iterator
from dataclasses import asdict

from validator.decision.observation_verifier import check_observation
from validator.decision.rule import Comparison, find_unmet_criterion, is_above
from validator.decision.stats.order import shuffle_arms
from validator.decision.stats.ranks import compute_attained_rate, compute_rank_interval
from validator.decision.stats.series import Series
from validator.errors import GateError
from validator.model.arms import BASELINE, compute_arm_id
from validator.model.evidence import Evidence
from validator.model.reasons import Reason
from validator.model.rules import MAX_ERROR_RATE, Plan
from validator.model.samples import count_soak_executions
from validator.model.verdict import Interval, Outcome, Summary, Verdict

type Violations = Iterator[str]

TOLERANCE = 1e-9
SLOWDOWN_ERROR_RATE = 0.001  # a slowdown that is significant at this rate fails any re-check


def verify_evidence(evidence: Evidence) -> None:
    """Raise GateError unless `evidence` is consistent and supports its verdict."""
    if evidence.verdict and (violation := next(_check_verdict(evidence, evidence.verdict), None)):
        raise GateError(
            "unsupported-verdict",
            f"The evidence for {evidence.target} does not support its verdict: {violation}.",
            "Use the unmodified evidence file, or measure again.",
        )


def _check_verdict(evidence: Evidence, verdict: Verdict) -> Violations:
    """Yield violations lazily, so that each check may rely on the earlier ones."""
    if observation := evidence.observation:
        yield from check_observation(evidence, observation)
        if evidence.rules.recheck and (failure := observation.blocking_failure):
            has_failure = any(outcome.failure for outcome in verdict.outcomes)
            if verdict.passed or verdict.winner or not has_failure:
                yield f"it omits that the published files failed with `{failure.reason}`"
            return
        if not verdict.outcomes:
            return
    elif evidence.carry_over or evidence.outdated or evidence.base_comparison:
        yield "it has no observation of the compiled code"
    yield from _check_arms(evidence, verdict)
    yield from _check_rounds(evidence)
    yield from _check_plans(evidence)
    for outcome in verdict.outcomes:
        yield from _check_summary(evidence, outcome)
    kept = [outcome for outcome in verdict.outcomes if outcome.reason is None]
    if [outcome.arm for outcome in kept] != ([verdict.winner] if verdict.winner else []):
        yield "its winner is not the only arm that is kept"
    if verdict.ideal != any(is_above(outcome.interval, evidence.rules.ideal) for outcome in kept):
        yield "the label `ideal` does not follow from the interval"
    if kept:
        yield from _check_winner(evidence, verdict, kept[0])
    is_harmless = evidence.rules.recheck and all(
        _is_harmless(evidence, outcome) for outcome in verdict.outcomes
    )
    if verdict.passed != (bool(kept) or is_harmless):
        yield "`passed` does not follow from its outcomes"
    if verdict.passed and not verdict.is_soak_truncated:
        for outcome in kept or verdict.outcomes:
            if kept or not outcome.failure:
                yield from _check_soak(evidence, outcome.arm)


def _check_arms(evidence: Evidence, verdict: Verdict) -> Violations:
    for arm in evidence.arms:
        if arm.id != compute_arm_id(arm.sha256, arm.knobs):
            yield f"the hash or the knobs of {arm.label} are not those that were measured"
    rounds = [round_ for round_ in evidence.rounds if round_.phase == "prepare"]
    prepared = sorted(process.arm for round_ in rounds for process in round_.processes)
    expected = sorted(arm.id for arm in evidence.arms if not arm.is_deferred or arm.id in prepared)
    if not prepared or prepared != expected or evidence.rounds[0].phase != "prepare":
        yield "round 1 has a process missing"
    decided = sorted([BASELINE, *(outcome.arm for outcome in verdict.outcomes)])
    if decided != expected or not verdict.outcomes:
        yield "it does not have one outcome for each candidate"


def _check_rounds(evidence: Evidence) -> Violations:
    if all(case.held_out for case in evidence.cases):
        yield "it has no case that is not held out"
    for index, round_ in enumerate(evidence.rounds):
        arms = tuple(process.arm for process in round_.processes)
        if index and arms != shuffle_arms(set(arms), evidence.rules.seed, index):
            yield f"round {index + 1} is out of order"
        if round_.is_timed and BASELINE not in arms:
            yield f"round {index + 1} has a process missing"
        for process in round_.processes:
            is_complete = process.has_samples(len(evidence.cases))
            if not is_complete and not process.failure and round_.phase != "check":
                yield f"a process of {process.arm} has samples missing"


def _check_plans(evidence: Evidence) -> Violations:
    rules = evidence.rules
    if evidence.settings.get("threshold", rules.threshold) != rules.threshold:
        yield "its rules and its settings have different thresholds"
    analyses = [analysis for plan in evidence.plans for analysis in plan.analyses]
    for analysis in analyses:
        if analysis.pair_count <= 0 or not compute_attained_rate(
            analysis.pair_count, analysis.error_rate
        ):
            yield "an interim analysis has too few pairs for its error rate"
    allowed_rate = MAX_ERROR_RATE * rules.attempt_share
    if sum(analysis.error_rate for analysis in analyses) > allowed_rate + TOLERANCE:
        yield f"its interim analyses spend more than the error rate of {allowed_rate:.2%}"
    hashes = {arm.id: arm.sha256 for arm in evidence.arms}
    published = [arm.id for arm in evidence.arms if arm.is_published]
    for plan in evidence.plans:
        if plan.sha256 != hashes.get(plan.arm):
            yield "a finalist's hash differs from the hash in its plan"
        ties = {arm: rules.tie for arm in published if arm in plan.margins}
        if plan.margins != {BASELINE: rules.threshold} | ties:
            yield "a plan's margins are not the `threshold` and `tie` of its rules"
        case_rate = sum(analysis.case_error_rate for analysis in plan.analyses)
        if case_rate > rules.acceptance_limits.case_error_rate + TOLERANCE:
            yield "a plan exceeds `case_error_rate` for the bounds of cases"


def _list_failures(evidence: Evidence) -> list[tuple[str, Reason]]:
    processes = (process for round_ in evidence.rounds for process in round_.processes)
    return [(process.arm, process.failure.reason) for process in processes if process.failure]


def _check_soak(evidence: Evidence, arm: str) -> Violations:
    process_count, check_count = count_soak_executions(evidence.rounds, arm)
    required = evidence.rules.soak
    has_check_command = evidence.rounds[0].processes[0].check_count > 0
    if process_count < required or (has_check_command and check_count < required):
        yield f"its winner has had fewer processes or checks than `soak` = {required}"


def _find_last_plan(evidence: Evidence, arm: str) -> Plan | None:
    return next((plan for plan in reversed(evidence.plans) if plan.arm == arm), None)


def _build_series(evidence: Evidence, outcome: Outcome) -> Series:
    """Return the rounds from which the statistics in `outcome` were computed."""
    plan = _find_last_plan(evidence, outcome.arm) if outcome.phase == "confirm" else None
    series = Series(evidence.cases, {BASELINE, outcome.arm})
    for round_ in evidence.get_plan_rounds(plan) if plan else evidence.rounds:
        if round_.phase == (outcome.phase if plan else "screen") and not round_.is_invalid:
            series.add_round(round_)
    return series


def _check_summary(evidence: Evidence, outcome: Outcome) -> Violations:
    if outcome.summary is None:
        return
    series, label = _build_series(evidence, outcome), evidence.get_arm(outcome.arm).label
    if len(series.get_pairs(outcome.arm)) != max(outcome.summary.process_count, 2):
        yield f"{label} has a process missing, or an extra one"
    summary = series.summarize_arm(outcome.arm)
    yield from _compare_fields(f"{label}: summary", outcome.summary, summary)


def _check_winner(evidence: Evidence, verdict: Verdict, winner: Outcome) -> Violations:
    plan = _find_last_plan(evidence, winner.arm)
    if not (plan and winner.interval and winner.summary and winner.phase == "confirm"):
        yield "its winner has no planned test"
        return
    if any(arm in (winner.arm, BASELINE) for arm, _ in _list_failures(evidence)):
        yield "its winner or the baseline failed in a process"
    rebuilds = [
        round_ for round_ in evidence.rounds[: plan.first_round] if round_.phase == "rebuild"
    ]
    rebuilt = {process.arm for round_ in rebuilds for process in round_.processes}
    if not rebuilt >= {winner.arm, *plan.margins}:
        yield "its winner was not confirmed on new builds"
    for outcome in verdict.outcomes:
        is_published = evidence.get_arm(outcome.arm).is_published
        if is_published and outcome.reason == Reason.OUTRANKED and outcome.arm not in plan.margins:
            yield "its winner was not measured against the published ACF"

    comparison = Comparison(plan, evidence.rules, evidence.cases)
    for round_ in evidence.get_plan_rounds(plan):
        if not {process.arm for process in round_.processes} >= {winner.arm, *comparison.margins}:
            yield "a confirmation round has a process missing"
        comparison.add_round(round_)
    if unmet := find_unmet_criterion(comparison):
        yield f"its samples do not show that {unmet.description}"
    yield from _compare_fields("interval", winner.interval, comparison.intervals[BASELINE])
    if comparison.published_arm:
        over_published = comparison.intervals[comparison.published_arm]
        yield from _compare_fields("versus_shipped", winner.versus_published, over_published)
    if len(winner.cases) != len(comparison.cases):
        yield "its winner has a case missing"
    for stored, computed in zip(winner.cases, comparison.cases, strict=True):
        # A stored lower bound may be more conservative than the computed one.
        if abs(stored.gain - computed.gain) > TOLERANCE or stored.low > computed.low + TOLERANCE:
            yield f"the case {stored.name} differs from what its samples give"


def _is_harmless(evidence: Evidence, outcome: Outcome) -> bool:
    """Return whether a re-check may pass with `outcome`, although it confirms no gain."""
    reasons = [outcome.reason, *(reason for _, reason in _list_failures(evidence))]
    if not all(reason in evidence.rules.acceptance_limits.harmless_reasons for reason in reasons):
        return False
    gains = _build_series(evidence, outcome).compute_gains(outcome.arm)
    if not gains or not compute_attained_rate(len(gains), SLOWDOWN_ERROR_RATE):
        return True
    return compute_rank_interval(gains, SLOWDOWN_ERROR_RATE).high >= evidence.rules.min_case_gain


def _compare_fields[T: (Interval, Summary)](name: str, stored: T | None, computed: T) -> Violations:
    stored_fields = asdict(stored) if stored else {}
    for key, expected in asdict(computed).items():
        actual = stored_fields.get(key)
        if actual is None or not math.isclose(actual, expected, rel_tol=1e-6, abs_tol=1e-12):
            yield f"`{name}.{key}` differs from what its samples give"

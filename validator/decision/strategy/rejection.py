"""The outcome of a rejected arm: its statistics and its reason code."""

import math
from dataclasses import replace

from validator.decision.diagnosis import Findings, choose_reason
from validator.decision.rule import GAIN, Comparison, find_unmet_criterion, is_above
from validator.decision.stats.estimate import PooledSpread
from validator.decision.stats.series import Series
from validator.decision.strategy import forecast, tuning
from validator.decision.strategy.session import Session
from validator.model.arms import BASELINE, Arm
from validator.model.reasons import Reason
from validator.model.rules import Rules
from validator.model.samples import Phase
from validator.model.verdict import Interval, Outcome


def reject_screened(session: Session, arm: str, findings: Findings) -> Outcome:
    """Return the outcome of `arm`, which is rejected on its screening rounds."""
    context = (session.rules, session.estimate_pooled_spread(), session.min_pair_count)
    return _reject_arm(session.arms[arm], session.screening_series, "screen", findings, *context)


def reject_finalist(
    arm: Arm, comparison: Comparison, pooled: PooledSpread, case_regressed: bool = False
) -> Outcome:
    """Return the outcome of the finalist `arm`. `comparison` must have at least two pairs."""
    over_published, published = estimate_gain_over_published(comparison), comparison.published_arm
    behind = published is not None and not is_above(over_published, comparison.margins[published])
    unmet = find_unmet_criterion(comparison)
    findings = Findings(unmet=unmet, case_regressed=case_regressed, behind_published=behind)
    min_pair_count = min((analysis.pair_count for analysis in comparison.plan.analyses), default=0)
    context = (comparison.rules, pooled, min_pair_count)
    outcome = _reject_arm(arm, comparison.series, "confirm", findings, *context)
    exact = comparison.intervals.get(BASELINE)
    if exact and (unmet is not GAIN or outcome.reason == Reason.INCONCLUSIVE):
        outcome = replace(outcome, interval=exact)
    return replace(outcome, versus_published=over_published, cases=comparison.cases)


def estimate_gain_over_published(comparison: Comparison) -> Interval | None:
    """Return the latest analysis's interval, or an approximate one before the first analysis."""
    if comparison.published_arm is None:
        return None
    gains = comparison.series.compute_gains(comparison.arm, comparison.published_arm)
    exact = comparison.intervals.get(comparison.published_arm)
    return exact or forecast.estimate_gain(gains).compute_interval(tuning.APPROXIMATE_INTERVAL_Z)


def _reject_arm(
    arm: Arm,
    series: Series,
    phase: Phase,
    findings: Findings,
    rules: Rules,
    pooled: PooledSpread,
    min_pair_count: int,
) -> Outcome:
    gains, margin = series.compute_gains(arm.id), math.log1p(rules.threshold)
    if len(gains) < 2:
        return Outcome(arm.id, choose_reason(arm, series, rules, findings), phase)
    gain = forecast.estimate_gain(gains, pooled)
    findings = replace(
        findings,
        interval=gain.compute_interval(tuning.APPROXIMATE_INTERVAL_Z),
        slower=forecast.is_slower(gain, rules),
        futile=forecast.is_futile(gain, margin),
    )
    reason = choose_reason(arm, series, rules, findings)
    outcome = Outcome(arm.id, reason, phase, findings.interval, series.summarize_arm(arm.id))
    if reason != Reason.INCONCLUSIVE:
        return outcome
    pair_count = len(gains) if phase == "confirm" else 0
    # The result cannot change before the next interim analysis.
    to_next_analysis = max(min_pair_count - pair_count, pair_count // 3)
    more_pairs = max(forecast.estimate_required_pairs(gain, margin) - pair_count, to_next_analysis)
    detectable = forecast.compute_detectable_gain(
        gain, rules, forecast.compute_max_pair_count(min_pair_count)
    )
    return replace(outcome, additional_process_count=2 * more_pairs, detectable_gain=detectable)

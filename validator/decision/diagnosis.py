"""The reason code for an arm that ran without failure and was rejected."""

import math
from dataclasses import dataclass

from validator.decision.rule import EPSILON, GAIN, Criterion
from validator.decision.stats.series import Series
from validator.decision.stats.trials import PairedTrials
from validator.model.arms import Arm
from validator.model.reasons import Reason
from validator.model.rules import Rules
from validator.model.verdict import Interval


@dataclass(frozen=True)
class Findings:
    """What was known about an arm when the strategy stopped measuring it."""

    interval: Interval | None = None  # approximate, against the baseline
    unmet: Criterion | None = GAIN  # the first acceptance criterion that it did not meet
    case_regressed: bool = False
    outranked: bool = False
    slower: bool = False
    futile: bool = False
    behind_published: bool = False


def choose_reason(arm: Arm, series: Series, rules: Rules, findings: Findings) -> Reason:
    """Return the most specific reason that `findings` support."""
    claimed_gain = arm.claimed_gain or 0.0
    claims_gain = claimed_gain > rules.threshold
    interval, margin = findings.interval, math.log1p(rules.threshold) + EPSILON
    no_gain = interval is not None and math.log1p(interval.gain) <= margin

    if findings.case_regressed:
        return Reason.CASE_REGRESSION
    if findings.outranked:
        claim_ruled_out = interval and no_gain and claims_gain and interval.high < claimed_gain
        return Reason.NOT_REPRODUCED if claim_ruled_out else Reason.OUTRANKED
    if findings.slower or (findings.unmet and findings.unmet.reason == Reason.LUCKY_MIN):
        trials = PairedTrials(series, rules.acceptance_limits, arm.id)
        return Reason.LUCKY_MIN if trials.is_best_trial_better() else Reason.SLOWER
    if findings.unmet is not GAIN:
        return findings.unmet.reason if findings.unmet else Reason.INCONCLUSIVE
    if no_gain and findings.futile:
        return Reason.NOT_REPRODUCED if claims_gain else Reason.BELOW_THRESHOLD
    return Reason.SHIPPED_IS_AS_GOOD if findings.behind_published else Reason.INCONCLUSIVE

"""The acceptance criteria: what a finalist's confirmation rounds must show for a pass."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from validator.decision.stats.ranks import Vector, compute_bounds, compute_rank_interval
from validator.decision.stats.series import Series
from validator.decision.stats.trials import PairedTrials
from validator.model.arms import BASELINE
from validator.model.reasons import Reason
from validator.model.rules import InterimAnalysis, Plan, Rules
from validator.model.samples import Case, Round
from validator.model.verdict import CaseResult, Interval, Summary

EPSILON = 1e-9  # rounding must not lift a gain that equals its margin above it


def is_above(interval: Interval | None, margin: float) -> bool:
    """Return whether the lower bound of `interval` exceeds the gain `margin`."""
    return interval is not None and math.log1p(interval.low) > math.log1p(margin) + EPSILON


def widen_interval(interval: Interval, allowance: float) -> Interval:
    """Return `interval` with each bound moved outward by the log gain `allowance`."""
    return replace(
        interval,
        low=math.expm1(math.log1p(interval.low) - allowance),
        high=math.expm1(math.log1p(interval.high) + allowance),
        timer_allowance=allowance,
    )


def compute_case_results(
    series: Series, gains: Vector, trials: PairedTrials, error_rate: float
) -> tuple[CaseResult, ...]:
    """Return each case's gain and bounds, from `gains`, which has a column for each case."""
    widening = np.array([[-1], [0], [1]]) * trials.timer_allowances
    low, gain, high = np.expm1(compute_bounds(gains, error_rate) + widening).tolist()
    own, baseline = trials.candidate, trials.reference
    changes = [baseline.median, own.median / baseline.median - 1, own.p95 / baseline.p95 - 1]
    names = [case.name for case in series.cases]
    return tuple(map(CaseResult, names, gain, low, high, *np.stack(changes).tolist(), strict=True))


class Comparison:
    """A finalist against its references. Intervals change only at the plan's interim analyses."""

    def __init__(self, plan: Plan, rules: Rules, cases: Sequence[Case]) -> None:
        self.plan, self.rules, self.arm = plan, rules, plan.arm
        self.series = Series(cases)
        self.margins = dict(plan.margins)
        self.analysis: InterimAnalysis | None = None  # the latest one reached
        self.intervals: dict[str, Interval] = {}

    def add_round(self, round_: Round) -> None:
        """Append a confirmation round. A published ACF that fails in it is dropped as reference."""
        for process in round_.processes:
            if process.failure and process.arm != BASELINE:
                self.margins.pop(process.arm, None)
        if round_.is_invalid:
            return
        self.series.add_round(round_)
        for cached_name in ("summary", "trials", "cases"):
            self.__dict__.pop(cached_name, None)
        for analysis in self.plan.analyses:
            if analysis.pair_count == self.pair_count and analysis != self.analysis:
                self.analysis = analysis
                self.intervals = {
                    reference: self._compute_interval(reference, analysis.error_rate)
                    for reference in self.margins
                }
                break

    def _compute_interval(self, reference: str, error_rate: float) -> Interval:
        """Return the interval, widened by the timer's resolution if it is above its margin."""
        interval = compute_rank_interval(self.series.compute_gains(self.arm, reference), error_rate)
        if not is_above(interval, self.margins[reference]):
            return interval
        trials = PairedTrials(self.series, self.rules.acceptance_limits, self.arm, reference)
        return widen_interval(interval, trials.timer_allowance)

    @property
    def pair_count(self) -> int:
        """The number of valid rounds that timed the finalist."""
        return len(self.series.observations[self.arm])

    @property
    def published_arm(self) -> str | None:
        """The published ACF, while it is a reference."""
        return next((reference for reference in self.margins if reference != BASELINE), None)

    def has_confirmed_gain(self, reference: str | None) -> bool:
        """Return whether the latest analysis confirmed the margin over `reference`, if any."""
        return reference is None or is_above(self.intervals.get(reference), self.margins[reference])

    @cached_property
    def summary(self) -> Summary:
        """Welch's test and Cohen's d on all pairs."""
        return self.series.summarize_arm(self.arm)

    @cached_property
    def trials(self) -> PairedTrials:
        """The individual trials of all pairs."""
        return PairedTrials(self.series, self.rules.acceptance_limits, self.arm)

    @cached_property
    def cases(self) -> tuple[CaseResult, ...]:
        """Each case's gain and bounds at the latest analysis, or on all pairs before the first."""
        analysis = self.analysis or InterimAnalysis(
            self.pair_count, 0.0, self.rules.acceptance_limits.case_error_rate
        )
        gains = self.series.compute_case_gains(self.arm)[: analysis.pair_count]
        return compute_case_results(self.series, gains, self.trials, analysis.case_error_rate)


@dataclass(frozen=True)
class Criterion:
    """One acceptance criterion, and the reason code of a finalist that does not meet it."""

    description: str
    is_met: Callable[[Comparison], bool]
    reason: Reason


ACCEPTANCE_CRITERIA = (
    GAIN := Criterion(
        "its interval lies above `threshold`",
        lambda comparison: comparison.has_confirmed_gain(BASELINE),
        Reason.INCONCLUSIVE,
    ),
    GAIN_OVER_PUBLISHED := Criterion(
        "its interval against the published ACF lies above `tie`",
        lambda comparison: comparison.has_confirmed_gain(comparison.published_arm),
        Reason.SHIPPED_IS_AS_GOOD,
    ),
    MEAN := Criterion(
        "its mean is better",
        lambda comparison: comparison.summary.cohens_d > 0,
        Reason.LUCKY_MIN,
    ),
    Criterion(
        "Welch's p and Cohen's d are within their limits",
        lambda comparison: (
            comparison.summary.p_value < comparison.rules.acceptance_limits.max_p_value
            and comparison.summary.cohens_d > comparison.rules.acceptance_limits.min_cohens_d
        ),
        Reason.NOT_SIGNIFICANT,
    ),
    Criterion(
        "each arm has `trials` trials",
        lambda comparison: comparison.summary.trial_count >= comparison.rules.trials,
        Reason.INCONCLUSIVE,
    ),
    SPREAD := Criterion(
        "the spread of its trials is within its limit, or their slow tail is better",
        lambda comparison: not comparison.trials.has_higher_variance(),
        Reason.HIGHER_VARIANCE,
    ),
    CASES := Criterion(
        "every case's bound rules out a slowdown beyond `max-regression`",
        lambda comparison: all(
            case.low >= comparison.rules.min_case_gain for case in comparison.cases
        ),
        Reason.INCONCLUSIVE,
    ),
)


def find_unmet_criterion(
    comparison: Comparison, criteria: Sequence[Criterion] = ACCEPTANCE_CRITERIA
) -> Criterion | None:
    """Return the first of `criteria` that the finalist does not meet, or None if it meets all."""
    return next((criterion for criterion in criteria if not criterion.is_met(comparison)), None)

"""Confirmation: a sequential test of one finalist on new benchmark processes."""

import math
from functools import cache, cached_property

import numpy as np

from validator.decision import rule
from validator.decision.diagnosis import Findings
from validator.decision.rule import Comparison, Criterion, find_unmet_criterion
from validator.decision.stats.ranks import compute_attained_rate, compute_bounds, split_error_rate
from validator.decision.stats.series import Series
from validator.decision.strategy import forecast, tuning
from validator.decision.strategy.rejection import (
    estimate_gain_over_published,
    reject_finalist,
    reject_screened,
)
from validator.decision.strategy.session import Session
from validator.decision.strategy.soak import soak_arm
from validator.model.arms import BASELINE
from validator.model.rules import InterimAnalysis, Plan
from validator.model.verdict import Outcome

# These read every trial, so they are evaluated once per interim analysis.
EXPENSIVE_CRITERIA = (rule.SPREAD, rule.CASES)
CHEAP_CRITERIA = tuple(
    criterion for criterion in rule.ACCEPTANCE_CRITERIA if criterion not in EXPENSIVE_CRITERIA
)


@cache
def plan_analyses(
    min_pair_count: int, max_pair_count: int, error_rate: float, case_error_rate: float
) -> tuple[InterimAnalysis, ...]:
    """Return interim analyses whose rates sum to at most `error_rate` and `case_error_rate`."""
    sizes = [min_pair_count]
    # The exponent makes the last step at least half a step.
    while sizes[-1] * tuning.ANALYSIS_GROWTH**1.5 < max_pair_count:
        sizes.append(round(sizes[-1] * tuning.ANALYSIS_GROWTH))
    sizes = sorted({*sizes, max_pair_count})
    weights = {size: tuning.ANALYSIS_DECAY**index for index, size in enumerate(sizes)}
    rates = split_error_rate(error_rate, weights)
    case_rates = split_error_rate(case_error_rate, weights)
    return tuple(
        InterimAnalysis(size, rates[size], case_rates[size]) for size in sizes if rates[size]
    )


def confirm_finalist(
    session: Session, arm: str, error_rate: float, deadline: float, may_switch: bool = False
) -> Outcome | None:
    """Rebuild, test and soak `arm`. This spends `error_rate`, unless the rebuild fails.

    Return None if `may_switch` is set and another candidate looks better; `arm` stays active.
    """
    session.rebuild_arms([arm, *session.get_margins(arm)])
    _run_warmup(session, arm)
    if arm in session.outcomes:
        return session.outcomes[arm]

    test = SequentialTest(session, arm, error_rate)
    outcome = _measure_pairs(session, test, deadline, may_switch)
    if outcome is None:
        for round_ in session.rounds[test.comparison.plan.first_round :]:
            if not round_.is_invalid:
                session.ranking_series.add_round(round_)
        return None
    # A re-check also vouches for the correctness of an ACF that has lost its gain.
    rules = session.rules
    if outcome.reason is None or (
        rules.recheck and outcome.reason in rules.acceptance_limits.harmless_reasons
    ):
        test.add_soak(soak_arm(session, arm))
        if outcome.reason is None:
            outcome = _measure_pairs(session, test, deadline, may_switch=False)
    return session.failures.get(arm) or outcome


def _measure_pairs(
    session: Session, test: SequentialTest, deadline: float, may_switch: bool
) -> Outcome | None:
    comparison, arm = test.comparison, test.comparison.arm
    while not (outcome := session.failures.get(arm) or test.decide_outcome()):
        if may_switch and test.should_switch_finalist():
            return None
        arms, end_time = [arm, *session.get_margins(arm)], deadline
        if not test.is_soaked and comparison.pair_count >= session.min_pair_count:
            end_time -= session.estimate_soak_seconds()
        if session.estimate_end_time(len(arms)) > end_time:
            session.budget_spent = True
            return test.make_rejection()
        remaining_count = len(arms) * test.count_pairs_to_next_analysis()
        first_index = len(session.rounds)
        session.measure_round("confirm", arms, remaining_count, comparison.plan)
        for round_ in session.rounds[first_index:]:
            comparison.add_round(round_)
    return outcome


def _run_warmup(session: Session, arm: str) -> None:
    """Discard `warmup` whole processes if each reports one score and so has no warm-up trials."""
    while session.trials_per_process == 1 and arm not in session.outcomes:
        process_count = sum(len(round_.processes) for round_ in session.rounds)
        if process_count >= session.rules.warmup:
            return
        remaining_count = session.rules.warmup - process_count + 2 * session.min_pair_count
        session.measure_round("warmup", [arm, BASELINE], remaining_count)


class SequentialTest:
    """The stopping rule for one finalist's confirmation rounds."""

    def __init__(self, session: Session, arm: str, error_rate: float) -> None:
        self._session, self._arm, self._rules = session, arm, session.rules
        self._pair_limit = session.compute_pair_limit(arm)
        case_rate = self._rules.acceptance_limits.case_error_rate
        analyses = plan_analyses(session.min_pair_count, self._pair_limit, error_rate, case_rate)
        margins = session.get_margins(arm)
        plan = Plan(arm, session.arms[arm].sha256, len(session.rounds), margins, analyses)
        self.comparison = Comparison(plan, self._rules, session.cases)
        self._pooled = session.estimate_pooled_spread()
        self._evaluated_analysis: InterimAnalysis | None = None  # of the last expensive criteria
        self.is_soaked = False
        self._phases = [session.screening_series, self.comparison.series]

    def add_soak(self, series: Series) -> None:
        """Include the soak's `series` in the search for slow processes, and decide again."""
        self._phases.append(series)
        self.is_soaked = True
        self._evaluated_analysis = None

    def count_pairs_to_next_analysis(self) -> int:
        """Return the number of pairs until the next interim analysis, or 1 after the last."""
        pair_count = self.comparison.pair_count
        sizes = (analysis.pair_count for analysis in self.comparison.plan.analyses)
        return next((size - pair_count for size in sizes if size > pair_count), 1)

    def decide_outcome(self) -> Outcome | None:
        """Return the outcome, or None to continue.

        The acceptance limits spend no error rate, so they are also evaluated between analyses.
        """
        comparison, analysis = self.comparison, self.comparison.analysis
        pair_count, unmet = comparison.pair_count, None
        if analysis and analysis.pair_count == pair_count and self._has_case_regression():
            return self.make_rejection(case_regressed=True)
        if not analysis or analysis != self._evaluated_analysis:
            unmet = find_unmet_criterion(comparison, CHEAP_CRITERIA)
            if not unmet and pair_count >= min(self._count_pairs_for_outliers(), self._pair_limit):
                self._evaluated_analysis = analysis
                unmet = find_unmet_criterion(comparison, EXPENSIVE_CRITERIA)
                if not unmet:
                    return self._make_acceptance()
        if pair_count >= self._pair_limit or (unmet and self._is_unreachable(unmet)):
            return self.make_rejection()
        return None

    def make_rejection(self, case_regressed: bool = False) -> Outcome:
        """Return the outcome of ending the test without a pass."""
        if self.comparison.pair_count < 2:
            return reject_screened(self._session, self._arm, Findings())
        arm = self._session.arms[self._arm]
        return reject_finalist(arm, self.comparison, self._pooled, case_regressed)

    def should_switch_finalist(self) -> bool:
        """Return whether confirmation would take many pairs while another candidate is better."""
        comparison = self.comparison
        if comparison.pair_count < tuning.SWITCH_MIN_PAIRS:
            return False
        if comparison.has_confirmed_gain(BASELINE):
            return False
        gain = forecast.estimate_gain(comparison.series.compute_gains(self._arm), self._pooled)
        margin = math.log1p(self._rules.threshold)
        required_pairs = forecast.estimate_required_pairs(gain, margin)
        if gain.log_gain > margin and required_pairs < tuning.SWITCH_REQUIRED_PAIRS:
            return False
        return self._runner_up_gain > max(gain.log_gain, margin) + math.log1p(self._rules.tie)

    @cached_property
    def _runner_up_gain(self) -> float:
        """The log gain of the best other new candidate, as estimated by screening."""
        series = self._session.ranking_series
        others = (arm for arm in self._session.get_surviving_candidates() if arm != self._arm)
        estimates = (
            forecast.estimate_gain(series.compute_gains(arm), self._pooled) for arm in others
        )
        return max((estimate.log_gain for estimate in estimates), default=-math.inf)

    def _make_acceptance(self) -> Outcome:
        comparison = self.comparison
        interval, summary = comparison.intervals[BASELINE], comparison.summary
        over_published = estimate_gain_over_published(comparison)
        return Outcome(
            self._arm, None, "confirm", interval, summary, over_published, comparison.cases
        )

    def _is_unreachable(self, criterion: Criterion) -> bool:
        """Return whether more pairs are unlikely to meet `criterion`."""
        comparison = self.comparison
        if criterion in (rule.GAIN, rule.GAIN_OVER_PUBLISHED):
            return comparison.pair_count >= tuning.FUTILITY_MIN_PAIRS and any(
                not comparison.has_confirmed_gain(reference) and self._is_futile(reference)
                for reference in comparison.margins
            )
        if criterion is rule.MEAN:
            is_significant = comparison.summary.p_value < self._rules.acceptance_limits.max_p_value
            return is_significant or comparison.pair_count >= tuning.MEAN_TEST_PAIR_LIMIT
        return criterion is rule.SPREAD and self._is_consistently_wider()

    def _is_futile(self, reference: str) -> bool:
        comparison = self.comparison
        gain = forecast.estimate_gain(
            comparison.series.compute_gains(self._arm, reference), self._pooled
        )
        if self._rules.recheck:
            # A re-check must continue long enough to detect a slowdown.
            may_be_slower = (
                gain.log_gain < -2 * tuning.MIN_SLOWDOWN
                and comparison.pair_count < tuning.MEAN_TEST_PAIR_LIMIT
                and not forecast.is_slower(gain, self._rules)
            )
            if not comparison.analysis or may_be_slower:
                return False
        margin = math.log1p(comparison.margins[reference])
        if interval := comparison.intervals.get(reference):
            margin += interval.timer_allowance
        return forecast.should_stop(gain, margin, self._pair_limit)

    def _has_case_regression(self) -> bool:
        """Return whether the arm gains overall, but a case significantly exceeds its limit."""
        comparison, case_count = self.comparison, len(self._session.cases)
        error_rate, floor = tuning.ERROR_RATE / case_count, math.log1p(self._rules.min_case_gain)
        if case_count == 1 or comparison.intervals[BASELINE].gain <= 0:
            return False
        if not compute_attained_rate(comparison.pair_count, error_rate):
            return False
        gains = comparison.series.compute_case_gains(self._arm)
        slower = gains[:, np.median(gains, axis=0) < floor]
        return bool(slower.size and (compute_bounds(slower, error_rate)[2] < floor).any())

    def _is_consistently_wider(self) -> bool:
        """Return whether a sign test finds the finalist's trials more spread within pairs."""
        pairs = self.comparison.series.get_pairs(self._arm)
        wider_count = sum(own.spread > baseline.spread for own, baseline in pairs)
        return wider_count - len(pairs) / 2 > tuning.SPREAD_SIGN_TEST_Z * math.sqrt(len(pairs)) / 2

    def _count_pairs_for_outliers(self) -> int:
        """Return the pairs required after slow processes that the baseline does not have.

        That many bound their frequency below the one at which they would cancel the gain.
        """
        baseline, own = (
            [slowdown for series in self._phases for slowdown in series.compute_slowdowns(arm)]
            for arm in (BASELINE, self._arm)
        )
        limit = min(tuning.OUTLIER_RATIO * max(baseline), tuning.OUTLIER_SLOWDOWN)
        total = sum(slowdown for slowdown in own if slowdown > limit)
        return math.ceil(tuning.RULE_OF_THREE * total / self.comparison.intervals[BASELINE].gain)

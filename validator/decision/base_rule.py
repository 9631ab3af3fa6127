"""What the rounds of a base comparison show. The strategy and the verifier share this rule."""

from dataclasses import replace

from validator.decision.rule import EPSILON, compute_case_results, widen_interval
from validator.decision.stats.ranks import compute_rank_interval
from validator.decision.stats.series import Series
from validator.decision.stats.trials import PairedTrials
from validator.model.base_comparison import BASE, HEAD, BaseComparison, ComparisonResult
from validator.model.rules import Rules, convert_slowdown
from validator.model.verdict import Interval


def evaluate_comparison(comparison: BaseComparison, rules: Rules) -> BaseComparison:
    """Return `comparison` with the result at the last interim analysis that its rounds reach."""
    comparison = replace(
        comparison,
        result="inconclusive",
        is_regression=False,
        interval=None,
        case_results=(),
        failure=None,
    )
    processes = [process for round_ in comparison.rounds for process in round_.processes]
    failures = {process.arm: process.failure for process in processes if process.failure}
    if HEAD in failures:
        return replace(comparison, result="head-failed", failure=failures[HEAD])
    if BASE in failures:
        return replace(comparison, result="base-failed", failure=failures[BASE])
    rounds = [round_ for round_ in comparison.rounds if not round_.is_invalid]
    reached = [analysis for analysis in comparison.analyses if analysis.pair_count <= len(rounds)]
    if not reached:
        return comparison

    analysis, series = reached[-1], Series(comparison.cases)
    for round_ in rounds[: analysis.pair_count]:
        series.add_round(round_)
    trials = PairedTrials(series, rules.acceptance_limits, HEAD, BASE)
    interval = compute_rank_interval(series.compute_gains(HEAD, BASE), analysis.error_rate)
    interval = widen_interval(interval, trials.timer_allowance)
    limit = compute_regression_gain(comparison, rules)
    return replace(
        comparison,
        result=_classify_interval(interval, rules),
        is_regression=limit is not None and interval.high < limit,
        interval=interval,
        case_results=compute_case_results(
            series, series.compute_case_gains(HEAD, BASE), trials, analysis.case_error_rate
        ),
    )


def compute_regression_gain(comparison: BaseComparison, rules: Rules) -> float | None:
    """Return the gain below which the head fails, or None without `fail-on-regression`."""
    limit = comparison.regression_limit
    return None if limit is None else convert_slowdown(max(limit, rules.tie))


def _classify_interval(interval: Interval, rules: Rules) -> ComparisonResult:
    if interval.high < convert_slowdown(rules.tie):
        return "slower"
    if interval.low > rules.tie + EPSILON:
        return "faster"
    is_narrow = interval.low >= rules.min_case_gain and interval.high <= rules.max_regression
    return "unchanged" if is_narrow else "inconclusive"

"""The sequential test of a change's head against its base."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from validator.decision.base_rule import compute_regression_gain, evaluate_comparison
from validator.decision.stats.order import shuffle_arms
from validator.decision.strategy import tuning
from validator.decision.strategy.confirm import plan_analyses
from validator.errors import GpuInterferenceError
from validator.model.base_comparison import BASE, HEAD, BaseComparison
from validator.model.rules import InterimAnalysis, Rules
from validator.model.samples import Round, RoundRequest


def plan_comparison(target_count: int) -> tuple[InterimAnalysis, ...]:
    """Return the analyses of one of `target_count` targets. Each spends its rate twice."""
    error_rate = tuning.ERROR_RATE / (2 * target_count)
    # The smallest rate that a signed-rank test attains with n pairs is 2 ** -n.
    min_pair_count = math.ceil(-math.log2(error_rate * tuning.BASE_FIRST_ANALYSIS_SHARE))
    return plan_analyses(min_pair_count, tuning.BASE_MAX_PAIRS, error_rate, error_rate)


def run_comparison(
    comparison: BaseComparison,
    rules: Rules,
    measure: Callable[[RoundRequest], Round],
    start_seconds: float = 0.0,
) -> BaseComparison:
    """Return `comparison` with its rounds and result. `start_seconds` of the budget are spent."""
    comparison = replace(comparison, analyses=plan_comparison(comparison.target_count))
    rounds: list[Round] = []
    pair_count = 0
    for analysis in comparison.analyses:
        while pair_count < analysis.pair_count and _can_continue(rounds, rules, start_seconds):
            order = shuffle_arms((BASE, HEAD), rules.seed, len(rounds))
            remaining_count = 2 * (analysis.pair_count - pair_count)
            rounds.append(measure(RoundRequest("confirm", order, remaining_count)))
            pair_count += not rounds[-1].is_invalid
        comparison = evaluate_comparison(replace(comparison, rounds=tuple(rounds)), rules)
        if pair_count < analysis.pair_count:
            return replace(comparison, budget_spent=not comparison.failure)
        if comparison.failure or _is_decided(comparison, rules, pair_count):
            break
    return comparison


def _can_continue(rounds: Sequence[Round], rules: Rules, start_seconds: float) -> bool:
    """Return whether no process failed and another round fits. Raise on lasting interference."""
    if not rounds:
        return start_seconds < rules.budget
    if any(process.failure for process in rounds[-1].processes):
        return False
    recent = rounds[-tuning.MAX_INVALID_ROUNDS :]
    if sum(round_.is_invalid for round_ in recent) == tuning.MAX_INVALID_ROUNDS:
        raise GpuInterferenceError(rounds[-1].interference)
    elapsed = rounds[-1].end_seconds
    return elapsed + (elapsed - start_seconds) / len(rounds) <= rules.budget


def _is_decided(comparison: BaseComparison, rules: Rules, pair_count: int) -> bool:
    interval, limit = comparison.interval, compute_regression_gain(comparison, rules)
    assert interval
    if limit is not None and interval.low < limit <= interval.high:
        return False
    return comparison.result != "inconclusive" or pair_count >= tuning.BASE_STABLE_PAIRS

"""Decisions for a search: which leaders to measure again, the final ranking, and when to stop.

A gain here is a log speedup over the baseline from one benchmark process, so higher is better.
Leave out failed candidates, and give each distinct machine code once.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import batched
from statistics import NormalDist, fmean, median, quantiles

from validator.decision.stats.order import shuffle_arms
from validator.decision.strategy import tuning
from validator.model.arms import BASELINE


def plan_remeasurement(
    gains: Mapping[str, float], process_limit: int, seed: int
) -> list[tuple[str, ...]]:
    """Return rounds that measure each leader in `gains` once, in at most `process_limit` processes.

    Each round has the baseline and some leaders, in execution order.
    """
    round_size = tuning.REMEASURED_PER_ROUND
    count = process_limit - math.ceil(process_limit / (round_size + 1))
    leaders = sorted(gains, key=lambda arm: -gains[arm])[: max(count, 0)]
    # The shuffle keeps drift between rounds independent of the first ranking.
    batches = batched(shuffle_arms(leaders, seed, 0), round_size, strict=False)
    return [shuffle_arms([BASELINE, *arms], seed, index) for index, arms in enumerate(batches, 1)]


def estimate_final_gains(
    gains: Mapping[str, float], rounds: Sequence[Mapping[str, float]]
) -> dict[str, float]:
    """Return each candidate's estimated gain, best first, from `gains` and the repeated `rounds`.

    A round maps each arm that succeeded to its log time, or minus its log rate. Estimates are
    shrunk toward the median candidate by as much as the leaders' gains failed to repeat.
    """
    repeats = _compute_repeated_gains(rounds)
    estimates = dict(gains)
    if repeats:
        prior = median(gains.values())
        claimed = fmean(gains[arm] for arm in repeats) - prior
        reproduced = median(repeats.values()) - prior
        reliability = min(max(reproduced / claimed, tuning.MIN_RELIABILITY), 1) if claimed else 1
        prior_weight = 1 / reliability - 1  # in processes
        for arm, gain in gains.items():
            values = [gain, repeats[arm]] if arm in repeats else [gain]
            total = sum(values) + prior_weight * prior
            estimates[arm] = total / (len(values) + prior_weight)
    return dict(sorted(estimates.items(), key=lambda item: -item[1]))


def _compute_repeated_gains(rounds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return each leader's gain over its round's median, plus the median's gain over the baseline.

    The medians cancel drift without adding one baseline process's noise to a whole round.
    """
    gains: dict[str, float] = {}
    offsets = []
    for costs in rounds:
        leaders = {arm: cost for arm, cost in costs.items() if arm != BASELINE}
        if leaders and BASELINE in costs:
            reference = median(costs.values())
            gains |= {arm: reference - cost for arm, cost in leaders.items()}
            offsets.append(costs[BASELINE] - reference)
    offset = median(offsets) if offsets else 0.0
    return {arm: gain + offset for arm, gain in gains.items()}


def should_stop_search(
    generations: Sequence[Sequence[float]], remaining_count: int, threshold: float
) -> bool:
    """Return whether `remaining_count` more candidates are unlikely to improve the result.

    `generations` has the gains of each generation so far. The search continues while its
    population improves, or while more draws from it may raise the best gain above `threshold`.
    """
    window = tuning.SEARCH_WINDOW
    recent = [gain for generation in generations[-window:] for gain in generation]
    earlier = [gain for generation in generations[-2 * window : -window] for gain in generation]
    if len(generations) < 2 * window or min(len(recent), len(earlier)) < tuning.SEARCH_MIN_GAINS:
        return False
    # The upper tail alone gives the deviation, since many candidates are far slower.
    deciles, earlier_deciles = quantiles(recent, n=10), quantiles(earlier, n=10)
    for index in (4, 8):
        if deciles[index] - earlier_deciles[index] > tuning.SEARCH_MIN_IMPROVEMENT:
            return False
    deviation = (deciles[8] - deciles[4]) / NormalDist().inv_cdf(0.9)

    def estimate_best(count: int) -> float:
        """Return the expected maximum of `count` draws, by Blom's approximation."""
        return deciles[4] + deviation * NormalDist().inv_cdf((count - 0.375) / (count + 0.25))

    count = sum(map(len, generations))
    final_best = estimate_best(count + remaining_count)
    improvement = final_best - estimate_best(count)
    return final_best < math.log1p(threshold) or improvement < tuning.SEARCH_MIN_IMPROVEMENT

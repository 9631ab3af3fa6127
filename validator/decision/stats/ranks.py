"""Exact signed-rank intervals.

The order within a round is random, so each paired difference is symmetric about the true gain
under any machine noise. That is the only assumption of Wilcoxon's signed-rank distribution.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

from validator.model.verdict import Interval

type Vector = NDArray[np.float64]

MAX_EXACT_PAIRS = 200  # above this the normal approximation, which is conservative, is used
CHUNK_SIZE = 2_000_000  # Walsh averages in memory at once


@cache
def _compute_cdf(pair_count: int) -> Vector:
    mass = np.zeros(pair_count * (pair_count + 1) // 2 + 1)
    mass[0] = 1.0
    for rank in range(1, pair_count + 1):
        mass[rank:] = mass[rank:] + mass[:-rank]
        mass /= 2
    return np.cumsum(mass)


def compute_critical_rank(pair_count: int, error_rate: float) -> int:
    """Return the count of Walsh averages beyond a one-sided bound at `error_rate`.

    Return -1 if `pair_count` is too small for any such bound.
    """
    if pair_count > MAX_EXACT_PAIRS:
        deviation = math.sqrt(pair_count * (pair_count + 1) * (2 * pair_count + 1) / 24)
        rank = pair_count * (pair_count + 1) / 4 + special.ndtri(error_rate) * deviation - 0.5
        return math.floor(max(rank, -1))
    return int(np.searchsorted(_compute_cdf(pair_count), error_rate, side="right")) - 1


def compute_attained_rate(pair_count: int, error_rate: float) -> float:
    """Return the error rate of the tightest bound within `error_rate`, or 0 if there is none."""
    rank = compute_critical_rank(pair_count, error_rate)
    if rank < 0:
        return 0.0
    return error_rate if pair_count > MAX_EXACT_PAIRS else float(_compute_cdf(pair_count)[rank])


def split_error_rate(error_rate: float, weights: dict[int, float]) -> dict[int, float]:
    """Return the share of `error_rate` for each interim analysis in `weights`, by pair count.

    The distribution is discrete, so the rate that an analysis cannot use goes to the next one.
    """
    rates, unspent = {}, 0.0
    for pair_count, weight in weights.items():
        unspent += error_rate * weight / sum(weights.values())
        rates[pair_count] = compute_attained_rate(pair_count, unspent)
        unspent -= rates[pair_count]
    return rates


def compute_bounds(differences: Vector, error_rate: float) -> Vector:
    """Return the rows low, Hodges-Lehmann estimate and high for each column of `differences`."""
    pair_count = len(differences)
    first, second = np.triu_indices(pair_count)
    last, rank = len(first) - 1, max(compute_critical_rank(pair_count, error_rate), 0)
    columns = np.ascontiguousarray(differences.reshape(pair_count, -1).T)
    chunk_count = min(len(columns), 1 + len(columns) * last // CHUNK_SIZE)
    bounds = []
    for chunk in np.array_split(columns, chunk_count):
        sums = chunk.take(first, axis=1) + chunk.take(second, axis=1)
        sums.sort(axis=1)
        median = (sums[:, last // 2] + sums[:, (last + 1) // 2]) / 2
        bounds.append(np.stack([sums[:, rank], median, sums[:, last - rank]]) / 2)
    return np.hstack(bounds)


def compute_rank_interval(log_gains: Sequence[float], error_rate: float) -> Interval:
    """Return the gain, with bounds that each have a one-sided error of at most `error_rate`."""
    low, gain, high = map(math.expm1, compute_bounds(np.array(log_gains), error_rate)[:, 0])
    pair_count = len(log_gains)
    return Interval(gain, low, high, pair_count, compute_attained_rate(pair_count, error_rate))

"""Robust, approximate estimates of a log gain. They steer measurement and never confirm a gain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from validator.model.verdict import Interval


class PooledSpread(NamedTuple):
    """The standard deviation of a paired difference, pooled over all arms."""

    spread: float = 0.0
    degrees_of_freedom: float = 0.0


@dataclass(frozen=True)
class Estimate:
    """The location of some paired differences, and its uncertainty."""

    log_gain: float
    spread: float  # the standard deviation of one paired difference
    pair_count: int
    degrees_of_freedom: float

    def compute_half_width(self, z: float) -> float:
        """Return `z` standard errors, widened to approximate the quantile of Student's t."""
        widening = 1 + (z * z + 1) / (4 * self.degrees_of_freedom)
        return z * widening * self.spread / math.sqrt(self.pair_count)

    def subtract(self, other: Estimate) -> Estimate:
        """Return the estimate of this gain minus `other`, which is from independent rounds."""
        pair_count = min(self.pair_count, other.pair_count)
        variance = self.spread**2 / self.pair_count + other.spread**2 / other.pair_count
        degrees = min(self.degrees_of_freedom, other.degrees_of_freedom)
        spread = math.sqrt(variance * pair_count)
        return Estimate(self.log_gain - other.log_gain, spread, pair_count, degrees)

    def compute_interval(self, z: float) -> Interval:
        """Return the gain with bounds at `z` standard errors."""
        half_width = self.compute_half_width(z)
        gain, low, high = (math.expm1(self.log_gain + sign * half_width) for sign in (0, -1, 1))
        return Interval(gain, low, high, self.pair_count)


def compute_trimmed_mean(
    differences: Sequence[float], trim: float, pooled: PooledSpread, max_pooled_weight: float
) -> Estimate:
    """Return Yuen's estimate, with the fraction `trim` of `differences` cut from each end.

    The variance is shrunk toward `pooled`, which weighs at most `max_pooled_weight` pairs.
    """
    pair_count = len(differences)
    cut_count = min(round(trim * pair_count), (pair_count - 1) // 2)
    kept = sorted(differences)[cut_count : pair_count - cut_count]
    winsorized = kept + [kept[0], kept[-1]] * cut_count
    mean = sum(winsorized) / pair_count
    squares = sum((value - mean) ** 2 for value in winsorized)
    spread = math.sqrt(squares * pair_count / (len(kept) * max(len(kept) - 1, 1)))
    weight, pooled_weight = len(kept) - 1, min(pooled.degrees_of_freedom, max_pooled_weight)
    if pooled_weight:
        squares = weight * spread**2 + pooled_weight * pooled.spread**2
        spread = math.sqrt(squares / (weight + pooled_weight))
    degrees = max(weight, pooled.degrees_of_freedom, 1)
    return Estimate(sum(kept) / len(kept), spread, pair_count, degrees)

"""Predictions from the pairs so far: the gain, futility, and the pairs needed to confirm it.

A `margin` here is a log gain.
"""

import math
from collections.abc import Sequence

from validator.decision.rule import EPSILON
from validator.decision.stats.estimate import Estimate, PooledSpread, compute_trimmed_mean
from validator.decision.strategy import tuning
from validator.model.rules import Rules

UNPOOLED = PooledSpread()


def estimate_gain(log_gains: Sequence[float], pooled: PooledSpread = UNPOOLED) -> Estimate:
    """Return the trimmed mean of `log_gains`, with its variance shrunk toward `pooled`."""
    return compute_trimmed_mean(log_gains, tuning.TRIM, pooled, tuning.MAX_POOLED_WEIGHT)


def compute_min_pair_count(rules: Rules, trials_per_process: int) -> int:
    """Return the pair count of the first interim analysis, the fewest that can confirm a gain."""
    return max(tuning.MIN_PAIRS, math.ceil(rules.trials / trials_per_process))


def compute_max_pair_count(min_pair_count: int) -> int:
    """Return a finalist's pair limit, given the pair count of its first interim analysis."""
    return max(tuning.MAX_PAIRS, 2 * min_pair_count)


def is_futile(gain: Estimate, margin: float, pair_limit: int = tuning.MAX_PAIRS) -> bool:
    """Return whether `gain` is too small for `pair_limit` pairs to confirm it above `margin`."""
    return _is_rejected_by_sprt(gain, margin) or _is_too_near_margin(gain, margin, pair_limit)


def should_stop(gain: Estimate, margin: float, pair_limit: int = tuning.MAX_PAIRS) -> bool:
    """Return whether `gain` is futile, or too noisy to confirm within `pair_limit` pairs."""
    if is_futile(gain, margin, pair_limit):
        return True
    detectable = tuning.CONFIRMATION_Z * gain.spread / math.sqrt(pair_limit)
    # Only the remaining pairs can still move the estimate.
    remaining_weight = math.sqrt(max(1 - gain.pair_count / pair_limit, 0))
    upper_bound = gain.log_gain + remaining_weight * gain.compute_half_width(
        tuning.NOISY_FUTILITY_Z
    )
    is_noisy = gain.pair_count >= tuning.STABLE_PAIRS and detectable > tuning.MAX_EFFECT
    return is_noisy and upper_bound < margin + detectable


def _is_rejected_by_sprt(gain: Estimate, margin: float) -> bool:
    """Return whether Wald's sequential test prefers a gain below `margin` to one above it."""
    null_gain = margin - tuning.EFFECT
    quiet_effect = min(tuning.EFFECT, tuning.QUIET_EFFECT_SPREADS * gain.spread)
    noisy_effect = min(tuning.MAX_EFFECT, tuning.NOISY_EFFECT_SPREADS * gain.spread)
    alternative_gain = margin + max(quiet_effect, noisy_effect)
    inflation = 1 + tuning.VARIANCE_INFLATION_DEGREES / gain.degrees_of_freedom
    variance = gain.spread**2 * inflation / gain.pair_count
    statistic = ((null_gain + alternative_gain) / 2 - gain.log_gain) * (
        alternative_gain - null_gain
    )
    return statistic > math.log(tuning.FUTILITY_ODDS) * variance


def _is_too_near_margin(gain: Estimate, margin: float, pair_limit: int) -> bool:
    """Return whether even the upper bound of `gain` is too near `margin` for `pair_limit` pairs."""
    detectable = min(tuning.MIN_EFFECT, tuning.CONFIRMATION_Z * gain.spread / math.sqrt(pair_limit))
    upper_bound = gain.log_gain + gain.compute_half_width(tuning.FUTILITY_Z)
    if gain.pair_count >= tuning.STABLE_PAIRS and upper_bound < margin + tuning.EFFECT:
        upper_bound = gain.log_gain + gain.compute_half_width(tuning.SMALL_EFFECT_FUTILITY_Z)
    return upper_bound <= margin + detectable + EPSILON


def is_slower(gain: Estimate, rules: Rules) -> bool:
    """Return whether `gain` is a significant slowdown."""
    z = tuning.RECHECK_SLOWER_Z if rules.recheck else tuning.SLOWER_Z
    return gain.log_gain + gain.compute_half_width(z) < -tuning.MIN_SLOWDOWN


def _compute_detectable_effect(gain: Estimate, pair_count: int) -> float:
    """Return the distance from a margin that `pair_count` pairs detect with 80% power."""
    return (tuning.CONFIRMATION_Z + tuning.POWER_Z) * gain.spread / math.sqrt(pair_count)


def compute_detectable_gain(gain: Estimate, rules: Rules, pair_count: int) -> float:
    """Return the smallest gain that `pair_count` pairs with this noise confirm with 80% power."""
    return math.expm1(math.log1p(rules.threshold) + _compute_detectable_effect(gain, pair_count))


def estimate_required_pairs(gain: Estimate, margin: float) -> int:
    """Return the approximate pair count at which the interval excludes `margin`."""
    distance = max(abs(gain.log_gain - margin), 1e-4)  # keeps the result finite
    return math.ceil((_compute_detectable_effect(gain, 1) / distance) ** 2)

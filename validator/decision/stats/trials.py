"""Statistics that need individual trials: spread, tails and timer resolution."""

from functools import cached_property

import numpy as np

from validator.decision.stats.ranks import Vector
from validator.decision.stats.series import Observation, Series
from validator.model.arms import BASELINE
from validator.model.rules import AcceptanceLimits


class ArmTrials:
    """One arm's trials, sorted within each case, and their percentiles."""

    def __init__(self, observations: tuple[Observation, ...]) -> None:
        processes = [observation.process for observation in observations]
        counts = np.array([process.sample_counts for process in processes])
        process_count, case_count = counts.shape
        case_indices = np.tile(np.arange(case_count, dtype=np.int32), process_count)
        case_indices = np.repeat(case_indices, counts.ravel())
        values = np.concatenate([np.frombuffer(process.samples) for process in processes])
        changes = np.append(False, values[1:] != values[:-1])
        changes[counts.ravel().cumsum()[:-1]] = False
        totals = counts.sum(axis=0)
        change_counts = np.bincount(case_indices[changes], minlength=case_count)
        # The fraction of consecutive trials that differ.
        self.dither = change_counts / np.maximum(totals - process_count, 1)
        grouped = values[np.argsort(case_indices, kind="stable")]
        starts = totals.cumsum() - totals
        self.sorted = np.split(grouped, starts[1:])
        for trials in self.sorted:
            trials.sort()
        # np.percentile's linear interpolation, vectorized over cases of unequal length.
        indices = starts + np.array([[0.05], [0.5], [0.95]]) * (totals - 1)
        below, above = grouped[np.floor(indices).astype(int)], grouped[np.ceil(indices).astype(int)]
        self.p5, self.median, self.p95 = below + (above - below) * (indices % 1)


class PairedTrials:
    """The trials of `arm` and `reference`, from the rounds that have both."""

    def __init__(
        self, series: Series, limits: AcceptanceLimits, arm: str, reference: str = BASELINE
    ) -> None:
        self._series, self._limits = series, limits
        pairs = series.get_pairs(arm, reference)
        self.candidate, self.reference = map(ArmTrials, zip(*pairs, strict=True))

    def _compute_relative_mean(self, per_case: Vector) -> float:
        return float((per_case / self.reference.median)[self._series.is_scored].mean())

    def has_higher_variance(self) -> bool:
        """Return whether the p5 to p95 range exceeds its limit while the slow tail is no better."""
        sides = (self.candidate, self.reference)
        width, reference_width = (self._compute_relative_mean(side.p95 - side.p5) for side in sides)
        tail, reference_tail = (
            np.where(self._series.signs > 0, side.p95, -side.p5) for side in sides
        )
        tail_gain = self._compute_relative_mean(reference_tail - tail)
        return width > self._limits.max_widening * reference_width and tail_gain <= 0

    def is_best_trial_better(self) -> bool:
        """Return whether the candidate would win if each arm were scored by its best trial."""
        signs = self._series.signs
        best_indices = np.where(signs > 0, 0, -1)
        cases = zip(self.candidate.sorted, self.reference.sorted, best_indices, strict=True)
        differences = [reference[index] - candidate[index] for candidate, reference, index in cases]
        return self._compute_relative_mean(signs * differences) > 0

    @cached_property
    def timer_allowances(self) -> Vector:
        """The part of each case's log gain that timer rounding could explain."""
        candidate, reference = self.candidate, self.reference
        # An integer count may be exact, but an integer time is rounded.
        decimals = [0 if case.is_time_based else 2 for case in self._series.cases]
        ticks = list(map(_detect_tick, candidate.sorted, reference.sorted, decimals, strict=True))
        relative = np.log1p(ticks / np.minimum(candidate.median, reference.median))
        undithered = (
            1 - np.minimum(candidate.dither, reference.dither) / self._limits.min_dither_fraction
        )
        allowances: Vector = np.where(
            relative > self._limits.negligible_tick_ratio, relative * undithered.clip(0), 0.0
        )
        return allowances

    @property
    def timer_allowance(self) -> float:
        """The part of the overall log gain that timer rounding could explain."""
        return float(self.timer_allowances[self._series.is_scored].mean())


def _detect_print_precision(first: float, second: float, min_decimals: int) -> float:
    """Return the value of the last decimal: constants such as 0.012 and 0.011 may be rounded."""
    for decimals in range(min_decimals, 10):
        if first != second and (round(first, decimals), round(second, decimals)) == (first, second):
            return 10.0**-decimals
    return 0.0


def _detect_tick(candidate: Vector, reference: Vector, min_decimals: int) -> float:
    """Return the timer's resolution, or 0 if the sorted trials are not visibly quantized.

    They are if values repeat and one arm takes both of the two closest values.
    """
    steps = np.concatenate([np.diff(candidate), np.diff(reference)])
    tolerance = 1e-9 * candidate[0]
    nonzero_steps = steps[steps > tolerance]
    if not len(nonzero_steps):
        return _detect_print_precision(float(candidate[0]), float(reference[0]), min_decimals)
    if len(nonzero_steps) == len(steps):
        return 0.0
    merged_steps = np.diff(np.union1d(candidate, reference))
    tick = float(nonzero_steps.min())
    return tick if tick < 1.5 * merged_steps[merged_steps > tolerance].min(initial=tick) else 0.0

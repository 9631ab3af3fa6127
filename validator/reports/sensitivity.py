"""Diagnose the benchmark: cases that no candidate affects, and values with too few digits."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from validator.model.arms import BASELINE
from validator.model.evidence import Evidence
from validator.model.samples import Case, ProcessResult
from validator.readers.digits import compute_relative_step, format_value

MIN_Z_SCORE = 4  # standard errors; among thousands of cases, noise alone rarely gives one
# A case is unaffected below this fraction of the other cases' median change, so that a case
# just short of MIN_Z_SCORE is not reported.
UNAFFECTED_FRACTION = 1 / 3


type Rounds = list[dict[str, ProcessResult]]  # each with its successful processes, by arm


@dataclass(frozen=True)
class Sensitivity:
    """What limits the gain that the benchmark can show. It affects advice, never a verdict."""

    rounding_error: float
    unaffected_cases: list[str]  # that no candidate changed, if a candidate changed another
    undiluted_gains: dict[str, float]  # over the affected cases, by arm, if above the threshold


def compute_sensitivity(evidence: Evidence) -> Sensitivity:
    """Return the diagnosis of the timed rounds in `evidence`."""
    cases, threshold = evidence.cases, evidence.rules.threshold
    rounds = [
        {result.arm: result for result in round_.processes if not result.failure}
        for round_ in evidence.rounds
        if round_.is_timed and not round_.is_invalid
    ]
    is_selecting = np.array([not case.held_out for case in cases], dtype=bool)
    log_gains = _compute_log_gains(cases, rounds) if is_selecting.sum() > 1 else {}
    is_unaffected = _find_unaffected(list(log_gains.values()), is_selecting, threshold)
    gains = {
        arm: math.expm1(rows[:, is_selecting & ~is_unaffected].mean())
        for arm, rows in log_gains.items()
    }
    return Sensitivity(
        _compute_rounding_error(cases, rounds),
        [cases[index].name for index in np.flatnonzero(is_unaffected)],
        {arm: gain for arm, gain in gains.items() if gain > threshold and is_unaffected.any()},
    )


def _compute_log_gains(cases: Sequence[Case], rounds: Rounds) -> dict[str, NDArray[np.float64]]:
    """Return each arm's log gains: a row for each pair, a column for each case."""
    signs = np.array([-1 if case.higher_is_better else 1 for case in cases])
    rows = defaultdict(list)
    for round_ in rounds:
        logs = {arm: np.log(result.compute_case_means()) for arm, result in round_.items()}
        if (baseline_logs := logs.pop(BASELINE, None)) is not None:
            for arm, arm_logs in logs.items():
                rows[arm].append(signs * (baseline_logs - arm_logs))
    return {arm: np.array(arm_rows) for arm, arm_rows in rows.items() if len(arm_rows) > 1}


def _find_unaffected(
    log_gains: list[NDArray[np.float64]], is_selecting: NDArray[np.bool_], threshold: float
) -> NDArray[np.bool_]:
    """Return for each case whether no arm changed it, although an arm changed another case."""
    if not log_gains:
        return np.zeros_like(is_selecting)
    residuals = np.vstack([rows - rows.mean(axis=0) for rows in log_gains])
    spread = np.sqrt((residuals**2).sum(axis=0) / (len(residuals) - len(log_gains)))
    # With few pairs, a case can have a low variance by chance.
    spread = np.maximum(spread, np.median(spread))
    changes = np.abs([rows.mean(axis=0) for rows in log_gains])
    errors = np.array([spread / math.sqrt(len(rows)) for rows in log_gains])
    is_affected = (changes > np.maximum(MIN_Z_SCORE * errors, threshold)).any(axis=0) & is_selecting
    if not is_affected.any():
        return np.zeros_like(is_selecting)
    largest = changes.max(axis=0)
    is_small = largest < UNAFFECTED_FRACTION * np.median(largest[is_affected])
    return np.asarray(is_small & ~is_affected & is_selecting)


def _compute_rounding_error(cases: Sequence[Case], rounds: Rounds) -> float:
    """Return the mean relative size of the last printed digit, where noise does not dither it."""
    results = [result for round_ in rounds for result in round_.values()]
    baseline = [result for result in results if result.arm == BASELINE]
    if len(baseline) < 2:
        return 0.0
    # The baseline's extremes show whether it varies; all arms' show the digit count.
    extremes = np.vstack([_compute_extremes(baseline), _compute_extremes(results)]).T.tolist()
    steps = [
        compute_relative_step(case.unit, values[0], values[1], map(format_value, values))
        for case, values in zip(cases, extremes, strict=True)
        if not case.held_out
    ]
    return float(np.mean(steps))


def _compute_extremes(results: list[ProcessResult]) -> NDArray[np.float64]:
    """Return a row of each case's minimum sample in `results`, and a row of its maximum."""
    lows, highs = [], []
    for result in results:
        samples, counts = np.frombuffer(result.samples), np.array(result.sample_counts)
        lows.append(np.minimum.reduceat(samples, counts.cumsum() - counts))
        highs.append(np.maximum.reduceat(samples, counts.cumsum() - counts))
    return np.array([np.min(lows, axis=0), np.max(highs, axis=0)])

"""The acceptance criteria applied to two arrays of times, and a self-test."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from validator.decision.rule import Comparison, find_unmet_criterion
from validator.decision.stats.estimate import PooledSpread
from validator.decision.stats.ranks import Vector
from validator.decision.strategy import tuning
from validator.decision.strategy.confirm import plan_analyses
from validator.decision.strategy.rejection import reject_finalist
from validator.model.arms import BASELINE, Arm
from validator.model.rules import Plan, Rules
from validator.model.samples import Case, Floats, ProcessResult, Round
from validator.model.verdict import Outcome

OPTIMIZED = "optimized"


def validate_speedup(
    baseline_ms: Sequence[float], optimized_ms: Sequence[float], threshold: float = 0.01
) -> dict[str, Any]:
    """Test whether `optimized_ms` is faster by more than `threshold`, at an error rate under 1%.

    Each sequence has one time per benchmark process, from interleaved processes, paired by index.
    Raise ValueError if the shapes differ, or if the length or a time is out of range.
    """
    baseline, optimized = np.asarray(baseline_ms, float), np.asarray(optimized_ms, float)
    if baseline.shape != optimized.shape or baseline.ndim != 1:
        raise ValueError(
            "`baseline_ms` and `optimized_ms` must be one-dimensional and of equal length, "
            f"but have the shapes {baseline.shape} and {optimized.shape}."
        )
    pair_count = len(baseline)
    if not tuning.MIN_PAIRS <= pair_count <= tuning.MAX_FIRST_ANALYSIS_PAIRS:
        raise ValueError(
            f"`baseline_ms` and `optimized_ms` must each have {tuning.MIN_PAIRS} to "
            f"{tuning.MAX_FIRST_ANALYSIS_PAIRS} times, but have {pair_count}."
        )
    if not all((np.isfinite(times) & (times > 0)).all() for times in (baseline, optimized)):
        raise ValueError("Each time in `baseline_ms` and `optimized_ms` must be finite and > 0.")

    def make_process(arm: str, time: float) -> ProcessResult:
        return ProcessResult(arm, trial_count=1, sample_counts=(1,), samples=Floats([time]))

    rules = Rules(threshold, trials=pair_count)
    case_error_rate = rules.acceptance_limits.case_error_rate
    analyses = plan_analyses(pair_count, pair_count, tuning.ERROR_RATE, case_error_rate)
    plan = Plan(OPTIMIZED, "", 0, {BASELINE: threshold}, analyses)
    comparison = Comparison(plan, rules, [Case("")])
    for times in zip(baseline, optimized, strict=True):
        processes = map(make_process, (BASELINE, OPTIMIZED), times, strict=True)
        comparison.add_round(Round("confirm", tuple(processes)))
    outcome = Outcome(
        OPTIMIZED, None, "confirm", comparison.intervals[BASELINE], comparison.summary
    )
    if find_unmet_criterion(comparison):
        outcome = reject_finalist(Arm(OPTIMIZED, OPTIMIZED), comparison, PooledSpread())
    assert outcome.summary and outcome.interval
    return {
        "significant": outcome.reason is None,
        "decision": outcome.decision,
        "speedup_mean": outcome.summary.baseline_mean / outcome.summary.mean,
        "speedup_median": float(np.median(baseline) / np.median(optimized)),
        "gain_interval": (outcome.interval.low, outcome.interval.high),
        "p_value": outcome.summary.p_value,
        "cohens_d": outcome.summary.cohens_d,
        BASELINE: _summarize_times(baseline),
        OPTIMIZED: _summarize_times(optimized),
    }


def _summarize_times(times: Vector) -> dict[str, float]:
    p5, p95 = map(float, np.percentile(times, [5, 95]))
    return {"mean": float(times.mean()), "std": float(times.std(ddof=1)), "p5": p5, "p95": p95}


def run_speedup_self_test() -> list[tuple[str, str, bool]]:
    """Return (description, decision, whether it is correct) for three known distributions."""
    rng = np.random.default_rng(42)
    baseline = rng.normal(1, 0.01, 200).tolist()
    scenarios = [
        ("equal samples", 1.0, 0.01, "REJECTED"),
        ("15% less time", 0.85, 0.01, "KEPT"),
        ("3% less time, 4 times the deviation", 0.97, 0.04, "REJECTED:higher-variance"),
    ]
    results = []
    for description, mean, deviation, expected in scenarios:
        optimized = rng.normal(mean, deviation, 200).tolist()
        decision = validate_speedup(baseline, optimized)["decision"]
        results.append((description, decision, decision.startswith(expected)))
    return results

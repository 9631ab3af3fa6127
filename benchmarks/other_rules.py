"""Four other decision rules, implemented from their descriptions. Each returns a winner or None."""

import numpy as np
from scipy import special, stats

from benchmarks.replay import TraceReplay
from validator.decision.stats.ranks import Vector
from validator.model.arms import BASELINE

THRESHOLD = 0.01


def _find_fastest(times: dict[str, float]) -> str | None:
    return min(times, key=times.__getitem__, default=None)


def _is_accepted_by_welch(baseline: Vector, candidate: Vector) -> bool:
    """Return whether p < 0.05, d > 0.2, and the p5 to p95 range is at most 25% wider."""
    variances = np.array([baseline.var(ddof=1), candidate.var(ddof=1)])
    if not variances.any():
        return False
    cohens_d = (baseline.mean() - candidate.mean()) / np.sqrt(variances.mean())
    degrees = (len(baseline) - 1) * variances.sum() ** 2 / (variances**2).sum()
    p_value = 2 * special.stdtr(degrees, -abs(cohens_d) * np.sqrt(len(baseline) / 2))
    baseline_width, candidate_width = np.diff(
        np.percentile([baseline, candidate], [5, 95], axis=1), axis=0
    )[0]
    return bool(
        p_value < 0.05
        and cohens_d > 0.2
        and (candidate_width <= 1.25 * baseline_width or not baseline_width)
    )


def select_with_welch(replay: TraceReplay) -> str | None:
    """Run 100 warm-up processes, 100 of the baseline and 100 of the candidate, for each one."""
    kept = {}
    for arm in replay.candidates:
        _, baseline, candidate = replay.measure_means([BASELINE] * 200 + [arm] * 100).reshape(
            3, 100
        )
        if _is_accepted_by_welch(baseline, candidate):
            kept[arm] = candidate.mean() / baseline.mean()
    return _find_fastest(kept)


def select_with_single_process(replay: TraceReplay) -> str | None:
    """Apply Welch's test to the trials of one process per arm."""
    baseline = replay.run_process(BASELINE)[0]
    samples = {arm: replay.run_process(arm)[0] for arm in replay.candidates}
    return _find_fastest(
        {
            arm: times.mean()
            for arm, times in samples.items()
            if _is_accepted_by_welch(baseline, times)
        }
    )


def _run_round_robin(replay: TraceReplay, round_count: int) -> Vector:
    return replay.measure_means([BASELINE, *replay.candidates] * round_count).reshape(
        round_count, -1
    )


def select_with_benchstat(replay: TraceReplay) -> str | None:
    """Require a rank test at 5% and a median gain above 1%, on 20 interleaved rounds."""
    times = _run_round_robin(replay, 20)
    p_values = stats.mannwhitneyu(times[:, :1], times[:, 1:]).pvalue
    baseline, *medians = np.median(times, axis=0)
    rows = zip(replay.candidates, medians, p_values, strict=True)
    return _find_fastest(
        {
            arm: median
            for arm, median, p_value in rows
            if p_value < 0.05 and baseline / median > 1 + THRESHOLD
        }
    )


def select_with_tachometer(replay: TraceReplay) -> str | None:
    """Run 50 to 250 rounds, ten at a time, until every 95% interval excludes 1%."""
    times = _run_round_robin(replay, 50)
    while True:
        means, count = times.mean(axis=0), len(times)
        errors = times.var(axis=0, ddof=1) / count / means**2
        speedups = means[0] / means[1:]
        half_widths = special.stdtrit(count - 1, 0.975) * speedups * np.sqrt(errors[0] + errors[1:])
        margins = speedups - 1 - THRESHOLD
        if count >= 250 or (abs(margins) > half_widths).all():
            rows = zip(replay.candidates, means[1:], margins > half_widths, strict=True)
            return _find_fastest({arm: mean for arm, mean, is_faster in rows if is_faster})
        times = np.vstack([times, _run_round_robin(replay, 10)])


OTHER_RULES = {
    "welch_validate": select_with_welch,
    "one process": select_with_single_process,
    "benchstat + 1%": select_with_benchstat,
    "tachometer": select_with_tachometer,
}

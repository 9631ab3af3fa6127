"""A modelled search, and the share of its best gain that the gate publishes."""

from dataclasses import replace
from itertools import count

import numpy as np

from benchmarks.replay import ReplayOptions, TraceReplay
from validator.decision.stats.ranks import Vector
from validator.decision.strategy import tuning
from validator.decision.strategy.search import estimate_final_gains, plan_remeasurement
from validator.model.arms import BASELINE, Arm
from validator.settings.fields import INITIAL_ROW_COUNT, MAX_ROW_COUNT

CANDIDATE_COUNT, MEAN_GAIN, GAIN_DEVIATION = 500, -0.005, 0.012
TRIALS_PER_SCORE = 10


def remeasure_leaders(
    trace: Vector, gains: Vector, scores: Vector, start_row: int
) -> tuple[Vector, int]:
    """Return the final scores, and the count of processes taken from `start_row` of `trace` on."""
    speedups = {str(index): 1 + gain for index, gain in enumerate(gains)} | {BASELINE: 1.0}
    first_gains = {str(index): -np.log(score) for index, score in enumerate(scores)}
    plan = plan_remeasurement(first_gains, int(tuning.REMEASURED_SHARE * len(scores)), start_row)
    times = (trace[row % len(trace), :TRIALS_PER_SCORE].mean() for row in count(start_row))
    rounds = [{arm: np.log(next(times) / speedups[arm]) for arm in arms} for arms in plan]
    final_gains = estimate_final_gains(first_gains, rounds)
    return np.exp([-final_gains[arm] for arm in first_gains]), sum(map(len, plan))


def replay_search(
    trace: Vector, top: int | None, replay_count: int, seed: int, remeasure: bool = False
) -> str:
    """Return the published share of the best gain, and the mean and p95 of the process count."""
    published_gains, best_gains, process_counts = [], [], []
    for replay_seed in range(seed, seed + replay_count):
        rng = np.random.default_rng(replay_seed)
        gains = rng.normal(MEAN_GAIN, GAIN_DEVIATION, CANDIDATE_COUNT)
        rows = (rng.integers(len(trace)) + np.arange(CANDIDATE_COUNT)) % len(trace)
        scores = trace[rows, :TRIALS_PER_SCORE].mean(axis=1) / (1 + gains)
        repeat_count = 0
        if remeasure:
            scores, repeat_count = remeasure_leaders(trace, gains, scores, int(rows[-1]) + 1)
        leaders = np.argsort(scores)[: top or MAX_ROW_COUNT]
        arms = [Arm(f"c{index}", "", scores=(scores[index],)) for index in leaders]
        if top is None:
            arms[INITIAL_ROW_COUNT:] = [
                replace(arm, is_deferred=True) for arm in arms[INITIAL_ROW_COUNT:]
            ]
        true_gains = {arm.id: gains[index] for arm, index in zip(arms, leaders, strict=True)}
        replay = TraceReplay(trace, true_gains, ReplayOptions(), replay_seed)
        published_gains.append(true_gains.get(replay.compute_verdict(arms).winner, 0))
        best_gains.append(gains.max())
        process_counts.append(repeat_count + replay.process_count)
    share = sum(published_gains) / sum(best_gains)
    return f"{share:.0%}, {np.mean(process_counts):.0f}, {np.percentile(process_counts, 95):.0f}"

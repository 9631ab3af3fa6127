"""Replay noise traces through the base comparison: `python -m benchmarks.base_comparison`."""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np

from benchmarks import noise
from benchmarks.replay import ReplayOptions, TraceReplay
from validator.decision.stats.ranks import Vector
from validator.decision.strategy.base_comparison import run_comparison
from validator.model.base_comparison import BASE, HEAD, BaseComparison
from validator.model.rules import Rules
from validator.model.samples import Case, Floats, ProcessResult, Round, RoundRequest

UNMEASURED = BaseComparison("", "inconclusive", cases=(Case("only"),))
REGRESSION_LIMIT = 0.1


def replay_comparison(
    trace: Vector,
    slowdown: float,
    seed: int,
    target_count: int = 1,
    regression_limit: float | None = None,
    trial_count: int = 100,
) -> BaseComparison:
    """Return the comparison with a head that takes `slowdown` more time. A process takes 1 s."""
    gains = {HEAD: 1 / (1 + slowdown) - 1, BASE: 0.0}
    replay = TraceReplay(trace, gains, ReplayOptions(trial_count), seed)

    def measure_round(request: RoundRequest) -> Round:
        samples = {arm: Floats(replay.run_process(arm).ravel()) for arm in request.arms}
        processes = (
            ProcessResult(arm, 1.0, len(values), (len(values),), values)
            for arm, values in samples.items()
        )
        return Round(request.phase, tuple(processes), replay.process_count)

    comparison = replace(UNMEASURED, target_count=target_count, regression_limit=regression_limit)
    return run_comparison(comparison, Rules(seed=replay.seed), measure_round)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replays", type=int, default=100)
    replay_count = parser.parse_args().replays
    traces = noise.read_second_halves() or {"rough": noise.generate_rough(np.random.default_rng(0))}
    print("| Trace | Targets | Slowdown | Slower | Faster | Beyond 10% | Mean pairs |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, trace in traces.items():
        for target_count in (1, 100):
            for slowdown in (0.0, 0.03, 0.1, 0.2):
                counts = Counter[str]()
                for seed in range(replay_count):
                    result = replay_comparison(
                        trace, slowdown, seed, target_count, REGRESSION_LIMIT
                    )
                    counts[result.result] += 1
                    counts.update(regression=result.is_regression, pairs=len(result.rounds))
                shares = (counts[key] / replay_count for key in ("slower", "faster", "regression"))
                cells = [
                    name,
                    target_count,
                    f"{slowdown:.0%}",
                    *(f"{share:.1%}" for share in shares),
                ]
                print(
                    "|", *(f"{cell} |" for cell in (*cells, round(counts["pairs"] / replay_count)))
                )


if __name__ == "__main__":
    main()

"""The decisions of a search, on modelled gains."""

import numpy as np
import pytest

from validator.decision.strategy.search import (
    estimate_final_gains,
    plan_remeasurement,
    should_stop_search,
)
from validator.model.arms import BASELINE


@pytest.mark.parametrize("process_limit", [0, 1, 2, 16, 17, 18, 50, 1000])
def test_the_plan_has_the_leaders_once_within_the_limit(process_limit):
    rounds = plan_remeasurement({str(index): -index for index in range(100)}, process_limit, 1)
    leaders = sorted(int(arm) for arms in rounds for arm in arms if arm != BASELINE)
    assert leaders == list(range(len(leaders)))
    assert all(arms.count(BASELINE) == 1 for arms in rounds)
    assert min(process_limit - 1, 100) <= sum(map(len, rounds)) <= process_limit


def test_remeasuring_under_drift_improves_the_ranking_and_reduces_selection_bias():
    rng, rows = np.random.default_rng(1), []
    for seed in range(20):
        actual = {str(index): rng.normal(-0.005, 0.012) for index in range(500)} | {BASELINE: 0}
        gains = {arm: gain + rng.normal(0, 0.02) for arm, gain in actual.items() if arm != BASELINE}
        rounds = [
            {arm: 0.05 * index - actual[arm] + rng.normal(0, 0.02) for arm in arms}
            for index, arms in enumerate(plan_remeasurement(gains, 150, seed))
        ]
        final = estimate_final_gains(gains, rounds)
        assert final.keys() == gains.keys()
        first_leaders, leaders = list(estimate_final_gains(gains, []))[:10], list(final)[:10]
        rows += [
            (actual[first], actual[arm], final[arm])
            for first, arm in zip(first_leaders, leaders, strict=True)
        ]
    first_gain, final_gain, estimate = np.mean(rows, axis=0)
    assert final_gain > first_gain + 0.002 and estimate == pytest.approx(final_gain, abs=0.008)


@pytest.mark.parametrize(
    ("slope", "deviation", "remaining_count", "expected"),
    [
        (0, 0.001, 1000, True),
        (0.001, 0.001, 1000, False),
        (0, 0.012, 1000, False),
        (0, 0.012, 10, True),
    ],
    ids=["no-gain", "improving", "wide", "nearly-done"],
)
def test_when_a_search_stops(slope, deviation, remaining_count, expected):
    generation = np.random.default_rng(1).normal(0, deviation, 30)
    generations = [(generation + slope * index).tolist() for index in range(6)]
    assert should_stop_search(generations, remaining_count, 0.01) == expected
    assert not should_stop_search(generations[:5], remaining_count, 0.01)

"""The false-pass rate, with every candidate exactly at the threshold, where it is highest.

Bounding a rate near 0.5% below 1% takes thousands of replays. The quick tests multiply the error
rate and its bound by `AMPLIFICATION`, so that hundreds suffice. To test the rate as it is, set
ACF_GATE_TEST_REPLAYS to the number of replays for each scenario.
"""

import os

import numpy as np
import pytest
from scipy import stats

from benchmarks import noise
from benchmarks.replay import ReplayOptions, TraceReplay
from validator import validate_speedup
from validator.decision.strategy import tuning
from validator.model.arms import Arm

MAX_FALSE_PASS_RATE = 0.01  # a literal, so that changing the product's constant fails these tests
THRESHOLD = 0.01
AMPLIFICATION = 10
FULL_REPLAY_COUNT = int(os.environ.get("ACF_GATE_TEST_REPLAYS", "0"))

# The noise model, and the counts of leading and of deferred candidates.
SCENARIOS = [
    ("rough", 1, 0),
    ("periodic load", 1, 0),
    ("two-level processes", 2, 0),
    ("heavy tails", 1, 0),
    ("rough", 5, 0),
    ("rough", 2, 10),
]


def count_false_passes(model, leader_count, deferred_count, replay_count):
    trace = noise.MODELS[model](np.random.default_rng(5))
    arms = [
        Arm(f"c{index}", "", scores=(1 + index / 1e4,), is_deferred=index >= leader_count)
        for index in range(leader_count + deferred_count)
    ]
    gains = {arm.id: THRESHOLD for arm in arms}
    replays = (
        TraceReplay(trace, gains, ReplayOptions(trial_count=10), seed)
        for seed in range(replay_count)
    )
    return sum(replay.compute_verdict(arms).passed for replay in replays)


def compute_upper_bound(pass_count, replay_count):
    """Return the one-sided 95% Clopper-Pearson bound on the pass rate."""
    return stats.binomtest(pass_count, replay_count, alternative="less").proportion_ci().high


def assert_rate_not_significantly_above_bound(pass_count, replay_count):
    result = stats.binomtest(pass_count, replay_count, MAX_FALSE_PASS_RATE, alternative="greater")
    assert result.pvalue > 0.05, f"{pass_count} of {replay_count} replays passed"


@pytest.mark.parametrize(("model", "leader_count", "deferred_count"), SCENARIOS[:3])
def test_the_amplified_rate_is_within_its_bound(monkeypatch, model, leader_count, deferred_count):
    monkeypatch.setattr(tuning, "ERROR_RATE", tuning.ERROR_RATE * AMPLIFICATION)
    monkeypatch.setattr(tuning, "MAX_PAIRS", 60)  # the rate is spread over fewer, cheaper analyses
    replay_count = 300
    pass_count = count_false_passes(model, leader_count, deferred_count, replay_count)
    assert pass_count > 0
    assert compute_upper_bound(pass_count, replay_count) < MAX_FALSE_PASS_RATE * AMPLIFICATION


def test_validate_speedup_is_within_the_bound():
    log_times = np.random.default_rng(5).normal(0, 0.01, (1000, 2, 12))
    pass_count = sum(
        validate_speedup(baseline, optimized / (1 + THRESHOLD))["significant"]
        for baseline, optimized in np.exp(log_times)
    )
    assert pass_count > 0
    assert_rate_not_significantly_above_bound(pass_count, len(log_times))


@pytest.mark.skipif(not FULL_REPLAY_COUNT, reason="ACF_GATE_TEST_REPLAYS is not set")
def test_the_false_pass_rate_is_within_its_bound():
    pass_counts = [count_false_passes(*scenario, FULL_REPLAY_COUNT) for scenario in SCENARIOS]
    print(f"False passes in {FULL_REPLAY_COUNT} replays of each scenario: {pass_counts}")
    for pass_count in pass_counts:
        assert_rate_not_significantly_above_bound(pass_count, FULL_REPLAY_COUNT)
    total_count = FULL_REPLAY_COUNT * len(SCENARIOS)
    assert compute_upper_bound(sum(pass_counts), total_count) < MAX_FALSE_PASS_RATE

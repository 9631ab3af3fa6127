"""The sequential test of head against base, on modelled and recorded noise."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks import noise
from benchmarks.base_comparison import UNMEASURED, replay_comparison
from validator.decision.strategy import tuning
from validator.decision.strategy.base_comparison import plan_comparison, run_comparison
from validator.errors import GateError
from validator.model.base_comparison import BASE, HEAD
from validator.model.reasons import Failure, Reason
from validator.model.rules import Rules
from validator.model.samples import Floats, ProcessResult, Round, Telemetry

MAX_FALSE_ALARM_RATE = 0.01  # a literal, so that changing the product's constant fails these tests
AMPLIFICATION = 20  # of the error rate and of its bound, so that hundreds of replays suffice
QUIET = noise.generate_quiet(np.random.default_rng(1))


def compute_upper_bound(alarm_count, replay_count):
    """Return the one-sided 95% Clopper-Pearson bound on the rate."""
    return stats.binomtest(alarm_count, replay_count, alternative="less").proportion_ci().high


def compare_constants(times, change=lambda index, process: process, limit=None, **rules):
    """Compare the constant `times` of base and head. Each round takes two seconds."""
    rounds = []

    def measure_round(request):
        samples = {arm: Floats([time]) for arm, time in zip((BASE, HEAD), times, strict=True)}
        processes = [ProcessResult(arm, 1.0, 1, (1,), samples[arm]) for arm in request.arms]
        processes = tuple(change(len(rounds), process) for process in processes)
        rounds.append(Round(request.phase, processes, 2 * len(rounds) + 2))
        return rounds[-1]

    comparison = replace(UNMEASURED, regression_limit=limit)
    return run_comparison(comparison, Rules(**rules), measure_round)


@pytest.mark.parametrize("target_count", [1, 2, 30, 100, 10_000])
def test_all_targets_together_spend_at_most_the_error_rate(target_count):
    spent_rate = 2 * target_count * sum(item.error_rate for item in plan_comparison(target_count))
    assert MAX_FALSE_ALARM_RATE / 2 < spent_rate < MAX_FALSE_ALARM_RATE


@pytest.mark.parametrize("model", ["rough", "periodic load", "two-level processes"])
def test_a_slowdown_at_the_limit_rarely_fails(monkeypatch, model):
    monkeypatch.setattr(tuning, "ERROR_RATE", tuning.ERROR_RATE * AMPLIFICATION)
    monkeypatch.setattr(tuning, "BASE_MAX_PAIRS", 25)
    trace, replay_count = noise.MODELS[model](np.random.default_rng(5)), 300
    alarm_count = sum(
        replay_comparison(trace, 0.1, seed, 1, 0.1, trial_count=5).is_regression
        for seed in range(replay_count)
    )
    assert alarm_count > 0
    # One direction has half of the rate.
    assert compute_upper_bound(alarm_count, replay_count) < MAX_FALSE_ALARM_RATE * AMPLIFICATION / 2


@pytest.mark.parametrize("name", noise.EXTERNAL_TRACES[:3])
def test_100_unchanged_targets_raise_no_alarm_on_a_gpu_trace(name):
    path = noise.SHARED / "noise" / f"{name}.jsonl.gz"
    if not path.exists():
        pytest.skip("the noise trace is absent")
    trace = noise.read_trace(path)
    results = {replay_comparison(trace, 0, seed, 100, 0.0, 10).result for seed in range(100)}
    assert results <= {"unchanged", "inconclusive"}
    assert all(replay_comparison(trace, 1.0, seed, 100, 0.1).is_regression for seed in range(10))


@pytest.mark.parametrize(
    ("slowdown", "limit", "result", "is_regression"),
    [
        (0.0, 0.0, "unchanged", False),
        (-0.2, 0.1, "faster", False),
        (0.05, 0.1, "slower", False),
        (0.2, None, "slower", False),
        (0.2, 0.1, "slower", True),
    ],
)
def test_a_clear_answer_ends_the_test_early(slowdown, limit, result, is_regression):
    comparison = replay_comparison(QUIET, slowdown, 3, regression_limit=limit)
    assert (comparison.result, comparison.is_regression) == (result, is_regression)
    assert comparison.interval.low < 1 / (1 + slowdown) - 1 < comparison.interval.high
    assert len(comparison.rounds) <= (tuning.BASE_MAX_PAIRS if limit == 0 else 11)


def test_a_rounded_last_digit_is_no_regression():
    assert not compare_constants((0.011, 0.012), limit=0.05).is_regression
    assert compare_constants((0.011, 0.016), limit=0.05).is_regression


def test_the_budget_ends_the_test_without_a_result():
    comparison = compare_constants((1.0, 2.0), limit=0.1, budget=11)
    assert len(comparison.rounds) == 5
    assert (comparison.result, comparison.budget_spent) == ("inconclusive", True)
    assert not comparison.is_blocking


@pytest.mark.parametrize(("arm", "is_blocking"), [(BASE, False), (HEAD, True)])
def test_only_a_failure_of_the_head_blocks(arm, is_blocking):
    failed = ProcessResult(arm, failure=Failure(Reason.RUN_FAILED, "simulated"))
    comparison = compare_constants(
        (1.0, 1.0), lambda index, process: failed if (index, process.arm) == (3, arm) else process
    )
    assert (comparison.result, comparison.is_blocking) == (f"{arm}-failed", is_blocking)
    assert len(comparison.rounds) == 4 and not comparison.budget_spent


def test_rounds_with_interference_are_not_used():
    def disturb(process):
        samples = Floats([9.0 if process.arm == HEAD else 1.0])
        return replace(process, samples=samples, telemetry=Telemetry(interference="power brake"))

    comparison = compare_constants((1.0, 1.0), lambda i, item: disturb(item) if i % 3 else item)
    assert (comparison.result, comparison.interval.gain) == ("unchanged", 0)
    with pytest.raises(GateError) as error:
        compare_constants((1.0, 1.0), lambda _, process: disturb(process))
    assert error.value.code == "gpu-interference"

"""The acceptance criteria and the strategy, on candidates with known speedups."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks import noise
from benchmarks.cells import Cell, make_single_winner_gains, replay_cell
from benchmarks.replay import ReplayOptions
from tests.support.project import SHARED
from tests.support.simulation import THREE_CASES, SimulatedCandidate, Simulation, make_row
from validator import validate_speedup
from validator.decision.stats.ranks import (
    compute_attained_rate,
    compute_critical_rank,
    compute_rank_interval,
)
from validator.decision.strategy.confirm import plan_analyses
from validator.errors import GateError
from validator.model.arms import Arm
from validator.model.samples import Case


def test_the_threshold_and_ideal_apply_to_the_lower_end():
    assert Simulation({"a": 1.005}).reasons == {"a": "below-threshold"}
    assert Simulation({"a": SimulatedCandidate(1.0, fields={"claimed_gain": 0.04})}).reasons == {
        "a": "not-reproduced"
    }
    small, near, large = (Simulation({"a": gain}).verdict for gain in (1.02, 1.031, 1.05))
    assert small.passed and (small.ideal, near.ideal, large.ideal) == (False, False, True)


def test_the_best_of_several_winners_is_kept():
    assert Simulation({"a": 1.03, "b": 1.06, "c": 1.04}).reasons == {
        "a": "outranked",
        "b": "KEPT",
        "c": "outranked",
    }


def test_screening_rounds_do_not_count_toward_confirmation():
    fast_at_first = SimulatedCandidate(
        transform=lambda times, index: times / (1.1 if index < 3 else 1)
    )
    simulation = Simulation({"biased": fast_at_first, "real": 1.04})
    assert simulation.verdict.winner == "real" and simulation.outcomes["biased"].phase == "confirm"
    assert simulation.outcomes["real"].interval.error_rate < 0.002


def test_the_first_process_is_discarded():
    slow_at_first = SimulatedCandidate(1.05, lambda times, index: times * (50 if index < 2 else 1))
    simulation = Simulation({"a": slow_at_first})
    assert simulation.verdict.passed and simulation.process_counts["a"] == 12


def test_a_wider_spread_is_rejected_unless_p95_is_better():
    def widen_trials(times, _):
        return times * np.tile([0.95, 1.05], 50)

    assert Simulation({"a": SimulatedCandidate(1.03, widen_trials)}).reasons == {
        "a": "higher-variance"
    }
    assert Simulation({"a": SimulatedCandidate(2.0, widen_trials)}).reasons == {"a": "KEPT"}


def test_a_gain_that_is_small_relative_to_the_drift_is_not_significant():
    def get_load(index):
        return 1 + index // 2 % 2

    assert Simulation({"a": 1.03}, load=get_load).reasons == {"a": "not-significant"}


def test_a_slow_process_extends_confirmation():
    def make_intermittently_slow(period):
        return SimulatedCandidate(
            1.03, lambda times, index: times * (2 if index % period == 5 else 1)
        )

    assert Simulation({"a": make_intermittently_slow(20)}).reasons == {"a": "lucky-min"}
    once = Simulation({"a": make_intermittently_slow(1000)})
    assert once.verdict.passed and once.process_counts["a"] > 90


def test_a_slow_process_in_screening_extends_confirmation():
    simulation = Simulation(
        {
            "a": SimulatedCandidate(1.05, lambda times, index: times * (1.3 if index == 2 else 1)),
            "b": 0.7,
        }
    )
    assert simulation.verdict.passed and simulation.outcomes["a"].summary.process_count > 15


def test_attempts_and_later_finalists_get_less_of_the_error_rate():
    def get_error_rate(candidates, **rules):
        return Simulation(candidates, THREE_CASES, **rules).outcomes["a"].interval.error_rate

    assert get_error_rate({"a": 1.05}, attempt=3) < 0.008 / 9 < get_error_rate({"a": 1.05})
    assert get_error_rate({"a": 1.05, "leader": [1.3, 1.3, 0.9]}) < 0.01 * 0.12 / 2


def test_the_gain_is_the_geometric_mean_over_cases():
    kept = Simulation({"a": [1.0, 1.1, 1.21]}, THREE_CASES).outcomes["a"]
    assert kept.interval.gain == pytest.approx(0.1, abs=0.005)
    assert [case.gain for case in kept.cases] == pytest.approx([0, 0.1, 0.21], abs=0.005)
    assert kept.cases[2].median_change == pytest.approx(1 / 1.21 - 1, abs=0.005)
    assert kept.cases[2].p95_change == pytest.approx(1 / 1.21 - 1, abs=0.005)


def test_max_regression_applies_to_every_case():
    assert Simulation({"a": [1.2, 1.2, 0.99]}, THREE_CASES).reasons == {"a": "KEPT"}
    assert Simulation({"a": [1.2, 1.2, 0.96]}, THREE_CASES).reasons == {"a": "case-regression"}
    assert Simulation({"a": [1.2, 1.2, 0.96]}, THREE_CASES, max_regression=0.1).reasons == {
        "a": "KEPT"
    }
    assert Simulation({"a": [1.2, 1.2, 1 / 1.02]}, THREE_CASES).reasons == {"a": "inconclusive"}


def test_held_out_cases_do_not_affect_the_ranking_and_must_not_regress():
    cases = (Case("tuned"), Case("unseen", held_out=True))
    assert Simulation({"a": [1.05, 1.0], "b": [1.02, 1.5]}, cases).verdict.winner == "a"
    assert not Simulation({"a": [1.0, 1.5]}, cases).verdict.passed
    assert Simulation({"a": [1.2, 0.95]}, cases).reasons == {"a": "case-regression"}


def test_cases_may_point_in_different_directions():
    cases = (Case("time"), Case("rate", higher_is_better=True))
    assert Simulation({"a": 1.05}, cases).outcomes["a"].interval.gain == pytest.approx(
        0.05, abs=0.005
    )


def test_the_published_acf_wins_ties_and_loses_to_a_clear_gain():
    assert Simulation({"shipped": 1.05, "a": 1.053}).reasons == {
        "shipped": "KEPT",
        "a": "shipped-is-as-good",
    }
    assert Simulation({"shipped": 1.05, "a": 1.08}).verdict.winner == "a"


def test_a_rejected_published_acf_is_not_a_reference():
    simulation = Simulation({"shipped": [1.3, 1.3, 0.9], "a": [1.05] * 3}, THREE_CASES)
    assert simulation.reasons == {"shipped": "case-regression", "a": "KEPT"}


@pytest.mark.parametrize(("speedup", "passes"), [(1.0, 30), (0.99, 0)])
def test_a_recheck_fails_a_small_slowdown_and_never_identical_code(speedup, passes):
    simulations = [Simulation({"shipped": speedup}, seed=seed, recheck=True) for seed in range(30)]
    assert sum(simulation.verdict.passed for simulation in simulations) == passes


def test_the_secondary_score_breaks_only_a_tie():
    def simulate_tie(speedup, **rules):
        more_registers, fewer_registers = ({"scores": (1.0, registers)} for registers in (128, 64))
        return Simulation(
            {
                "more_registers": SimulatedCandidate(1.06, fields=more_registers),
                "fewer_registers": SimulatedCandidate(speedup, fields=fewer_registers),
            },
            tie=0.02,
            **rules,
        )

    assert simulate_tie(1.05).verdict.winner == "more_registers"
    assert simulate_tie(1.05, tie_break=1).verdict.winner == "fewer_registers"
    assert simulate_tie(1.05, tie_break=1, tie_break_higher=True).verdict.winner == "more_registers"
    assert simulate_tie(1.025, tie_break=1).verdict.winner == "more_registers"


@pytest.mark.parametrize(("both", "acf_helps"), [(1.05, False), (1.05 * 1.02 * 1.04, True)])
def test_the_ablation_separates_knobs_from_the_acf(both, acf_helps):
    fields = {"sha256": "f" * 64, "knobs": {"warps": 8}}
    knobs, acf = Arm("", "", **fields).split_parts()
    parts = {
        knobs.id: SimulatedCandidate(1.05, is_part=True),
        acf.id: SimulatedCandidate(1.02, is_part=True),
    }
    table = Simulation(
        {"mixed": SimulatedCandidate(both, fields=fields), **parts}, noise=0.001
    ).verdict.ablation
    gains = [interval.gain for interval in (table.knobs_only, table.acf_only, table.interaction)]
    assert gains == pytest.approx([0.05, 0.02, both / 1.05 / 1.02 - 1], abs=0.003)
    assert (table.acf_adds.low > 0) == acf_helps
    assert table.acf_adds.gain == pytest.approx(both / 1.05 - 1, abs=0.003)


def test_inconclusive_gives_the_interval_and_the_required_process_count():
    """Seen in other tools: an ambiguous comparison did not say what to do next."""
    simulations = [Simulation({"a": 1.015}, noise=0.05, budget=40, seed=seed) for seed in range(40)]
    inconclusive = [
        simulation for simulation in simulations if simulation.reasons == {"a": "inconclusive"}
    ]
    assert len(inconclusive) >= 32 and all(
        simulation.process_counts.total() <= 40 for simulation in simulations
    )
    assert all(
        simulation.outcomes["a"].additional_process_count and simulation.outcomes["a"].interval
        for simulation in inconclusive
    )


def test_only_telemetry_invalidates_a_round_and_for_all_arms():
    def get_disturbance(index):
        return "thermal slowdown" if index == 9 else ""

    simulation = Simulation(
        {"a": 1.05},
        disturbance=get_disturbance,
        load=lambda index: 9 if get_disturbance(index) else 1,
    )
    assert simulation.outcomes["a"].summary.process_count == 10 and simulation.process_counts == {
        "baseline": 13,
        "a": 13,
    }
    with pytest.raises(GateError) as error:
        Simulation({"a": 1.05}, disturbance=lambda _: "another process")
    assert error.value.code == "gpu-interference"


@pytest.mark.parametrize("step", [0.999, 1.001])
def test_steady_drift_picks_no_winner(step):
    """Seen in other tools: timing in blocks let drift pick the winner."""
    for seed in range(20):
        simulation = Simulation({"a": 1.0, "b": 1.0}, seed=seed, load=lambda index: step**index)
        assert set(simulation.reasons.values()) == {"below-threshold"}
    rounds = Simulation({"a": 1.05}).rounds[2:]
    assert len({tuple(process.arm for process in round_.processes) for round_ in rounds}) == 2


def test_constant_scores_and_a_coarse_timer():
    noiseless = {"noise": 0, "jitter": 0}
    assert (
        Simulation({"a": 1.02}, **noiseless).verdict.passed
        and not Simulation({"a": 1.01}, **noiseless).verdict.passed
    )

    def round_times(times, _):
        return np.round(times * 1.011 / 0.02) * 0.02

    candidates = {
        "baseline": SimulatedCandidate(1, round_times),
        "a": SimulatedCandidate(1.002, round_times),
    }
    assert not Simulation(candidates, noise=0.0003, jitter=0.0005).verdict.passed


def test_the_error_rate_of_an_interim_analysis_is_exact():
    sums = [
        sum(itertools.compress(range(1, 13), signs))
        for signs in itertools.product((0, 1), repeat=12)
    ]
    rank = compute_critical_rank(12, 0.01)
    assert np.mean(np.array(sums) <= rank) == compute_attained_rate(12, 0.01) <= 0.01
    assert np.mean(np.array(sums) <= rank + 1) > 0.01


def test_a_bound_is_the_critical_value_of_scipys_signed_rank_test():
    gains = np.random.default_rng(1).normal(0.03, 0.02, 25)
    low = np.log1p(compute_rank_interval(gains, 0.005).low)
    below, above = (
        stats.wilcoxon(gains - low - step, alternative="greater").pvalue for step in (-1e-9, 1e-9)
    )
    assert below <= 0.005 < above


@given(st.integers(10, 300), st.floats(1e-6, 0.05))
def test_all_interim_analyses_together_stay_within_the_error_rate(first, rate):
    assert sum(
        analysis.error_rate for analysis in plan_analyses(first, 600, rate, 0.05)
    ) <= rate * (1 + 1e-9)


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from([0.97, 1.0, 1.02, 1.04]), min_size=1, max_size=4),
    st.sampled_from([1e-9, 1e-3, 1e6]),
    st.integers(0, 1000),
)
def test_the_verdict_does_not_depend_on_the_unit_direction_or_order_of_arms(gains, scale, seed):
    candidates = {f"c{index}": gain for index, gain in enumerate(gains)}
    expected = Simulation(candidates, seed=seed).reasons
    assert Simulation(candidates, seed=seed, load=lambda _: scale).reasons == expected
    assert Simulation(dict(reversed(candidates.items())), seed=seed).reasons == expected
    rates = Simulation(candidates, (Case("only", higher_is_better=True),), seed=seed).verdict
    assert rates.passed == ("KEPT" in expected.values())


@pytest.mark.skipif(not SHARED.exists(), reason="needs the noise traces")
@pytest.mark.parametrize(
    ("gains", "options", "max_process_count"),
    [
        (make_single_winner_gains(0.03), ReplayOptions(), 95),
        (make_single_winner_gains(0.05, 50), ReplayOptions(), 250),
        (make_single_winner_gains(0.03), ReplayOptions(trial_count=1), 270),
    ],
)
def test_process_count_on_the_quiet_trace(gains, options, max_process_count):
    trace = noise.read_trace(SHARED / "noise/modelled-quiet.jsonl.gz")
    result = replay_cell(trace, Cell("quiet", gains, options=options), replay_count=50, seed=1)
    assert result.passed.mean() >= 0.98 and result.process_counts.mean() <= max_process_count


def test_validate_speedup_agrees_with_scipy():
    rng = np.random.default_rng(3)
    baseline, optimized = rng.normal(1, 0.02, 40), rng.normal(0.96, 0.01, 40)
    result = validate_speedup(baseline, optimized)
    assert result["significant"] and result["decision"] == "KEPT"
    assert result["p_value"] == pytest.approx(
        stats.ttest_ind(baseline, optimized, equal_var=False).pvalue, 1e-6, 0
    )
    assert not validate_speedup(baseline, baseline * 0.995)["significant"]
    for invalid in ([1.0] * 39, [0.0] * 40, [np.nan] * 40):
        with pytest.raises(ValueError):
            validate_speedup(baseline, invalid)


def make_search_rows(speedups, row_count=20, claimed_gain=None, scores=None):
    """Return rows of which all but five are deferred. By default their scores are nearly equal."""
    speedups = [*speedups, *[1.0] * (row_count - len(speedups))]
    rows = [
        make_row(index, speedup, index > 4, None, claimed_gain)
        for index, speedup in enumerate(speedups)
    ]
    for row, score in zip(rows, scores or (), strict=False):
        row.fields["scores"] = (score,)
    return {f"row{index}": row for index, row in enumerate(rows)}


def test_deferred_candidates_are_not_measured_if_the_scores_predict_the_gains():
    speedups = np.linspace(1.08, 1.0, 20).tolist()
    for scores in (speedups, [1 / speedup for speedup in speedups]):
        simulation = Simulation(make_search_rows(speedups, scores=scores))
        assert simulation.verdict.passed and len(simulation.outcomes) == 5


def test_deferred_candidates_are_measured_if_the_ranking_is_unreliable():
    speedups = [1.02] * 5 + [1.08]
    assert len(Simulation(make_search_rows(speedups)).outcomes) == 5
    noisy = [Simulation(make_search_rows(speedups), noise=0.02, seed=seed) for seed in range(10)]
    assert sum(simulation.verdict.winner == "row5" for simulation in noisy) >= 8
    overclaimed = make_search_rows(speedups + [1.02] * 54, 60, claimed_gain=0.09)
    simulation = Simulation(overclaimed)
    assert simulation.verdict.winner == "row5" and len(simulation.outcomes) == 20
    assert len(Simulation(overclaimed, budget=75).outcomes) < 20


def test_a_noisy_search_is_detected_on_a_quiet_machine():
    speedups = np.random.default_rng(1).uniform(0.96, 1.04, 60).tolist()
    speedups[50] = 1.07
    simulation = Simulation(make_search_rows(speedups, 60))
    assert simulation.verdict.winner == "row50" and simulation.process_counts.total() < 350


def test_an_outlier_of_the_baseline_does_not_eliminate_the_best_row():
    baseline = SimulatedCandidate(1, lambda times, index: times / (1.2 if index == 5 else 1))
    rows = make_search_rows([1.0] * 40 + [1.04], 60) | {"baseline": baseline}
    winners = [Simulation(rows, noise=0.012, seed=seed).verdict.winner for seed in range(10)]
    assert winners.count("row40") >= 8


def test_a_twice_as_slow_process_counts_although_the_baseline_has_outliers():
    def make_outlier(speedup, factor):
        return SimulatedCandidate(speedup, lambda times, index: times * factor ** (index == 5))

    simulation = Simulation({"baseline": make_outlier(1, 1.4), "a": make_outlier(1.03, 2)})
    assert simulation.process_counts["a"] > 90


def test_a_gain_within_the_last_printed_digit_does_not_pass():
    def print_constant(value):
        return SimulatedCandidate(transform=lambda times, _: np.full_like(times, value))

    cases = (Case("only", "ms", is_time_based=True),)
    for value, passes in [(0.011, False), (0.009, True)]:
        candidates = {"baseline": print_constant(0.012), "a": print_constant(value)}
        assert Simulation(candidates, cases).verdict.passed == passes


def test_a_marginal_finalist_is_switched_for_a_better_candidate():
    fast_at_first = SimulatedCandidate(
        1.012, lambda times, index: times / (1.15 if index < 3 else 1)
    )
    simulation = Simulation({"biased": fast_at_first, "real": 1.04}, noise=0.015)
    assert simulation.verdict.winner == "real" and simulation.process_counts["biased"] < 50


def test_excessive_noise_ends_the_run_early_and_reports_the_detectable_gain():
    simulations = [
        Simulation({"a": 1.02}, noise=0.3, seed=seed, trials_per_process=10) for seed in range(10)
    ]
    assert (
        np.median([simulation.process_counts.total() for simulation in simulations]) < 400
    )  # of 800
    detectable_gains = [simulation.outcomes["a"].detectable_gain for simulation in simulations]
    assert any(detectable_gains) and all(
        0.05 < gain < 0.15 for gain in filter(None, detectable_gains)
    )

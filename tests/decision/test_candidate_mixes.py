"""Published, deferred, failing and uneven candidates in one run."""

import random

import pytest

from tests.support.simulation import THREE_CASES, SimulatedCandidate, Simulation, make_row
from validator.errors import GateError

UNEVEN = [1.3, 1.3, 0.9]


@pytest.mark.parametrize(
    "published",
    [{}, {"shipped": 1.03}, {"shipped": make_row(0, 1.03)}],
    ids=["none", "published", "published-row"],
)
@pytest.mark.parametrize("failure_index", [0, 1, 3])
def test_a_deferred_candidate_wins_when_all_leaders_fail(published, failure_index):
    rows = {f"row{index}": make_row(index, 1.05, failure_index=failure_index) for index in range(5)}
    rows["row5"] = make_row(5, 1.1, deferred=True)
    assert Simulation(rows | published).verdict.winner == "row5"


@pytest.mark.parametrize("speedup", [1.0, UNEVEN])
def test_a_deferred_candidate_wins_when_the_only_working_leader_is_rejected(speedup):
    rows = {
        "row0": make_row(0, 1.05, failure_index=0),
        "row1": make_row(1, speedup),
        "row2": make_row(2, 1.1, deferred=True),
    }
    assert Simulation(rows, THREE_CASES).verdict.winner == "row2"


def test_a_reinstated_candidate_is_compared_with_a_deferred_one():
    speedups = enumerate([1.05, UNEVEN, 1.05])
    rows = {f"row{index}": make_row(index, speedup, index == 2) for index, speedup in speedups}
    simulation = Simulation(rows | {"shipped": UNEVEN}, THREE_CASES, noise=0.012, seed=4)
    assert simulation.verdict.winner in ("row0", "row2")


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_random_mixes_reach_a_verdict_that_the_verifier_accepts(first_seed):
    for seed in range(first_seed, first_seed + 50):
        rng = random.Random(seed)
        speedups = [0.95, 1.0, 1.05, 1.05, 1.1, UNEVEN, UNEVEN]
        failure_indices = [None] * 8 + [0, 0, 1, 2, 4, 9, 16]
        leader_count, claimed_gain = rng.randint(1, 4), rng.choice([None, 0.02, 0.3])
        candidates = {
            f"row{index}": make_row(
                index,
                rng.choice(speedups),
                index >= leader_count,
                rng.choice(failure_indices),
                claimed_gain,
            )
            for index in range(leader_count + rng.choice([0, 1, 2, 4, 9, 22]))
        }
        if rng.random() < 0.7:
            fields = rng.choice([{}, {"scores": (1.0,)}])
            candidates["shipped"] = SimulatedCandidate(
                rng.choice(speedups), fields=fields, failure_index=rng.choice(failure_indices)
            )
        disturbed_indices = set(rng.sample(range(100), rng.choice([0, 5])))
        options = {
            "noise": rng.choice([0.003, 0.012]),
            "budget": rng.choice([70, 120, 3600]),
            "soak": rng.choice([0, 20]),
            "attempt": rng.choice([1, 1, 3]),
            "disturbance": dict.fromkeys(disturbed_indices, "thermal slowdown").get,
        }
        try:
            # The simulation verifies its evidence.
            simulation = Simulation(candidates, THREE_CASES, seed, trials_per_process=10, **options)
        except GateError as error:
            assert error.code in ("budget-too-small", "gpu-interference"), seed
            assert options["budget"] < 3600, seed
            continue
        if winner := simulation.verdict.winner:
            assert candidates[winner].speedup in (1.05, 1.1), seed
        assert all(plan.analyses for plan in simulation.plans), seed

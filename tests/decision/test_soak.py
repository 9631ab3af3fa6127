"""The soak, and intermittent faults."""

import json

import numpy as np
import pytest

from benchmarks import noise
from benchmarks.cells import Cell, make_single_winner_gains, replay_cell
from benchmarks.replay import ReplayOptions
from tests.support.project import make_acf

FAST = make_acf("fast", 1.05)


@pytest.fixture(autouse=True)
def default_soak(project):
    project.configure(soak=None)
    project.write_script(samples=10)


def count_calls(project, step, name="fast"):
    return sum(call["name"] == name for call in project.read_calls(step))


def test_a_winner_has_60_processes_and_60_checks_in_all(project):
    project.write_results(FAST, make_acf("same"))
    assert project.run().status == 0
    assert count_calls(project, "benchmark") == count_calls(project, "check") == 60


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ({"check": "own == 57 and sys.exit('a race')"}, "wrong-result"),
        ({"benchmark": "own == 57 and sys.exit('a fault')"}, "run-failed"),
    ],
)
def test_a_winner_that_fails_late_is_replaced_by_the_runner_up(project, script, reason):
    project.write_results(make_acf("racy", 1.2, **script), FAST)
    assert project.run().decisions == {"line 2": f"REJECTED:{reason}", "line 3": "KEPT"}


def test_slow_processes_in_the_soak_prevent_a_pass(project):
    slow = "lines[0]['samples'] = [x * (1 + (own % 20 == 19)) for x in lines[0]['samples']]"
    project.write_results(make_acf("spiky", 1.03, benchmark=slow))
    assert project.run().status == 1


@pytest.mark.parametrize("speedup", [1.05, 1.0], ids=["helps", "idle"])
def test_a_recheck_is_soaked_too(project, speedup):
    project.write({"tuning/best.acf": make_acf("racy", speedup, check="own == 50 and sys.exit(1)")})
    ran = project.run("--recheck")
    assert (ran.status, ran.decisions) == (1, {"shipped": "REJECTED:wrong-result"})


def test_the_soak_takes_at_most_a_quarter_of_the_budget(project):
    project.write_results(make_acf("fast", 1.05, check="time.sleep(0.1)"))
    assert project.run("--budget", "4").status == 0
    assert 5 < count_calls(project, "check") <= 12
    assert project.evidence["verdict"]["soak_cut_short"]


def test_evidence_that_skips_the_soak_is_rejected(project):
    project.write_results(FAST)
    project.run()
    evidence = project.evidence
    evidence["rounds"].pop()
    project.write({".acf-gate/evidence.json": json.dumps(evidence)})
    project.run_command("report", ".acf-gate").assert_error("unsupported-verdict", "`soak`")


def test_outlier_trials_in_all_arms_end_the_run_early(project):
    outliers = "lines[0]['samples'] = generator.choices([level, 1250], [199, 1], k=100)"
    project.write_script(benchmark=outliers)
    project.write_results(make_acf("fast", 1.1), *(make_acf(str(index)) for index in range(4)))
    project.run().assert_error("outlier-dominated")
    assert len(project.read_calls()) < 60


@pytest.mark.parametrize(
    ("gains", "options", "min_rate", "max_rate"),
    [
        (make_single_winner_gains(0.03), ReplayOptions(wrong_result_rate=0.05), 0, 0.1),
        (make_single_winner_gains(0.03), ReplayOptions(slow_process_rate=0.05), 0, 0.12),
        (make_single_winner_gains(0.0), ReplayOptions(config_count=3), 0, 0.01),
        (make_single_winner_gains(0.1), ReplayOptions(config_count=3), 0.95, 1),
    ],
    ids=["wrong", "slow", "autotuner-only", "autotuner-and-gain"],
)
def test_pass_rates_with_intermittent_faults_and_autotuner_variation(
    gains, options, min_rate, max_rate
):
    trace = noise.generate_quiet(np.random.default_rng(5))
    result = replay_cell(trace, Cell("quiet", gains, options=options), 200, seed=5)
    assert min_rate <= result.passed.mean() <= max_rate

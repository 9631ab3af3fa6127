"""`acf-gate run`, end to end, on child processes whose true speeds are known."""

import hashlib
import json
import re
import shlex

import pytest

from tests.support.project import (
    HEADER,
    KERNEL,
    encode_params,
    format_csv,
    format_toml,
    make_acf,
    make_config,
    make_results_csv,
    run_git,
)

FAST = make_acf("fast", 1.05)
GAIN_PATTERN = r"[45]\.\d% faster, [45]\.\d% to [45]\.\d%"


@pytest.mark.real_processes
def test_publishes_the_real_winner_and_not_the_noise_leader(project):
    project.write_results(make_acf("noise"), FAST, make_acf("slow", 0.9), baseline=1.0)
    run_git(project.root, "init", "-q")
    run_git(project.root, "commit", "--allow-empty", "-m", "first")
    result = project.run()

    assert result.status == 0
    assert result.decisions == {
        "line 2": "REJECTED:not-reproduced",
        "line 3": "KEPT",
        "line 4": "REJECTED:slower",
    }
    assert result.target["gain_low"] < 0.05 < result.target["gain_high"] and result.target["ideal"]
    assert project.published_files.keys() == {"best.acf", "best.provenance.json"}
    assert project.published_files["best.acf"] == FAST
    provenance = json.loads(project.published_files["best.provenance.json"])
    assert provenance["sha256"] == hashlib.sha256(FAST).hexdigest()
    assert provenance["commit"] == run_git(project.root, "rev-parse", "HEAD")
    assert provenance["notice"] == "© NVIDIA Corporation, 2026."
    assert [row["decision"] for row in project.log] == list(result.decisions.values())
    assert float(project.log[0]["speedup_mean"]) == pytest.approx(1.05, abs=0.005)
    assert re.match(rf"### ✅ tuning: {GAIN_PATTERN}", project.read_report())
    assert ".acf-gate" not in run_git(project.root, "status", "--short")


def test_the_winner_is_rebuilt_checked_and_measured_in_new_processes(project, monkeypatch):
    monkeypatch.setattr("validator.evaluation.bias.QUICK_BUILD_SECONDS", 0)
    project.configure(build=f"{KERNEL} build")
    project.write_results(FAST, make_acf("other"))
    project.run()
    steps = "".join(call["step"][:2] for call in project.read_calls(None) if call["name"] == "fast")
    assert re.fullmatch("bubech(be)+bubech(be){10}", steps)


def test_five_candidates_and_a_3_percent_winner_take_at_most_50_processes(project):
    project.write_results(*(make_acf(str(index)) for index in range(4)), make_acf("fast", 1.03))
    assert project.run().decisions["line 6"] == "KEPT"
    assert len(project.read_calls()) <= 50


@pytest.mark.real_processes
def test_the_terminal_shows_the_verdict_and_the_table(project):
    project.write(
        {"tuning/fast.acf": FAST, "tuning/[red]x.acf": make_acf("x", benchmark="sys.exit(3)")}
    )
    project.configure(candidates="tuning", output_dir="out")
    project.variables["PYTHONIOENCODING"] = "ascii"
    result = project.run_command("run")
    assert (
        re.match(rf"tuning: {GAIN_PATTERN}", result.stdout)
        and "REJECTED:run-failed" in result.stdout
    )
    assert "[red]x.acf" in result.stdout
    assert "tuning: confirm" in result.stderr


def test_a_single_acf_from_flags_alone(project):
    project.write({"acf-gate.toml": None, "tuning/one.acf": FAST})
    commands = ["--benchmark", f"{KERNEL} benchmark", "--check", f"{KERNEL} check"]
    assert project.run("--candidates", "tuning/one.acf", *commands).decisions == {"one.acf": "KEPT"}


@pytest.mark.parametrize("keep_config", [True, False])
def test_the_comment_has_a_command_that_repeats_the_run(project, keep_config):
    shared = make_config(
        candidates=None, seed=None, threshold="2%", notes="it's $HOME", budget="300h"
    )
    tables = "".join(
        f"[targets.{name}]\n" + format_toml(candidates=f"{name}/r.csv") for name in "ab"
    )
    project.write(
        {
            "acf-gate.toml": shared + tables,
            "a/r.csv": make_results_csv(FAST, make_acf("a"), make_acf("b")),
        }
    )
    project.run("--target", "a")
    first = json.loads(project.read_report("a/evidence.json"))
    lines = project.read_report("a/report.md").splitlines()
    command = next(line for line in lines if line.startswith("acf-gate run"))
    project.write({"a/best.acf": None, ".acf-gate/a/evidence.json": None})
    if not keep_config:
        project.write({"acf-gate.toml": None})
    assert project.run_command(*shlex.split(command)[1:]).status == 0
    repeated = json.loads(
        project.read_report("a/evidence.json" if keep_config else "evidence.json")
    )

    def get_arm_order(evidence):
        return [process["arm"] for process in evidence["rounds"][1]["launches"]]

    assert repeated["rules"] == first["rules"] and get_arm_order(repeated) == get_arm_order(first)
    assert repeated["settings"]["notes"] == "it's $HOME"


def test_higher_is_better(project):
    """Seen in other tools: a throughput was taken as lower-is-better."""
    project.configure(direction="max", top=2)
    project.write_script(benchmark="lines = [f'mean: {100 / level}']")
    rows = [
        (0, 0, score, encode_params(make_acf(str(score), score / 100))) for score in (90, 110, 50)
    ]
    project.write({"tuning/results.csv": format_csv([HEADER, *rows])})
    result = project.run("--trials-per-launch", "100")
    assert result.decisions == {"line 2": "REJECTED:slower", "line 3": "KEPT"}
    assert "higher is better" in project.read_report()


def test_units_are_converted_before_comparing(project):
    """Seen in other tools: a harness changed its time unit."""
    project.write_script(benchmark="lines = ['mean: 990 ns']")
    project.write_results(
        make_acf("us", benchmark="lines = ['mean: 1.1 us']"),
        make_acf("rate", benchmark="lines = ['mean: 1.1 GB/s']"),
    )
    result = project.run("--trials-per-launch", "100")
    assert result.decisions == {"line 2": "REJECTED:slower", "line 3": "REJECTED:bad-output"}
    assert result.target["candidates"][0]["gain"] == pytest.approx(-0.1)


def test_single_scores_get_100_trials_a_side_after_50_warmup_processes(project):
    project.write_script(benchmark="lines = [f'took {level:e} s']")
    project.write_results(FAST)
    assert project.run("--score-regex", r"took ([0-9.]+)").status == 0
    stages = [round_["stage"] for round_ in project.evidence["rounds"] for _ in round_["launches"]]
    assert stages.index("confirm") >= 50 and stages.count("confirm") == 200


def test_scores_that_differ_only_in_their_last_digit_confirm_nothing(project):
    project.write_script(noise=0, benchmark="lines = [f'mean: {0.01151 * level:.3f} ms']")
    project.write_results(make_acf("marginal", 1.002))
    result = project.run("--trials-per-launch", "100")
    assert result.decisions == {"line 2": "REJECTED:inconclusive"}


def test_a_slower_best_fails_and_keeps_the_published_files(project):
    """Seen in other tools: an autotuner chose something slower than no tuning."""
    project.write({"tuning/best.acf": make_acf("old", 0.99), "tuning/best.provenance.json": "{}"})
    before = project.published_files
    project.write_results(make_acf("best", 0.95), make_acf("worse", 0.9), baseline=1.0)
    result = project.run()
    assert result.status == 1 and result.decisions["line 2"] == "REJECTED:slower"
    assert project.published_files == before and len(project.log) == 3
    assert project.read_report().startswith("### ❌ tuning")


def test_several_targets_publish_those_that_pass_and_exit_with_the_worst(project):
    tables = "".join(
        f"[targets.{name}]\n" + format_toml(candidates=f"{name}/r.csv") for name in "ab"
    )
    files = {"a/r.csv": make_results_csv(FAST), "b/r.csv": make_results_csv(make_acf("same"))}
    project.write({"acf-gate.toml": make_config(candidates=None) + tables, **files})
    assert project.run().status == 1
    assert (project.root / "a/best.acf").exists() and not (project.root / "b/best.acf").exists()
    assert "✅" in project.read_report("a/report.md") and "❌" in project.read_report("b/report.md")
    assert project.run("--target", "a").status == 0
    project.run("--target", "bb").assert_error("unknown-target", "`bb`", "`b`")


def test_mixed_winner_publishes_its_knobs_and_a_later_plain_one_removes_them(project):
    project.write_results(({"speedup": 1.06}, make_acf("idle")), {"speedup": 1.02})
    assert project.run().decisions["line 2"] == "KEPT"
    assert json.loads(project.published_files["best.user_space.json"]) == {"speedup": 1.06}
    assert project.evidence["verdict"]["ablation"]

    project.write_results(make_acf("plain", 1.15))
    assert project.run().decisions == {"line 2": "KEPT", "shipped": "REJECTED:outranked"}
    assert "best.user_space.json" not in project.published_files

    project.write_results({"speedup": 1.3})
    assert project.run().decisions["line 2"] == "KEPT"
    assert project.published_files.keys() == {"best.user_space.json", "best.provenance.json"}


def test_the_published_acf_wins_a_tie_and_drift_is_noted(project):
    project.write_results(FAST)
    project.run()
    project.write_results(make_acf("tied", 1.051))
    project.write_script(benchmark="lines[0]['samples'] = [1.2 * x for x in lines[0]['samples']]")
    result = project.run()
    assert result.status == 0 and project.published_files["best.acf"] == FAST
    assert result.decisions == {"shipped": "KEPT", "line 2": "REJECTED:shipped-is-as-good"}
    assert [row["role"] for row in project.log] == ["candidate", "shipped", "candidate"]
    assert any("drift" in note for note in result.target["notes"])


@pytest.mark.parametrize(
    ("published", "status", "reason"),
    [
        (FAST, 0, None),
        (make_acf("idle"), 0, "below-threshold"),
        (make_acf("slow", 0.95), 1, "slower"),
        (make_acf("wrong", 1.1, check="sys.exit(1)"), 1, "wrong-result"),
        (make_acf("uneven", cases={"a": 1.5, "b": 1.5, "c": 0.5}), 1, "case-regression"),
        (b"for an older ptxas", 1, "build-failed"),
    ],
    ids=["helps", "idle", "slow", "wrong", "uneven", "refused"],
)
def test_recheck(project, published, status, reason):
    project.write_script(cases=dict.fromkeys("abc", 1))
    project.write({"tuning/best.acf": published})
    result = project.run("--recheck")
    assert (result.status, project.published_files) == (status, {"best.acf": published})
    assert [outcome["reason"] for outcome in project.evidence["verdict"]["outcomes"]] == [reason]


def test_the_front_is_shown_with_the_source_of_each_number(project):
    scores = [(0.90, 128), (0.91, 96), (0.95, 64), (0.96, 100), (0.5, 255)]
    rows = [
        (time, registers, encode_params(make_acf(str(registers), 1.05)))
        for time, registers in scores
    ]
    project.write({"tuning/results.csv": format_csv([("score_1", "score_2", "params"), *rows])})
    result = project.run("--limits", "score_2 <= 128", "--tie-break", "score_2", "--tie", "2%")
    assert result.decisions.keys() == {"line 2", "line 3", "line 4"}
    assert result.decisions["line 4"] == "KEPT"
    assert (
        "| score_1 (search) | score_2 (search) | Candidate | Gain (measured) |"
        in project.read_report()
    )
    assert "Pareto front" in project.read_report("report.html")


def test_noise_alone_is_rarely_reported_as_drift(project):
    project.write_results(FAST, make_acf("slow", 0.9))
    project.write_script(noise=0.015, samples=10)
    notes = []
    for _ in range(25):
        project.write(dict.fromkeys(f"tuning/{name}" for name in project.published_files))
        notes += project.run().target["notes"]
    assert sum("drift" in note for note in notes) <= 1


def test_a_mixed_winner_that_fails_in_its_ablation_is_replaced(project):
    late = "knobs and os.path.exists(m) and sys.exit(1); knobs or open(m, 'w')"
    marker = f"m = '{project.parent_directory}/parts'; "
    project.write_results(({"speedup": 1.1}, make_acf("mixed", benchmark=marker + late)), FAST)
    assert project.run().decisions == {"line 2": "REJECTED:run-failed", "line 3": "KEPT"}


def test_result_file_is_read_from_each_arms_own_copy(project):
    project.configure(result_file="out/times.jsonl")
    project.write({"out/times.jsonl": '{"case": "existing", "samples": [1]}\n'})
    project.write_script(
        benchmark="print(json.dumps(lines.pop()), file=open('out/times.jsonl', 'a'))"
    )
    project.write_results(FAST, make_acf("silent", 2, benchmark=""))
    assert project.run().decisions == {"line 2": "KEPT", "line 3": "REJECTED:bad-output"}
    assert (project.root / "out/times.jsonl").read_text().count("\n") == 1
    project.run("--result-file", "../times").assert_error("invalid-setting", "../times")


def test_constant_integer_times_confirm_nothing_finer_than_their_last_digit(project):
    project.write_script(noise=0, benchmark="lines = [f'mean: {11.51 * level:.0f} us']")
    project.write_results(make_acf("marginal", 1.002))
    assert project.run("--trials-per-launch", "100").status == 1


@pytest.mark.parametrize(("baseline", "is_flagged"), [(1, True), (45, False)])
def test_a_huge_gain_is_implausible_unless_the_search_measured_it_too(
    project, baseline, is_flagged
):
    project.write_results(make_acf("implausible", 50), baseline=baseline)
    assert project.run().status == 0
    headline, _, warning = project.read_report().partition("| Candidate")[0].partition("\n")
    assert ("implausible" in headline, "implausible" in warning) == (is_flagged, is_flagged)


@pytest.mark.parametrize(("top", "status"), [("auto", 0), ("5", 1)])
def test_more_rows_are_measured_when_the_first_do_not_reproduce(project, top, status):
    project.write_results(*(make_acf(str(index)) for index in range(7)), FAST, baseline=1)
    result = project.run("--top", top)
    assert (result.status, len(result.decisions), len(project.log)) == (
        status,
        *[5 if status else 8] * 2,
    )
    assert project.run_command("report", ".acf-gate").status == status


def test_a_case_that_is_named_after_a_variable_can_be_held_out(project):
    project.variables["DTYPE"] = "bfloat16"
    project.write_script(cases={"n=1 bfloat16": 1, "n=2": 1})
    project.write_results(FAST)
    assert project.run("--holdout", "*bfloat16").status == 0
    assert [case["held_out"] for case in project.evidence["cases"]] == [True, False]

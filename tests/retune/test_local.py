"""`acf-gate retune`, and the choice of targets."""

import json
import time

import pytest

from tests.retune.support import FAST, SAME, make_targets_config
from tests.support.project import make_acf, make_results_csv, run_git
from tests.support.triton_project import read_provenance, write_triton_project
from validator.retune.budget import Deadline


def run_retune(project, *arguments):
    """Return each target's result, in the order of their completion."""
    completed = project.run_command("retune", "--json", *arguments)
    assert completed.status == 0, completed.stderr
    return {result["target"]: result for result in json.loads(completed.stdout)["targets"]}


def commit_files(project):
    for arguments in (["init"], ["add", "."], ["commit", "-m", "change"]):
        run_git(project.root, *arguments)


def test_faded_targets_come_by_lost_gain_and_untuned_ones_last(project, stand_in_compileiq):
    fades = "if 'HAS_FADED' in env: lines[0]['samples'] = [x * %s for x in lines[0]['samples']]"
    acfs = {
        "small": make_acf("small", 1.3, benchmark=fades % 1.05),
        "large": make_acf("large", 1.2, benchmark=fades % 1.15),
        "current": FAST,
    }
    project.write({f"{name}/r.csv": make_results_csv(acf) for name, acf in acfs.items()})
    project.write({"acf-gate.toml": make_targets_config(*acfs)})
    assert project.run().status == 0
    project.variables["HAS_FADED"] = "1"
    time.sleep(1)  # the log's timestamps are in seconds
    assert project.run("--recheck").status == 0
    project.write({"acf-gate.toml": make_targets_config("new", *acfs)})

    better = make_acf("better", 1.12)
    project.variables |= stand_in_compileiq(better)
    results = run_retune(project)
    assert list(results) == ["current", "large", "small", "new"]
    records = [result["record"] for result in results.values()]
    assert [record and (record["cause"], record["outcome"]) for record in records] == [
        None,
        ("faded", "gain"),
        ("faded", "no-gain"),
        ("untuned", "gain"),
    ]
    published = {name: (project.root / name / "best.acf").read_bytes() for name in results}
    assert published == acfs | {"large": better, "new": better}
    assert better.hex() in (project.root / "large/r.csv").read_text()
    assert (project.root / "small/r.csv").read_text() == make_results_csv(acfs["small"])


def test_an_uncommitted_edit_is_searched_again(project, stand_in_compileiq):
    project.variables |= stand_in_compileiq(SAME)
    commit_files(project)
    states = [run_retune(project)["tuning"]["state"] for _ in range(2)]
    project.write_script(noise=0.001)
    assert [*states, run_retune(project)["tuning"]["state"]] == ["searched", "recorded", "searched"]


def test_without_compileiq_previous_candidates_are_tried_and_nothing_is_recorded(project):
    project.run_command("retune").assert_error("compileiq-missing")
    project.write_results(SAME)
    project.run_command("retune").assert_error("compileiq-missing")
    assert not (project.root / "tuning/retune.json").exists()
    project.write_results(SAME, FAST)
    assert run_retune(project)["tuning"]["record"]["outcome"] == "gain"
    assert project.published_files["best.acf"] == FAST


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ('{"version": 2}', "unknown-version"),
        ('{"version": 1}', "invalid-retune-record"),
        ("<<<<<<<", "invalid-retune-record"),
    ],
)
def test_an_unreadable_record_fails_only_its_target(project, stand_in_compileiq, content, code):
    project.variables |= stand_in_compileiq(FAST)
    project.write({"acf-gate.toml": make_targets_config("a", "b"), "a/retune.json": content})
    project.run_command("retune").assert_error(code, "a/retune.json")
    assert (project.root / "a/retune.json").read_text() == content
    assert (project.root / "b/best.acf").read_bytes() == FAST


def test_other_files_in_the_report_directory_are_kept(project, stand_in_compileiq):
    project.variables |= stand_in_compileiq(SAME)
    project.write({"docs/retune/notes.md": "mine"})
    run_retune(project, "--report-dir=docs")
    assert (project.root / "docs/retune/notes.md").read_text() == "mine"


def test_a_report_directory_outside_the_tree_is_refused_untouched(project, stand_in_compileiq):
    project.variables |= stand_in_compileiq(SAME)
    project.write({"../out/evidence.json": "{}"})
    project.run_command("retune", "--report-dir=../out").assert_error("unsafe-path")
    assert (project.root / "../out/evidence.json").exists()


def test_an_os_error_fails_only_its_target(project, stand_in_compileiq):
    project.variables |= stand_in_compileiq(FAST)
    project.write({"acf-gate.toml": make_targets_config("a", "b"), ".acf-gate/a/search": ""})
    project.run_command("retune").assert_error("os-error", "a/search")
    assert (project.root / "b/best.acf").read_bytes() == FAST


@pytest.mark.parametrize(
    ("elapsed", "target_budget", "expected"),
    [(0, 600, 600), (0, 3600, 1200), (2000, 600, 600), (2500, 600, 0), (1300, 3600, 0)],
)
def test_a_search_starts_only_if_it_fits_whole(elapsed, target_budget, expected):
    start = time.time() - elapsed
    deadline = Deadline.parse_interval(Deadline(start, start + 3600).format_interval())
    assert deadline.allocate_search(target_budget) == expected


@pytest.mark.real_processes
def test_an_outdated_acf_is_removed_and_a_comment_repeats_no_search(project, stand_in_compileiq):
    write_triton_project(project, "report_time(launch(128))", "verify(128)")
    project.write_results(make_acf("old", 1.2, ptxas=["-O0"], wrong_at=[256]))
    assert project.run().status == 0 and read_provenance(project)["bound_kernels"]

    write_triton_project(project, "report_time(launch(256))", "verify(256)")
    project.variables |= stand_in_compileiq(make_acf("same", ptxas=["-O1"]))
    record = run_retune(project)["tuning"]["record"]
    assert (record["cause"], record["outcome"]) == ("outdated", "no-gain")
    assert record["removed_acf"] and not project.published_files

    write_triton_project(project, "report_time(launch(256))  # a comment", "verify(256)")
    assert run_retune(project)["tuning"]["state"] == "recorded"

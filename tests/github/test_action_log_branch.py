"""Re-checks on the default branch, kept on `acf-gate-log` beside a page."""

import csv
import io
import json
import re
import shutil
from unittest.mock import Mock
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.support.action_scenarios import FAST, TWO_TARGETS, WINNER
from tests.support.fake_github import LOG_BRANCH
from tests.support.logs import (
    NOW,
    create_error_row,
    create_log,
    create_published_files,
    create_recheck_row,
    get_concerns,
    run_status,
)
from tests.support.project import make_config, run_git
from validator.model.arms import compute_sha256
from validator.reports.history_page import MAX_POINT_COUNT, render_history_files
from validator.storage.artifact_status import ArtifactInventory

WRONG = {"kernel.json": json.dumps({"check": "sys.exit(bool(call['name']))"})}


def build_fast_artifacts(directory="tuning", **fields):
    defaults = {"sha256": compute_sha256(FAST), "gpu": "", "ptxas_release": ""}
    return create_published_files(directory, **defaults | fields) | {f"{directory}/best.acf": FAST}


@pytest.fixture(autouse=True)
def disable_delays(monkeypatch):
    monkeypatch.setattr("validator.github.log_branch.MAX_JITTER_SECONDS", 0)
    monkeypatch.setattr("validator.github.retry.BACKOFF_SECONDS", (0, 0, 0, None))


def list_paths(fake_github):
    return fake_github.run_git("ls-tree", "-r", "--name-only", LOG_BRANCH).split()


def read_rows(fake_github):
    logs = (
        fake_github.read_file(path, LOG_BRANCH)
        for path in list_paths(fake_github)
        if path.startswith("log/")
    )
    return [row for data in logs for row in csv.DictReader(io.StringIO(data.decode()))]


def read_page(fake_github):
    return fake_github.read_file("README.md", LOG_BRANCH).decode()


def test_rechecks_are_recorded_on_an_orphan_branch(runner, fake_github, project):
    before = fake_github.commit(build_fast_artifacts(), "main")
    assert runner.run("schedule", http=True).status == 0
    head = fake_github.commit(WRONG, "main")
    assert runner.run("push", before=before).status == 1

    assert [(row["commit"], row["decision"]) for row in read_rows(fake_github)] == [
        (before, "KEPT"),
        (head, "REJECTED:wrong-result"),
    ]
    assert read_rows(fake_github)[0]["run_url"].endswith("/actions/runs/99")
    assert fake_github.get_tip("main") == head and not {*fake_github.list_history(head)} & {
        *fake_github.list_history(fake_github.get_tip(LOG_BRANCH))
    }
    (plot,) = re.findall(r"\((plots/.*)\)", read_page(fake_github))
    assert plot in list_paths(fake_github) and "wrong-result" in read_page(fake_github)

    project.root = project.parent_directory / "clone"
    run_git(
        project.parent_directory, "clone", "--single-branch", str(fake_github.directory), "clone"
    )
    (note,) = run_status(project)["notes"]
    run_git(project.root, *note.split("`")[1].split()[1:])
    assert get_concerns(run_status(project)["targets"][0]) == ["failed"]


def test_only_default_branch_rechecks_are_recorded(runner, fake_github):
    before = fake_github.commit(build_fast_artifacts(), "main")
    fake_github.commit(WRONG)
    jobs = [runner.run(), runner.run("merge_group")]
    jobs.append(runner.run("push", before=before, sha=fake_github.get_tip()))
    assert [job.status for job in jobs] == [1, 1, 1] and not fake_github.get_tip(LOG_BRANCH)


def test_new_candidates_do_not_query_the_log_branch(runner, fake_github):
    fake_github.commit(WINNER, "main")
    assert runner.run("workflow_dispatch").status == 0
    assert not any(LOG_BRANCH in json.dumps(exchange.request) for exchange in fake_github.exchanges)


def test_compiler_mismatch_is_recorded(runner, fake_github, project):
    ptxas = project.parent_directory / "ptxas"
    ptxas.write_text("#!/bin/sh\necho tools, release 13.4, V1\n")
    ptxas.chmod(0o755)
    fake_github.commit(build_fast_artifacts(ptxas_release="13.3", days=1), "main")
    assert runner.run("schedule", ptxas=str(ptxas)).status == 2
    assert [row["decision"] for row in read_rows(fake_github)] == ["ERROR"]
    assert "13.4" in read_page(fake_github)


def test_publish_records_each_shard_once_including_a_missing_shard(runner, fake_github):
    fake_github.commit(
        {"acf-gate.toml": TWO_TARGETS} | build_fast_artifacts("a") | build_fast_artifacts("b"),
        "main",
    )
    shard = runner.run("schedule", command="measure", target="a")
    assert not fake_github.get_tip(LOG_BRANCH)
    for _ in range(2):
        publish = runner.create_job("schedule", command="publish")
        shutil.copytree(shard.workspace / ".acf-gate", publish.workspace / ".acf-gate")
        assert publish.run().status == 2
    assert [row["decision"] for row in read_rows(fake_github) if row["target"] == "a"] == ["KEPT"]
    assert {row["decision"] for row in read_rows(fake_github) if row["target"] == "b"} == {"ERROR"}


@pytest.mark.parametrize("route", ["add_ref", "log_mutation"])
def test_concurrent_jobs_lose_no_row(runner, fake_github, route):
    settings = {f"{name}.toml": make_config(candidates=f"{name}/r.csv") for name in "ab"}
    fake_github.commit(settings | build_fast_artifacts("a") | build_fast_artifacts("b"), "main")
    # The other job's work is done, and lands just before this one's request.
    assert runner.run("schedule", config="b.toml", name="b").status == 0
    other_tip = fake_github.get_tip(LOG_BRANCH)
    fake_github.move_branch(
        LOG_BRANCH, None if route == "add_ref" else fake_github.list_history(other_tip)[-1]
    )
    fake_github.hooks[route] = lambda: fake_github.move_branch(LOG_BRANCH, other_tip)
    job = runner.run("schedule", config="a.toml", name="a")
    assert (job.status, fake_github.hooks) == (0, {}) and "::warning" not in job.log
    assert [row["target"] for row in read_rows(fake_github)] == ["b", "a"]
    assert read_page(fake_github).count("(plots/") == 2


def test_lost_response_duplicates_no_row(runner, fake_github):
    fake_github.commit(build_fast_artifacts(), "main")
    for route in ("add_ref", "log_mutation"):
        fake_github.inject_fault(route, 502, after=True)
    assert "::warning" not in runner.run("schedule").log and len(read_rows(fake_github)) == 1


@pytest.mark.parametrize(("route", "status"), [("add_ref", 403), ("log_mutation", 500)])
def test_log_branch_error_does_not_change_the_verdict(runner, fake_github, route, status):
    head = fake_github.commit(build_fast_artifacts(), "main")
    fake_github.inject_fault(route, status, times=99)
    job = runner.run("schedule")
    assert (job.status, job.outputs["verdict"], fake_github.get_state(head)) == (
        0,
        "pass",
        "success",
    )
    assert job.commands[-1].startswith("::warning") and LOG_BRANCH in job.summary


def test_page_error_loses_no_row_and_unused_plots_are_deleted(runner, fake_github, monkeypatch):
    fake_github.commit(build_fast_artifacts(), "main")
    fake_github.commit({"plots/removed.svg": "<svg/>"}, LOG_BRANCH)
    with monkeypatch.context() as broken:
        broken.setattr(
            "validator.github.log_branch.render_history_files", Mock(side_effect=MemoryError)
        )
        job = runner.run("schedule")
    assert (job.status, len(read_rows(fake_github))) == (0, 1) and "out-of-memory" in job.summary
    runner.run("schedule", seed="2")
    assert len(read_rows(fake_github)) == 2 and "plots/removed.svg" not in list_paths(fake_github)


def render_page(name, files):
    inventory = ArtifactInventory({"tuning": name}, files.get, {})
    status = inventory.get_status(name, "tuning", NOW)
    return render_history_files(
        {status: inventory.get_trend(status, MAX_POINT_COUNT)}, [], "c" * 40, NOW
    )


def test_user_text_is_escaped_in_the_page_and_plot():
    text = "<script>x</script> | ![a](http://b) @team `\n# h"
    history = create_log(create_recheck_row(2, None, text), create_error_row(1) | {"error": text})
    files = render_page(
        text, create_published_files(gpu=text, gpus=["*"]) | {"tuning/validation-log.csv": history}
    )
    html = MarkdownIt("commonmark").enable("table").render(files.pop("README.md").decode())
    counts = [html.count(tag) for tag in ("<script", "<img", "<a ", "<h1", "<td")]
    assert counts == [0, 1, 1, 1, 8]
    ((path, plot),) = files.items()
    assert re.fullmatch(r"plots/[\w-]+\.svg", path)
    assert ElementTree.fromstring(plot)[0].text.startswith("<script>x</script>")


def test_plot_coordinates_match_gains_and_intervals():
    history = create_log(
        create_recheck_row(60, 0.04), create_recheck_row(30, -0.02, "slower", spread=0.02)
    )
    *_, plot = sorted(
        render_page("a", create_published_files() | {"tuning/validation-log.csv": history}).items()
    )
    marks = {
        (element.tag.partition("}")[2], element.get("class").split()[1]): element.attrib
        for element in ElementTree.fromstring(plot[1])
        if element.get("class", "").startswith("mark")
    }
    dots, bars = (
        [marks[tag, style] for style in ("win", "passed", "bad")] for tag in ("circle", "line")
    )
    x, y = ([float(dot[axis]) for dot in dots] for axis in ("cx", "cy"))
    assert (x[1] - x[0]) / (x[2] - x[0]) == pytest.approx(40 / 70, abs=0.01)
    assert (y[1] - y[0]) / (y[2] - y[0]) == pytest.approx(1 / 7, abs=0.01) and y[0] < y[2]
    lengths = [float(bar["y1"]) - float(bar["y2"]) for bar in bars]
    assert lengths[2] == pytest.approx(2 * lengths[0], abs=0.5)

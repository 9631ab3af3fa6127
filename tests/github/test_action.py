"""`entrypoint.py` against the fake GitHub: what is due, what is posted, and what is reused."""

import json
import re
import sys

import pytest

from tests.support.action_scenarios import (
    BEST,
    CSV,
    FAST,
    LOSER,
    TWO_TARGETS,
    WINNER,
    merge_validated,
)
from tests.support.project import make_acf, make_config, run_git
from tests.support.runner import ENTRY_POINT
from validator.action import OUTPUTS


@pytest.mark.real_processes
def test_pass_creates_one_commit_comment_and_status(runner, fake_github):
    head = fake_github.commit(WINNER)
    job = runner.run()

    assert job.status == 0 and fake_github.run_git("rev-parse", "topic^") == head
    assert fake_github.run_git("diff", "--name-only", "topic^", "topic").split() == [
        "tuning/.gitattributes",
        BEST,
        "tuning/best.provenance.json",
        "tuning/validation-log.csv",
    ]
    assert fake_github.read_file(BEST) == FAST
    assert json.loads(fake_github.read_file("tuning/best.provenance.json"))["commit"] == head
    assert fake_github.get_state(head) == fake_github.get_state(fake_github.get_tip()) == "success"
    (comment,) = fake_github.comments
    first_line = comment["body"].partition("\n")[0]
    assert first_line in job.summary
    outputs = job.outputs
    assert outputs.keys() == OUTPUTS.keys() - {"pull-request"}  # only retune sets it
    assert (outputs["verdict"], outputs["commit"]) == ("pass", fake_github.get_tip())
    assert 0.04 < float(outputs["gain-low"]) < float(outputs["gain"]) < float(outputs["gain-high"])
    assert (job.workspace / outputs["report-dir"] / "report.html").exists()
    assert [line.split()[0] for line in job.commands] == ["::notice"]
    assert len(fake_github.exchanges) <= 18


def test_failure_commits_nothing_and_increments_the_attempt(runner, fake_github):
    head = fake_github.commit(LOSER)
    job = runner.run()
    assert (job.status, fake_github.get_tip(), fake_github.get_state()) == (1, head, "failure")
    assert job.commands[0].startswith("::error") and job.outputs["gain"] == ""

    runner.run(seed="2")
    fake_github.commit({"README.md": "try again"})
    job = runner.run()
    assert json.loads(job.read_report("evidence.json"))["rules"]["attempt"] == 3
    (comment,) = fake_github.comments
    assert "1/9" in comment["body"]

    fake_github.commit(WINNER)
    assert runner.run().status == 0 and "1/9" not in comment["body"]


def test_stale_comment_is_replaced(runner, fake_github):
    for broken in (LOSER, {"acf-gate.toml": "top = "}):
        fake_github.commit(broken)
        assert runner.run().status
        fake_github.commit({path: fake_github.read_file(path, "main") for path in broken})
        job = runner.run()
        (comment,) = fake_github.comments
        assert job.status == 0 and comment["body"].startswith(job.summary)


def test_removed_target_is_reported(runner, fake_github):
    fake_github.commit({"acf-gate.toml": TWO_TARGETS, "a/r.csv": "", "b/r.csv": ""}, "main")
    fake_github.commit({"acf-gate.toml": TWO_TARGETS.partition("[targets.b]")[0]})
    assert runner.run().status == 0 and re.search(r"\bb\b", fake_github.comments[0]["body"])


def test_own_commit_docs_push_and_rebase_reuse_the_pass(runner, fake_github, project):
    fake_github.commit(WINNER)
    runner.run()
    call_count, comment = len(project.read_calls(None)), fake_github.comments[0]["body"]

    def rebase():
        fake_github.commit({"docs/new.txt": "text"}, "main")
        fake_github.force_push(fake_github.create_squash_commit())

    for push in (fake_github.get_tip, lambda: fake_github.commit({"README.md": "docs"}), rebase):
        push()
        head, job = fake_github.get_tip(), runner.run()
        assert (job.status, fake_github.get_tip(), fake_github.get_state()) == (0, head, "success")
        assert job.outputs["due"] == "false"
    assert runner.run("merge_group").status == 0
    assert len(project.read_calls(None)) == call_count and [
        comment["body"] for comment in fake_github.comments
    ] == [comment]

    fake_github.commit({"kernel.json": '{"noise": 0.001}'})
    assert runner.run().status == 0 and len(project.read_calls(None)) > call_count


def test_nothing_due_imports_no_numerical_library(runner, fake_github):
    fake_github.commit({"README.md": "text"})
    job = runner.create_job().run([sys.executable, "-X", "importtime", *ENTRY_POINT[1:]])
    assert (job.status, fake_github.get_state(), fake_github.comments) == (0, "success", [])
    imported = {line.split("|")[-1].strip() for line in job.log.splitlines()}
    assert "github" in imported and not imported & {"numpy", "scipy", "pandas", "pydantic"}
    assert job.outputs["due"] == "false"


@pytest.mark.parametrize(
    ("change", "status", "due"),
    [
        ({"kernel.json": "{ }"}, 0, "true"),
        ({"kernel.json": json.dumps({"check": "sys.exit(bool(call['name']))"})}, 1, "true"),
        ({"acf-gate.toml": make_config(threshold="20%")}, 0, "true"),
        ({"acf-gate.toml": make_config(sources=["kernal.py"])}, 0, "false"),
        ({"docs/page.md": "text"}, 0, "false"),
        ({BEST: None}, 0, "false"),
    ],
    ids=["sources", "incorrect", "settings", "typo", "docs", "deleted"],
)
def test_recheck_commits_nothing(runner, fake_github, change, status, due):
    merge_validated(runner, fake_github)
    head = fake_github.commit(change)
    job = runner.run()
    assert (job.status, fake_github.get_tip()) == (status, head) and job.outputs["due"] == due


def test_sources_limit_which_changes_are_due(runner, fake_github):
    merge_validated(
        runner, fake_github, WINNER | {"acf-gate.toml": make_config(sources=["kernel.*"])}
    )
    fake_github.commit({"other.py": "pass"})
    assert runner.run().outputs["due"] == "false"
    fake_github.commit({"kernel.json": None, "moved.json": "{}"})
    assert runner.run(command="plan").outputs["due"] == "true"


@pytest.mark.parametrize(
    ("published", "edited", "status", "after"),
    [
        (None, FAST, 0, FAST),
        (None, make_acf("idle"), 1, make_acf("idle")),
        (FAST, make_acf("idle"), 0, FAST),
    ],
    ids=["faster", "no gain", "base is faster"],
)
def test_edited_acf_is_validated_as_a_candidate(
    runner, fake_github, published, edited, status, after
):
    fake_github.commit(LOSER | ({BEST: published} if published else {}), "main")
    fake_github.commit({BEST: edited})
    assert (runner.run().status, fake_github.read_file(BEST)) == (status, after)


@pytest.mark.parametrize("left_by_checkout", [False, True])
def test_merge_is_fetched_with_the_token_into_a_shallow_checkout(
    runner, fake_github, left_by_checkout
):
    fake_github.commit({BEST: make_acf("old", 1.2)}, "main")
    fake_github.commit(WINNER | {BEST: make_acf("edited")})
    job = runner.create_job(http=True)
    if left_by_checkout:
        run_git(
            job.workspace,
            "config",
            f"http.{fake_github.server_url}/.extraheader",
            "AUTHORIZATION: basic x",
        )
    assert (
        job.run().status == 0
        and fake_github.fetch_count
        and fake_github.read_file(BEST) == make_acf("old", 1.2)
    )
    assert run_git(job.workspace, "rev-parse", "--is-shallow-repository") == "true"


def test_default_checkout_needs_no_fetch(runner, fake_github):
    fake_github.commit(WINNER)
    assert (runner.run(ref="merge", depth=2, http=True).status, fake_github.fetch_count) == (0, 0)


def test_winner_without_knobs_deletes_the_knobs_file(runner, fake_github):
    fake_github.commit({BEST: make_acf("old"), "tuning/best.user_space.json": '{"a": 1}'}, "main")
    fake_github.commit(WINNER)
    assert runner.run().status == 0 and fake_github.read_file("tuning/best.user_space.json") is None


@pytest.mark.parametrize("event", ["merge_group", "push", "schedule", "workflow_dispatch"])
def test_other_events_validate_without_committing(runner, fake_github, event):
    before = fake_github.get_tip("main")
    branch = "topic" if event == "merge_group" else "main"
    head = fake_github.commit(WINNER | {BEST: FAST}, branch)
    job = runner.run(event, before=before)
    assert (job.status, fake_github.get_tip(branch), fake_github.get_state(head)) == (
        0,
        head,
        "success",
    )
    assert (
        job.outputs["gain"]
        and not fake_github.comments
        and not fake_github.count_requests("mutation")
    )


def test_push_of_a_merge_reuses_its_pass(runner, fake_github):
    before = merge_validated(runner, fake_github)
    assert runner.run("push", before=before).outputs["due"] == "false"


def test_pull_request_target_is_rejected(runner, fake_github):
    runner.run("pull_request_target").ran.assert_error("unsupported-event", "pull_request_target")
    assert fake_github.exchanges == []


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({"acf-gate.toml": make_config(candidates="typo.csv")}, "candidates-not-found"),
        ({"acf-gate.toml": "top = "}, "invalid-config"),
    ],
)
def test_error_posts_a_status_and_a_comment(runner, fake_github, files, code):
    fake_github.commit(files)
    job = runner.run()
    assert (job.status, fake_github.get_state(), job.outputs["verdict"]) == (2, "error", "error")
    assert code in fake_github.comments[0]["body"] and code in job.summary


def test_checkout_of_another_commit_is_rejected(runner, fake_github):
    fake_github.commit(WINNER)
    job = runner.create_job()
    run_git(job.workspace, "commit", "--allow-empty", "-m", "the test merge")
    job.run().ran.assert_error("checkout-mismatch", job.tested_commit[:12])


def test_targets_share_one_comment_and_one_commit(runner, fake_github):
    head = fake_github.commit(
        {"acf-gate.toml": TWO_TARGETS, "a/r.csv": WINNER[CSV], "b/r.csv": LOSER[CSV]}
    )
    assert runner.run().status == 1 and fake_github.run_git("rev-parse", "topic^") == head
    assert (
        fake_github.read_file("a/best.acf"),
        fake_github.read_file("b/best.acf"),
        fake_github.get_state(),
    ) == (FAST, None, "failure")
    assert len(fake_github.comments) == 1

    fake_github.commit({"b/r.csv": WINNER[CSV]})
    job = runner.run()
    assert job.status == 0 and json.loads(job.outputs["matrix"])["target"] == ["b"]
    assert len(fake_github.comments) == 1


def test_named_jobs_have_separate_comments_and_statuses(runner, fake_github):
    fake_github.commit(
        {"acf-gate.toml": TWO_TARGETS, "a/r.csv": LOSER[CSV], "b/r.csv": WINNER[CSV]}
    )
    failed, _ = runner.run(target="a"), runner.run(target="b")
    states = [fake_github.get_state(failed.head, f"acf-gate/{name}") for name in "ab"]
    assert states == ["failure", "success"] and fake_github.get_state(failed.head) is None
    assert ["❌" in comment["body"] for comment in fake_github.comments] == [True, False]


def test_unnamed_job_does_not_overwrite_another_jobs_failure(runner, fake_github):
    fake_github.commit(
        {
            "acf-gate.toml": make_config(candidates=None),
            "a/r.csv": LOSER[CSV],
            "b/r.csv": WINNER[CSV],
        }
    )
    failed, passed = runner.run(candidates="a/r.csv"), runner.run(candidates="b/r.csv")
    assert (failed.status, passed.status, len(fake_github.comments)) == (1, 0, 2)
    assert (
        fake_github.get_state(failed.head)
        == fake_github.get_state(fake_github.get_tip())
        == "failure"
    )

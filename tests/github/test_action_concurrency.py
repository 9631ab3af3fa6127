"""Cancellation after the commit, and jobs that write the same status concurrently."""

import json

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
from tests.support.gpus import GPU_NAMES, simulate_gpu
from tests.support.project import make_config
from tests.support.variants import FILES
from validator.errors import Interrupted
from validator.github.client import Client

WRITES_AFTER_COMMIT = 4  # the target's status, the job's status on both commits, the comment


@pytest.mark.parametrize("completed_writes", range(WRITES_AFTER_COMMIT))
def test_cancellation_after_the_commit_loses_nothing(
    runner, fake_github, project, monkeypatch, completed_writes
):
    fake_github.login = "gate[bot]"
    head, original_write = fake_github.commit(WINNER), Client._write
    remaining = iter(range(completed_writes + 1))

    def write_then_cancel(*arguments):
        response = original_write(*arguments)
        if fake_github.get_tip() != head and next(remaining) == completed_writes:
            raise Interrupted
        return response

    with monkeypatch.context() as patch:
        patch.setattr(Client, "_write", write_then_cancel)
        cancelled = runner.run()
    assert cancelled.status == 2 and cancelled.read_report("report.html")
    (comment,) = fake_github.comments
    body, commit, call_count = comment["body"], fake_github.get_tip(), len(project.read_calls(None))
    assert "KEPT" in body and fake_github.read_file(BEST) == FAST

    assert (runner.run().status, fake_github.get_state()) == (0, "success")
    assert (fake_github.get_tip(), len(project.read_calls(None))) == (commit, call_count)
    assert [comment["body"] for comment in fake_github.comments] == [body]


def test_run_on_the_gates_commit_reuses_failures_until_it_is_rerun(runner, fake_github, project):
    files = {"acf-gate.toml": TWO_TARGETS, "a/r.csv": WINNER[CSV], "b/r.csv": LOSER[CSV]}
    head = fake_github.commit(files)
    assert runner.run().status == 1
    body, call_count = fake_github.comments[0]["body"], len(project.read_calls(None))

    job = runner.run(before=head, sender=fake_github.login)
    assert (job.status, fake_github.get_state()) == (1, "failure")
    assert (len(project.read_calls(None)), fake_github.comments[0]["body"]) == (call_count, body)

    rerun = runner.create_job(before=head, sender=fake_github.login)
    rerun.variables["GITHUB_RUN_ATTEMPT"] = "2"
    assert json.loads(rerun.run().read_report("b/evidence.json"))["rules"]["attempt"] == 2


def replay_before_final_status(fake_github, monkeypatch, statuses):
    """Post `statuses` between a job's last read and the final status that it derives from it."""
    original_post = Client.post_status

    def post_status(client, commit, status):
        if status.context == "acf-gate" and status.description != "measuring":
            while statuses:
                fake_github.add_status(commit, statuses.pop(0))
        original_post(client, commit, status)

    monkeypatch.setattr(Client, "post_status", post_status)


def test_jobs_that_end_simultaneously_do_not_leave_the_status_pending(
    runner, fake_github, monkeypatch
):
    fake_github.commit(FILES)
    for gpu in GPU_NAMES:
        with simulate_gpu(gpu):
            runner.run()
    fake_github.commit({"kernel.json": "{ }"})
    with simulate_gpu(GPU_NAMES[1]):
        runner.run()
    other_job_statuses = [fake_github.posted.pop() for _ in range(2)][::-1]
    replay_before_final_status(fake_github, monkeypatch, other_job_statuses)
    with simulate_gpu(GPU_NAMES[0]):
        assert (runner.run().status, fake_github.get_state()) == (0, "success")
    assert not other_job_statuses


def test_job_with_nothing_due_does_not_overwrite_a_simultaneous_failure(
    runner, fake_github, monkeypatch
):
    fake_github.commit(LOSER | {"other.toml": make_config(candidates="other/r.csv")})
    assert runner.run().status == 1
    other_job_statuses, fake_github.posted = fake_github.posted, []
    replay_before_final_status(fake_github, monkeypatch, other_job_statuses)
    job = runner.run(config="other.toml")
    assert (json.loads(job.outputs["due"]), fake_github.get_state()) == (False, "failure")


def assert_other_jobs_failure_stays(runner, fake_github, monkeypatch):
    """Fail the job of other.toml just before the final status of the default job."""
    assert runner.run().status == 0  # so that nothing is due in its next run
    earlier_count = len(fake_github.posted)
    assert runner.run(config="other.toml").status == 1
    other_job_statuses = fake_github.posted[earlier_count:]
    del fake_github.posted[earlier_count:]
    replay_before_final_status(fake_github, monkeypatch, other_job_statuses)
    assert (runner.run().outputs["due"], fake_github.get_state()) == ("false", "failure")


def test_default_job_does_not_overwrite_a_simultaneous_failure_of_other_published_files(
    runner, fake_github, monkeypatch
):
    files = {"other.toml": make_config(candidates="other/r.csv"), "other/r.csv": WINNER[CSV]}
    merge_validated(runner, fake_github, files | {"other/.acf-gate-skip": ""}, config="other.toml")
    fake_github.commit({"kernel.json": json.dumps({"check": "sys.exit(bool(call['name']))"})})
    assert_other_jobs_failure_stays(runner, fake_github, monkeypatch)


def test_default_job_does_not_overwrite_a_simultaneous_failure_of_a_first_candidate(
    runner, fake_github, monkeypatch
):
    files = {"other.toml": make_config(candidates="other/r.csv"), "other/r.csv": LOSER[CSV]}
    fake_github.commit(files)
    assert_other_jobs_failure_stays(runner, fake_github, monkeypatch)

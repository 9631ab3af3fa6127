"""GitHub allows 80 content-creating requests a minute and 500 an hour."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support.action_scenarios import CSV, LOSER, WINNER, list_due_targets, merge_validated
from tests.support.project import format_toml, make_config
from validator.github import retry, status_writer
from validator.github.client import Client
from validator.github.event import read_event
from validator.github.job import WorkflowJob
from validator.github.snapshot import Status
from validator.github.status_history import StatusHistory, Tag


def build_targets(names):
    tables = (
        f"[targets.{name}]\n{format_toml(candidates=f'{name}/r.csv', sources=[f'{name}.cu'])}"
        for name in names
    )
    files = {f"{name}/r.csv": WINNER[CSV] for name in names} | {f"{name}.cu": "" for name in names}
    return files | {"acf-gate.toml": make_config(candidates=None) + "".join(tables)}


def count_writes(fake_github):
    reads = ("query", "list_comments")
    return sum(exchange.route not in reads for exchange in fake_github.exchanges)


@pytest.fixture
def always_batch(monkeypatch):
    monkeypatch.setattr(status_writer, "MAX_INDIVIDUAL_STATUSES", 0)


@pytest.mark.parametrize("target_count", [100, 1000])
def test_statuses_of_any_number_of_targets_take_two_writes(runner, fake_github, target_count):
    head = fake_github.commit({"a.cu": ""})
    variables = runner.create_job().variables
    event = read_event(variables)

    def create_job():
        return WorkflowJob(Client(event, variables["INPUT_GITHUB-TOKEN"]), event, "", "abcd")

    job = create_job()
    writer = status_writer.StatusWriter(job, job.context, job.client.fetch_snapshot())
    tags = [Tag("abcd", 1, "0", f"{index:024}", passed=True) for index in range(target_count)]
    statuses = [Status(f"acf-gate: t{n}", "success", str(tag)) for n, tag in enumerate(tags)]
    writer.post_target_statuses(head, statuses)
    assert count_writes(fake_github) == 2

    job = create_job()
    writer = status_writer.StatusWriter(job, job.context, job.client.fetch_snapshot())
    failure = Status("acf-gate: t0", "failure", str(replace(tags[0], passed=False)))
    writer.post_target_statuses(head, [failure])
    history = StatusHistory(create_job().client.fetch_snapshot())
    commits = [history.find_passing_commit(tag.validation_digest) for tag in tags]
    assert commits == ["", *[head] * (target_count - 1)]
    assert [status["state"] for status in fake_github.get_statuses().values()] == ["failure"]


def test_batch_preserves_passes_failures_and_attempts(runner, fake_github, always_batch):
    fake_github.commit(build_targets("abc") | {"c/r.csv": LOSER[CSV]})
    assert (runner.run().status, fake_github.get_state()) == (1, "failure")
    assert (count_writes(fake_github), len(fake_github.get_statuses())) == (12, 2)
    job = runner.run()
    assert json.loads(job.outputs["matrix"])["target"] == ["c"]
    assert json.loads(job.read_report("c/evidence.json"))["rules"]["attempt"] == 2
    fake_github.commit({"b.cu": "edited"})
    assert list_due_targets(runner) == ["b", "c"]


@pytest.mark.parametrize("fault", ["none", "blob is pruned", "blob is corrupt", "no permission"])
def test_batched_failure_cancels_an_earlier_pass(runner, fake_github, project, monkeypatch, fault):
    script = {"check": "sys.exit(bool(call['name']) and 'NEW_DRIVER' in env)"}
    merge_validated(runner, fake_github, WINNER | {"kernel.json": json.dumps(script)})
    monkeypatch.setattr(status_writer, "MAX_INDIVIDUAL_STATUSES", 0)
    project.variables["NEW_DRIVER"] = "1"
    if fault == "no permission":
        fake_github.inject_fault("add_blob", 403, times=2)
    assert runner.run("schedule").status == 1
    if fault.startswith("blob"):
        fake_github.blobs = {} if "pruned" in fault else dict.fromkeys(fake_github.blobs, "AAAA")
    fake_github.commit({"README.md": "text"})
    assert list_due_targets(runner) == ["tuning"]
    del project.variables["NEW_DRIVER"]
    assert runner.run().status == 0 and list_due_targets(runner) == []


def test_throttle_limits_writes_in_every_minute(monkeypatch):
    delays, timestamps = [], []
    clock = SimpleNamespace(monotonic=lambda: sum(delays), sleep=delays.append)
    monkeypatch.setattr(retry, "time", clock)
    throttle = retry.WriteThrottle()
    for _ in range(200):
        throttle.wait_for_slot()
        timestamps.append(clock.monotonic())
        delays.append(0.1)
    assert timestamps[50] == pytest.approx(5)
    assert all(end - start >= 60 for start, end in zip(timestamps, timestamps[80:], strict=False))

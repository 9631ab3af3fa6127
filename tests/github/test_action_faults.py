"""API errors, concurrent pushes, cancellation and invalid pull requests."""

import base64
import json
import os
import signal
import time
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support.action_scenarios import BEST, CSV, FAST, LOSER, WINNER
from tests.support.fake_github import TOKEN
from tests.support.project import is_running, make_acf, make_config, make_results_csv, wait_until
from validator.github import retry
from validator.github.publication import BRANCH_MOVED, FILES_LOCATION


def test_moved_head_receives_no_commit(runner, fake_github):
    measured = fake_github.commit(WINNER)
    fake_github.hooks["add_status"] = lambda: fake_github.commit({"kernel.json": "{ }"})
    job = runner.run()
    assert (job.status, fake_github.read_file(BEST), fake_github.count_requests("mutation")) == (
        2,
        None,
        1,
    )
    assert BRANCH_MOVED in job.summary and job.read_report("best.acf") == FAST
    assert (fake_github.get_state(measured), fake_github.get_state()) == ("error", None)


def test_superseded_run_keeps_the_newer_comment(runner, fake_github, project):
    release_file = project.parent_directory / "go"
    blocking_acf = make_acf(
        "waits", benchmark=f"while not os.path.exists('{release_file}'): time.sleep(0.01)"
    )
    fake_github.commit({CSV: make_results_csv(blocking_acf)})
    late = runner.create_job().start()
    wait_until(project.read_calls)
    fake_github.commit({CSV: make_results_csv(make_acf("slow", 0.9))})
    runner.run()
    release_file.touch()
    assert late.finish().status == 1 and "REJECTED:slower" in fake_github.comments[0]["body"]


def test_superseded_queued_run_measures_nothing(runner, fake_github, project):
    fake_github.commit(WINNER)
    queued = runner.create_job()
    fake_github.commit(LOSER)
    queued.run().ran.assert_error("run-superseded", fake_github.get_tip()[:12])
    assert (project.read_calls(None), fake_github.comments, fake_github.get_state(queued.head)) == (
        [],
        [],
        "error",
    )


@pytest.mark.parametrize(
    ("files", "fork", "status"), [(WINNER, True, 0), (WINNER, False, 0), (LOSER, True, 1)]
)
def test_read_only_token_still_reports_the_verdict(runner, fake_github, files, fork, status):
    head, fake_github.read_only = fake_github.commit(files), True
    job = runner.run(fork=fork)
    assert (job.status, fake_github.get_tip(), fake_github.posted) == (status, head, [])
    assert "not accessible by integration" in job.summary and json.loads(job.outputs["results"])
    if status == 0:
        assert any(FILES_LOCATION in line for line in job.commands)
        assert job.read_report("best.acf") == FAST


def test_protected_branch_is_an_error(runner, fake_github):
    fake_github.commit(WINNER)
    fake_github.protected = True
    job = runner.run()
    assert (job.status, fake_github.get_state(), job.read_report("best.acf")) == (2, "error", FAST)
    assert "protected branch" in fake_github.comments[0]["body"]

    fake_github.protected = False
    assert (runner.run().status, fake_github.read_file(BEST)) == (0, FAST)


@pytest.mark.parametrize("status", [502, 0], ids=["502", "dropped"])
@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
def test_retried_write_is_not_duplicated(runner, fake_github, status, after, monkeypatch):
    monkeypatch.setattr(retry, "BACKOFF_SECONDS", (0.01, None))
    head = fake_github.commit(WINNER)
    for route in ("query", "mutation", "add_comment", "add_status"):
        fake_github.inject_fault(route, status, after=after)
    job = runner.run()
    assert (job.status, fake_github.run_git("rev-parse", "topic^"), len(fake_github.comments)) == (
        0,
        head,
        1,
    )
    assert job.outputs["commit"] == fake_github.get_tip() and fake_github.get_state() == "success"


def test_unpublished_verdict_is_in_the_summary_and_reports(runner, fake_github):
    fake_github.commit(WINNER)
    fake_github.hooks["add_status"] = lambda: [
        fake_github.inject_fault(
            route, 403, 99, message="API rate limit exceeded", retry_after=3600
        )
        for route in ("add_status", "mutation", "query", "list_comments")
    ]
    job = runner.run()
    assert job.status == 2 and job.outputs["gain"] and "rate limit" in job.summary
    assert job.read_report("report.md") and job.read_report("best.acf") == FAST


def test_short_rate_limit_is_retried(runner, fake_github):
    fake_github.commit(WINNER)
    fake_github.inject_fault("add_comment", 429, retry_after=1)
    fake_github.inject_fault(
        "mutation", 403, x_ratelimit_remaining=0, x_ratelimit_reset=int(time.time())
    )
    assert (runner.run().status, len(fake_github.comments), fake_github.read_file(BEST)) == (
        0,
        1,
        FAST,
    )


def test_own_comment_is_found_across_pages_and_a_copy_is_ignored(runner, fake_github):
    fake_github.commit(LOSER)
    runner.run()
    copy = fake_github.comments.pop()["body"]
    for body in [copy, *["chatter"] * 150]:
        fake_github.add_comment(None, {"body": body}, login="someone")
    runner.run()
    runner.run()
    assert len(fake_github.comments) == 152 and fake_github.comments[0]["body"] == copy
    assert "1/9" in fake_github.comments[-1]["body"]


def test_change_among_thousands_of_files_is_detected(runner, fake_github):
    fake_github.commit({f"docs/{number}.md": "" for number in range(3100)} | LOSER)
    assert runner.run().status == 1


def test_oversized_comment_keeps_its_verdict(runner, fake_github):
    cases = {f"shape {number} {'x' * 30}": 1 for number in range(2000)}
    script = {"cases": cases, "samples": 10}
    noisy = make_acf("noisy", benchmark="sys.exit('e' * 10**6)")
    fake_github.commit({"kernel.json": json.dumps(script), CSV: make_results_csv(FAST, noisy)})
    job = runner.run()
    body = fake_github.comments[0]["body"]
    assert job.status == 0 and body.partition("\n")[0] in job.summary and "report.html" in body
    assert all(name.encode() in job.read_report("report.html") for name in list(cases)[::50])


def test_files_messages_and_foreign_statuses_are_not_trusted(runner, fake_github):
    fake_github.commit(WINNER)
    runner.run()
    real, fake_github.posted = fake_github.get_statuses(), []
    for status in real.values():
        fake_github.add_status(
            fake_github.get_tip(),
            {key: status[key] for key in ("state", "description", "context")},
            "someone",
        )
    assert runner.run(command="plan").outputs["due"] == "true"

    fake_github.posted = list(real.values())
    assert runner.run(command="plan").outputs["due"] == "false"
    fake_github.commit(
        {BEST: make_acf("unproved", 0.5)},
        message=fake_github.run_git("log", "-1", "--format=%B", "topic"),
    )
    assert (runner.run().status, fake_github.read_file(BEST)) == (0, FAST)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_cancellation_kills_children_and_keeps_the_evidence(runner, fake_github, project, number):
    child = project.parent_directory / "child"
    ignores_signals = (
        f"trap '' INT TERM; sleep 600 & echo $! > {child}.tmp; mv {child}.tmp {child}; wait"
    )
    fake_github.commit(
        {
            CSV: make_results_csv(
                make_acf("fast", 1.05, benchmark=f"own == 4 and os.system({ignores_signals!r})")
            )
        }
    )
    job = runner.create_job().start()
    wait_until(child.exists)
    job.process.send_signal(number)
    job.process.wait(7.5)  # the runner's grace time
    assert job.finish().status == 2 and not is_running(int(child.read_text()))
    evidence = json.loads(job.read_report("evidence.json"))
    assert evidence["verdict"] is None and len(evidence["rounds"]) >= 4
    assert fake_github.get_state() == "pending" and job.outputs["verdict"] == "error"


@pytest.mark.parametrize("fake_github", ["/api/v3"], indirect=True)
def test_enterprise_server(runner, fake_github):
    fake_github.commit(WINNER)
    assert (runner.run().status, fake_github.read_file(BEST)) == (0, FAST)
    assert (
        fake_github.posted[0]["target_url"]
        == f"{fake_github.server_url}/team/kernels/actions/runs/99"
    )


def test_personal_token_finds_its_comment_and_pass(runner, fake_github):
    fake_github.login = "someone"
    fake_github.commit(WINNER)
    runner.run()
    assert runner.run().outputs["due"] == "false" and len(fake_github.comments) == 1


@pytest.mark.real_processes
def test_token_reaches_no_command_or_output(runner, fake_github):
    header = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
    stored = "open(env['GITHUB_WORKSPACE'] + '/.git/config').read()"
    leaky = make_acf("leaky", benchmark=f"sys.exit(str(dict(env))[-900:] + {stored})")
    token_check = "assert not any('Zq7Zq7' in text for text in env.values())"
    fake_github.commit(
        {CSV: make_results_csv(leaky, FAST), "kernel.json": json.dumps({"check": token_check})}
    )
    job = runner.create_job()
    with (job.workspace / ".git/config").open("a") as file:
        file.write(f"[http]\nextraheader = basic {header}\n# {TOKEN}\n")
    assert job.run().status == 0 and "extraheader = basic ***" in job.summary
    written = [path.read_text() for path in (job.workspace / ".acf-gate").iterdir()]
    for text in (job.log, job.summary, fake_github.comments[0]["body"], *written):
        assert TOKEN not in text and header not in text


HOSTILE = "@team | <img src=x> `a` ``` \\| [x](//e.invalid) #1 ##[error]x\n::error::x\n</details>"


def test_user_text_is_escaped(runner, fake_github):
    name = "@team|<b>`x`\\|.acf"
    script = {"cases": {HOSTILE: 1, "plain": 1}, "unit": "<i>|@team"}
    fake_github.commit(
        {
            "acf-gate.toml": make_config(candidates="tuning", output_dir="out", direction="min"),
            "kernel.json": json.dumps(script),
            f"tuning/{name}": FAST,
            "tuning/loud.acf": make_acf("loud", benchmark=f"sys.exit({HOSTILE!r})"),
            "tuning/short.acf": make_acf("short", cases={"plain": 1}),
        }
    )
    job = runner.run()
    assert job.status == 0 and [line.split()[0] for line in job.commands] == ["::notice"]
    parser = MarkdownIt("commonmark").enable("table")
    body = fake_github.comments[0]["body"]
    inline = [child for token in parser.parse(body) for child in token.children or ()]
    assert not any(
        "@team" in token.content or "#1" in token.content
        for token in inline
        if token.type == "text"
    )
    assert {token.content for token in inline if token.type == "html_inline"} <= {"<br>"}
    page = parser.render(body)
    assert "<a " not in page and page.count("<details>") == page.count("</details>")
    assert "<strong>KEPT</strong>" in page and "<img" not in job.read_report("report.html").decode()

    fake_github.commit({"kernel.json": json.dumps({"benchmark": f"sys.exit({HOSTILE!r})"})})
    (command,) = runner.run().commands
    assert command.startswith("::error title=acf-gate::")


@pytest.mark.parametrize(
    "escaping_path", [".acf-gate", "tuning/validation-log.csv", "out", "output-dir", "report-dir"]
)
def test_no_path_escapes_the_workspace(runner, fake_github, project, escaping_path):
    outside = project.parent_directory / "outside"
    outside.mkdir()
    files = {
        escaping_path: outside,
        "acf-gate.toml": make_config(output_dir="out" if escaping_path == "out" else None),
    }
    if escaping_path.endswith("-dir"):
        files = {"acf-gate.toml": make_config(**{escaping_path: "../../outside"})}
    fake_github.commit(WINNER | files)
    runner.run().ran.assert_error("unsafe-path")
    assert not any(outside.iterdir())


def test_committed_evidence_is_rejected(runner, fake_github):
    fake_github.commit(WINNER | {".acf-gate/evidence.json": "{}"})
    runner.run(command="publish").ran.assert_error("report-directory-committed", ".acf-gate")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, as in the container")
def test_new_workspace_files_belong_to_the_runner_user(runner, fake_github):
    fake_github.commit(WINNER)
    job = runner.create_job(setup="mkdir made && touch made/file")
    for path in (job.workspace, *job.workspace.rglob("*")):
        os.lchown(path, 1234, 1234)
    assert job.run().status == 0 and Path(job.workspace, "made/file").exists()
    assert {path.lstat().st_uid for path in job.workspace.rglob("*")} == {1234}

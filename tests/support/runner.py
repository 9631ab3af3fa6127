"""A simulated Actions runner: a shallow checkout, an event, inputs and outputs."""

import json
import re
import shutil
import sys
from contextlib import nullcontext
from itertools import count

from tests.support import scripted
from tests.support.fake_github import NAME, NUMBER, TOKEN
from tests.support.project import REPOSITORY, CommandResult, run_git, start_process
from validator import action

ENTRY_POINT = [sys.executable, "-I", str(REPOSITORY / "entrypoint.py")]


def check_out(fake_github, workspace, commit, depth, http):
    """Emulate actions/checkout. A `depth` of 0 shares the server's object store."""
    for name in ("refs", "objects/info"):
        (workspace / ".git" / name).mkdir(parents=True)
    (workspace / ".git/HEAD").write_text("ref: refs/heads/main\n")
    url_rewrite = (
        f'[url "{fake_github.directory.as_uri()}"]\ninsteadOf = {fake_github.server_url}/{NAME}\n'
    )
    (workspace / ".git/config").write_text("" if http else url_rewrite)
    if depth:
        run_git(
            workspace,
            "fetch",
            "-q",
            "--no-auto-gc",
            f"--depth={depth}",
            fake_github.directory.as_uri(),
            commit,
        )
    else:
        (workspace / ".git/objects/info/alternates").write_text(
            f"{fake_github.directory}/objects\n"
        )
    run_git(workspace, "checkout", "-q", commit)


class Job:
    """By default a pull request's head is checked out, alone; `ref="merge"` gives its merge."""

    def __init__(
        self,
        runner,
        directory,
        event,
        fork=False,
        before=None,
        sender="developer",
        sha=None,
        ref="head",
        depth=1,
        http=False,
        **inputs,
    ):
        fake_github, self.directory, self.workspace = (
            runner.fake_github,
            directory,
            directory / "workspace",
        )
        self.head = sha or fake_github.get_tip(
            "topic" if event in ("pull_request", "merge_group") else "main"
        )
        self.tested_commit = (
            fake_github.create_test_merge() if event == "pull_request" else self.head
        )
        assert self.tested_commit, "GitHub starts no run for a pull request with a conflict"
        check_out(
            fake_github,
            self.workspace,
            self.head if ref == "head" else self.tested_commit,
            depth,
            http,
        )
        base, source = fake_github.get_tip("main"), {"full_name": "fork/kernels" if fork else NAME}
        head = {"sha": self.head, "ref": "topic", "repo": source}
        queue = f"refs/heads/gh-readonly-queue/main/pr-{NUMBER}-{base}"
        payloads = {
            "pull_request": {"number": NUMBER, "head": head, "base": {"sha": base, "ref": "main"}},
            "merge_group": {"head_sha": self.head, "base_sha": base, "head_ref": queue},
        }
        payload = {event: payloads.get(event), "before": before or "", "sender": {"login": sender}}
        (directory / "event.json").write_text(json.dumps(payload))
        self.variables = {
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(directory / "event.json"),
            "GITHUB_REPOSITORY": NAME,
            "GITHUB_API_URL": fake_github.url,
            "GITHUB_SERVER_URL": fake_github.server_url,
            "GITHUB_SHA": self.tested_commit,
            "GITHUB_RUN_ID": "99",
            "GITHUB_WORKFLOW_REF": f"{NAME}/.github/workflows/gate.yml@refs/heads/main",
            "GITHUB_WORKSPACE": str(self.workspace),
            "GITHUB_OUTPUT": str(directory / "outputs"),
            "GITHUB_STEP_SUMMARY": str(directory / "summary"),
            **{
                f"INPUT_{key.replace('_', '-').upper()}": value
                for key, value in ({"github_token": TOKEN} | inputs).items()
            },
        }
        self._inherited = runner.project.environment
        self._in_process = isinstance(runner.project, scripted.ScriptedProject)

    def start(self, command=ENTRY_POINT):
        self.process = start_process(command, self.workspace, self._inherited | self.variables)
        return self

    def finish(self):
        return self._record_result(CommandResult.from_process(self.process))

    def run(self, command=None):
        """Run in-process, unless the test uses real processes or `command` is given."""
        if command or not self._in_process:
            return self.start(command or ENTRY_POINT).finish()
        environment = self._inherited | self.variables
        with scripted.simulate_process(self.workspace, environment) as (stdout, stderr):
            status = action.main(scripted.run_scripted_command)
        return self._record_result(CommandResult(status, stdout.getvalue(), stderr.getvalue()))

    def _record_result(self, ran):
        self.ran, self.status, self.log = ran, ran.status, ran.stdout + ran.stderr
        return self

    @property
    def outputs(self):
        text = (self.directory / "outputs").read_text()
        return {
            name: value for name, _, value in re.findall(r"(?ms)^(\S+)<<(\w+)\n(.*?)\n\2$", text)
        }

    @property
    def summary(self):
        return (self.directory / "summary").read_text()

    @property
    def commands(self):
        """The log lines that the runner would execute as workflow commands."""
        live = re.sub(r"(?ms)^::stop-commands::(\w+)$.*?^::\1::$", "", self.log)
        return [
            line for line in live.splitlines() if line.lstrip().startswith("::") or "##[" in line
        ]

    def read_report(self, name):
        return (self.workspace / ".acf-gate" / name).read_bytes()


class Runner:
    """`main` starts with the project's files."""

    def __init__(self, project, fake_github):
        self.project, self.fake_github, self._numbers = project, fake_github, count()
        files = {path.name: path.read_bytes() for path in project.root.iterdir()}
        fake_github.commit(files | {"tuning/results.csv": "score_1,params\n"}, "main")

    def create_job(self, event="pull_request", **options):
        return Job(
            self, self.project.parent_directory / f"job{next(self._numbers)}", event, **options
        )

    def run(self, *arguments, **options):
        return self.create_job(*arguments, **options).run()

    def run_matrix(self, event="pull_request", machine=nullcontext, **options):
        """Run `plan` and its shards, and return the unstarted `publish` job with their artifacts.

        `machine(shard)` is the context that a shard runs in, or None if its runner is offline.
        """
        plan = self.run(event, command="plan", **options)
        publish = self.create_job(event, command="publish", **options)
        for shard in json.loads(plan.outputs.get("matrix", "{}")).get("include", ()):
            if online := machine(shard):
                with online:
                    job = self.run(event, command="measure", target=shard["target"], **options)
                if (reports := job.workspace / ".acf-gate").exists():
                    shutil.copytree(reports, publish.workspace / ".acf-gate", dirs_exist_ok=True)
        return publish

"""Random histories of a repository, checking every successful status against injected faults.

`python -m tests.support.histories COUNT [FIRST_SEED]` runs many.
"""

import hashlib
import json
import random
import shutil
import sys
import tempfile
import tomllib
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from tests.support.fake_github import FakeGitHub
from tests.support.gpus import GPU_NAMES, simulate_gpu
from tests.support.project import format_toml, make_acf, make_config, make_results_csv
from tests.support.runner import Runner
from tests.support.scripted import ScriptedProject
from validator.commands import workflow

ACFS = {
    name: make_acf(name, gain)
    for name, gain in {"A": 1.06, "B": 1.12, "C": 1.2, "D": 1.004}.items()
}
LOSER, STEPS = "D", 6
DIRECTORIES = [f"{top}/{name}" for top in ("tuning", "moved") for name in "ab"]
BEST = ("best.acf", "best.provenance.json", "best.user_space.json")
PATHS = [
    "acf-gate.toml",
    *(f"src/{name}.json" for name in "ab"),
    *(f"tuning/{name}/r.csv" for name in "ab"),
    *(f"{directory}/{name}" for directory in DIRECTORIES for name in BEST),
]


class InvariantError(AssertionError):
    pass


@dataclass
class Tuning:
    """The published files in `directory`. `gpu` is empty if it has no provenance."""

    directory: str
    name: str
    knobs: dict
    gpu: str
    loads: bool


class Contents:
    """One commit, read without any of the gate's code."""

    directories, paths = DIRECTORIES, PATHS

    def __init__(self, fake_github, commit):
        request = "".join(f"{commit}:{path}\n" for path in self.paths)
        text, self.files = (
            fake_github.run_git("cat-file", "--batch", data=request.encode()) + "\n",
            {},
        )
        for path in self.paths:
            line, _, text = text.partition("\n")
            if not line.endswith(" missing"):
                size = int(line.split()[2])
                self.files[path], text = text[:size], text[size + 1 :]
        self.targets = tomllib.loads(self.files["acf-gate.toml"])["targets"]
        self.tunings = [
            tuning for directory in self.directories if (tuning := self._read_tuning(directory))
        ]

    def _read_tuning(self, directory):
        data = self.files.get(f"{directory}/best.acf")
        if data is None:
            return None
        fields = json.loads(self.files.get(f"{directory}/best.provenance.json", "{}"))
        loads = fields.get("sha256") == hashlib.sha256(data.encode()).hexdigest()
        knobs = fields["knobs"] if loads else {}
        return Tuning(directory, json.loads(data)["name"], knobs, fields.get("gpu", ""), loads)

    def read_source(self, target):
        return json.loads(self.files[f"src/{target}.json"])

    @property
    def owned(self):
        return [target["output-dir"] for target in self.targets.values()]

    def is_owned(self, tuning):
        return tuning.directory in self.owned

    def is_correct(self, target, name, gpu):
        conditions = (None, gpu, self.targets[target]["trials"])
        return not any(
            [name, condition] in self.read_source(target)["faults"] for condition in conditions
        )

    def is_valid(self, tuning, gpu):
        """Return whether `tuning` can pass on its own GPU or, if it has none, on `gpu`."""
        target = tuning.directory[-1]
        is_plain = self.is_owned(tuning) and not tuning.knobs
        return is_plain and self.is_correct(target, tuning.name, tuning.gpu or gpu)

    def has_winner(self, target, gpu):
        listed = self.files.get(f"tuning/{target}/r.csv", "")
        names = [name for name, data in ACFS.items() if data.hex() in listed and name != LOSER]
        return any(self.is_correct(target, name, gpu) for name in names)


class History:
    contents_class = Contents

    def __init__(self, seed, directory, fake_github):
        self.rng, self.fake_github = random.Random(seed), fake_github
        self.event_log, self.counts, self.rolled_back = [f"seed {seed}"], Counter(), []
        self._contents = {}
        self.project = ScriptedProject(directory)
        kernel = Path(__file__).with_name("history_kernel.py").read_text()
        self.project.write({"kernel.py": kernel, "kernel.json": None})
        self.runner = Runner(self.project, fake_github)
        self.has_narrow_sources = self.rng.random() < 0.8
        sources = self.create_sources()
        fake_github.commit(sources | self.build_settings(self.choose_initial_targets()), "main")

    def create_sources(self):
        return {f"src/{name}.json": json.dumps({"faults": [], "edit": 0}) for name in "ab"}

    def choose_initial_targets(self):
        names = self.rng.choice(["a", "a", "ab"])
        return {name: {"output-dir": f"tuning/{name}", "trials": 100} for name in names}

    def run_first_job(self):
        self.commit_edits("topic", self.edit_candidates)
        self.run_job("pull_request", gpu=GPU_NAMES[0], read_only=False)

    def run_steps(self):
        self.run_first_job()
        self.merge_topic()
        steps = self.weigh_steps()
        for step in self.rng.choices(list(steps), list(steps.values()), k=STEPS):
            step()
        self.assert_recovery()

    def weigh_steps(self):
        return {
            self.push_topic: 8,
            self.move_base: 4,
            self.revert_main: 2,
            self.rebase_topic: 1,
            self.drop_last_commit: 1,
            self.run_merge_queue: 2,
            self.merge_topic: 4,
            self.run_schedule: 0.5,
        }

    def read_contents(self, commit):
        if commit not in self._contents:
            self._contents[commit] = self.contents_class(self.fake_github, commit)
        return self._contents[commit]

    def assert_invariant(self, condition, fault):
        if not condition:
            raise InvariantError("\n".join([fault, *self.event_log]))

    # Edits: each returns files.

    def build_settings(self, targets):
        text = make_config(candidates=None)
        for name, overrides in targets.items():
            sources = ["kernel.py", f"src/{name}.json"] if self.has_narrow_sources else None
            overrides = overrides | {"candidates": f"tuning/{name}/r.csv", "sources": sources}
            text += f"[targets.{name}]\n{format_toml(**overrides)}"
        return {"acf-gate.toml": text}

    def edit_kernel(self, contents, target):
        applied = [tuning.name for tuning in contents.tunings if tuning.directory[-1] == target]
        name = self.rng.choice([*applied, *applied, *"ABC"])
        fault = [name, self.rng.choice([None, None, None, *GPU_NAMES, 101])]
        source = {"faults": self.rng.choice([[], [fault]]), "edit": self.rng.getrandbits(20)}
        return {f"src/{target}.json": json.dumps(source)}

    def edit_candidates(self, _, target):
        names = self.rng.sample("AABBCCD", self.rng.choice([1, 1, 2]))
        text = make_results_csv(*(ACFS[name] for name in names))
        return {f"tuning/{target}/r.csv": text if self.rng.random() < 0.95 else None}

    def edit_settings(self, contents, target):
        overrides, other = contents.targets[target], "b" if target == "a" else "a"
        top = "moved" if overrides["output-dir"].startswith("tuning") else "tuning"
        changes = [
            {"trials": 201 - overrides["trials"]},
            {"output-dir": f"{top}/{target}"},
            {"ideal": "4%"},
        ]
        choices = [contents.targets | {target: overrides | change} for change in changes]
        choices.append({other: {"output-dir": f"tuning/{other}", "trials": 100}} | contents.targets)
        choices.append(
            {other: contents.targets[other]} if other in contents.targets else choices[0]
        )
        return self.build_settings(self.rng.choice(choices))

    def edit_artifacts(self, contents, target):
        directory = self.rng.choice(
            [tuning.directory for tuning in contents.tunings] or [f"tuning/{target}"]
        )
        best, provenance = f"{directory}/best.acf", f"{directory}/best.provenance.json"
        data = self.rng.choice(list(ACFS.values()))
        choices = [{best: data}, {best: None}, {best: None, provenance: None}]
        if provenance in contents.files:
            fields = json.loads(contents.files[provenance])
            for files, change in (
                ({best: data}, {"sha256": hashlib.sha256(data).hexdigest()}),
                ({}, {"knobs": {"block": 64}}),
                ({}, {"gpu": self.rng.choice(GPU_NAMES)}),
            ):
                choices.append(files | {provenance: json.dumps(fields | change, indent=2)})
        return self.rng.choice(choices)

    def edit_documentation(self, *_):
        return {f"docs/{self.rng.getrandbits(20)}.md": "text"}

    def weigh_edits(self):
        return {
            self.edit_kernel: 4,
            self.edit_candidates: 3,
            self.edit_settings: 2,
            self.edit_artifacts: 2,
            self.edit_documentation: 2,
        }

    def commit_edits(self, branch, *edits):
        contents = self.read_contents(
            self.fake_github.get_tip(branch) or self.fake_github.get_tip("main")
        )
        weighted, count = self.weigh_edits(), self.rng.choice([1, 1, 2])
        target, files = self.rng.choice(list(contents.targets)), {}
        for edit in edits or self.rng.choices(list(weighted), list(weighted.values()), k=count):
            files |= edit(contents, target)
        self.event_log.append(f"commit on {branch}: {files!r:.600}")
        self.fake_github.commit(files, branch, message=str(len(self.event_log)))

    # Steps.

    def is_open(self):
        return self.fake_github.get_tip() and self.fake_github.create_test_merge()

    def push_topic(self):
        self.commit_edits("topic")
        self.run_job("pull_request")

    def move_base(self):
        before = self.fake_github.get_tip("main")
        self.commit_edits("main")
        self.run_push_jobs(before)

    def run_push_jobs(self, before):
        if self.rng.random() < 0.5:  # a workflow may lack the trigger, or a run be lost
            self.run_job("push", before=before)
        if self.fake_github.get_tip() and self.rng.random() < 0.6:
            self.run_job("pull_request")

    def revert_main(self):
        """Open a pull request that reverts main's last commit."""
        fake_github, main = self.fake_github, self.fake_github.get_tip("main")
        if len(fake_github.list_history(main)) < 3:
            return
        self.event_log.append("revert")
        self.close_pull()
        fake_github.move_branch(
            "topic",
            fake_github.run_git("commit-tree", f"{main}^^{{tree}}", "-p", main, "-m", "revert"),
        )
        expected, previous = self.read_contents(fake_github.get_tip()), self.read_contents(main)
        self.run_job("pull_request")
        actual = self.read_contents(fake_github.get_tip())
        for path in (f"{directory}/best.acf" for directory in expected.owned):
            if expected.files.get(path) != previous.files.get(path):
                self.assert_invariant(
                    actual.files.get(path) == expected.files.get(path), "a revert was undone"
                )
                self.counts["rollbacks"] += 1

    def rebase_topic(self):
        if self.is_open():
            self.event_log.append("rebase")
            self.fake_github.force_push(self.fake_github.create_squash_commit())
            self.run_job("pull_request")
        else:
            self.push_topic()

    def drop_last_commit(self):
        if len(commits := self.fake_github.get_pull().commits) < 2:
            return self.push_topic()
        self.event_log.append("force-push without the last commit")
        self.fake_github.force_push(commits[-2])
        return self.run_job("pull_request")

    def run_merge_queue(self):
        if not self.is_open():
            return self.push_topic()
        self.commit_edits("main")
        if self.is_open():
            queued = self.fake_github.create_squash_commit()
            self.run_job("merge_group", sha=queued)
            if self.fake_github.get_state(queued) == "success":
                self.merge_topic(queued)
        return None

    def merge_topic(self, commit=None):
        """Merge regardless of the status, as an administrator can."""
        if not self.is_open():
            return self.push_topic()
        self.event_log.append("merge")
        commit = (
            commit
            or self.rng.choice(
                [self.fake_github.create_squash_commit, self.fake_github.create_test_merge]
            )()
        )
        return self.run_push_jobs(self.fake_github.merge(commit))

    def run_schedule(self):
        self.run_job("schedule")

    def close_pull(self):
        self.fake_github.move_branch("topic", None)
        self.fake_github.comments, self.fake_github.force_pushed = [], []

    def assert_recovery(self):
        """Assert that deleting only the invalid files makes a pull request succeed."""
        contents = self.read_contents(self.fake_github.get_tip("main"))
        invalid = [
            tuning.directory
            for tuning in contents.tunings
            if not contents.is_valid(tuning, GPU_NAMES[0])
        ]
        files = {f"{directory}/{name}": None for directory in invalid for name in BEST}
        self.event_log.append(f"a new pull request deletes {invalid}")
        self.close_pull()
        self.fake_github.commit(files | self.edit_documentation())
        gpus = {
            tuning.gpu or GPU_NAMES[0]
            for tuning in contents.tunings
            if tuning.directory not in invalid
        }
        for gpu in sorted(gpus) or GPU_NAMES[:1]:
            self.run_job("pull_request", gpu=gpu, read_only=False)
        self.assert_invariant(
            self.fake_github.get_state() == "success", "a valid tree did not succeed"
        )

    # Jobs and invariants.

    def run_job(self, event, gpu=None, read_only=None, **options):
        fake_github = self.fake_github
        if event == "pull_request" and not self.is_open():
            self.event_log.append("closed for its conflict")
            return self.close_pull()
        gpu = gpu or self.rng.choices(GPU_NAMES, [9, 1])[0]
        fake_github.read_only = self.rng.random() < 0.1 if read_only is None else read_only
        ref = self.rng.choice(["head", "merge"])
        depth = self.rng.choices([0, 1, 2], [18, 1, 1])[0]
        self.project.variables["HISTORY_GPU"] = gpu
        job, earlier = (
            self.runner.create_job(event, ref=ref, depth=depth, **options),
            len(fake_github.posted),
        )
        with simulate_gpu(gpu):
            job.run()
        posted = [
            status for status in fake_github.posted[earlier:] if status["context"] == "acf-gate"
        ]
        reported = [(status["state"], status["description"]) for status in posted]
        self.event_log.append(
            f"{event} on {gpu}, read-only {fake_github.read_only}: exit {job.status} {reported}"
        )
        self.counts.update(["jobs", f"exit {job.status}"])

        self.assert_success_is_valid(job, event, posted)
        contents = self.read_contents(job.tested_commit)
        is_valid = all(
            contents.is_valid(tuning, gpu) and tuning.gpu in ("", gpu)
            for tuning in contents.tunings
        )
        if event == "pull_request":
            # Candidates that all fail also fail, and so does a winner that cannot be committed.
            is_valid &= all(contents.has_winner(target, gpu) for target in contents.targets)
            is_valid &= not fake_github.read_only
        self.assert_invariant(
            job.status == 0 or not is_valid, f"a valid tree failed\n{job.summary:.1000}"
        )
        shutil.rmtree(job.directory)
        return None

    def assert_success_is_valid(self, job, event, posted):
        """Check each commit for which `job` posted success or exited with 0."""
        successful = {status["sha"] for status in posted if status["state"] == "success"}
        if job.status == 0 and not job.outputs.get("commit"):
            successful.add(job.head)
        for commit in successful:
            if (
                merged := self.fake_github.create_test_merge(commit)
                if event == "pull_request"
                else commit
            ):
                self.assert_artifacts_passed(self.read_contents(merged))

    def read_check_records(self):
        calls = Path(self.project.variables["KERNEL_CALLS"])
        return list(map(json.loads, calls.read_text().splitlines())) if calls.exists() else []

    def assert_artifacts_passed(self, contents):
        checked = self.read_check_records()
        for tuning in (tuning for tuning in contents.tunings if tuning.loads):
            target = tuning.directory[-1]
            self.assert_invariant(
                contents.is_owned(tuning), f"success, but no target owns {tuning}"
            )
            self.assert_invariant(
                contents.is_correct(target, tuning.name, tuning.gpu),
                f"success, but wrong: {tuning}",
            )
            trials = contents.targets[target]["trials"]
            fields = [
                target,
                tuning.name,
                tuning.knobs,
                contents.read_source(target),
                trials,
                tuning.gpu,
            ]
            self.assert_invariant(fields in checked, f"success, but never checked: {fields}")
            self.counts["success with an ACF"] += 1


@contextmanager
def disable_reports():
    """Skip report rendering, which would dominate the run time."""
    with (
        mock.patch.object(workflow, "save_reports", lambda *_: None),
        mock.patch.object(workflow, "print_results", lambda *_: None),
    ):
        yield


def run_history(seed, history_class=History):
    """Run one history and return its event counts. Raise `InvariantError` on a violation."""
    random.seed(seed)  # for the kernel's noise
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(FakeGitHub(Path(directory, "remote.git"))) as fake_github,
        disable_reports(),
    ):
        history = history_class(seed, Path(directory), fake_github)
        history.run_steps()
        assert fake_github.protocol_errors == []
        return history.counts


def main(count, first=0, history_class=History):
    counts = Counter()
    for seed in range(int(first), int(first) + int(count)):
        try:
            counts += run_history(seed, history_class)
        except InvariantError as error:
            print(error, end="\n\n", flush=True)
            counts["broken"] += 1
        counts["histories"] += 1
        if counts["histories"] % 100 == 0 or counts["histories"] == int(count):
            print(dict(counts), flush=True)
    return 1 if counts["broken"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

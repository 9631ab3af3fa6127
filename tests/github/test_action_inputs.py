"""What the action detects in the workspace: candidates, sources, the checkout and secrets."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.action_scenarios import BEST, FAST, WINNER, list_due_targets, merge_validated
from tests.support.project import KERNEL, make_acf, make_config
from tests.support.runner import ENTRY_POINT

DIRECTORY_CONFIG = {"acf-gate.toml": make_config(candidates="tuning/found")}


@pytest.mark.parametrize("name", ["a.acf", "a.bin", "nested/A.BIN"])
def test_new_file_in_a_candidates_directory_is_validated(runner, fake_github, name):
    fake_github.commit(DIRECTORY_CONFIG, "main")
    fake_github.commit({f"tuning/found/{name}": make_acf("wrong", 1.05, check="sys.exit(1)")})
    assert (runner.run().status, fake_github.get_state()) == (1, "failure")


def test_change_to_a_symlinked_candidate_is_due(runner, fake_github):
    files = {"tuning/found/a.acf": Path("../../store/a"), "store/a": make_acf("old")}
    fake_github.commit(DIRECTORY_CONFIG | files, "main")
    fake_github.commit({"store/a": FAST})
    assert len(list_due_targets(runner)) == 1


def test_code_in_a_documentation_directory_is_a_source_by_default(runner, fake_github):
    merge_validated(runner, fake_github)
    for path, is_due in {
        "docs/images/plot.png": False,
        "docs/tutorial/kernel.py": True,
        "doc/shapes.json": True,
        "docs/CMakeLists.txt": True,
    }.items():
        fake_github.move_branch("topic", None)
        fake_github.commit({path: "1"})
        assert bool(list_due_targets(runner)) == is_due, path


@pytest.mark.parametrize("code", ["git-not-found", "checkout-not-a-repository"])
def test_archive_checkout_is_diagnosed(runner, fake_github, code):
    fake_github.commit(WINNER)
    job = runner.create_job()
    shutil.rmtree(job.workspace / ".git")
    if code == "git-not-found":
        job.variables["PATH"] = str(job.workspace)
    job.run(ENTRY_POINT).ran.assert_error(code, "actions/checkout")


def test_stacked_pull_request_is_validated_on_the_merge_of_the_layer_below(runner, fake_github):
    lower_head = fake_github.commit({"lower.py": ""}, "lower")
    fake_github.move_branch("topic", lower_head)
    head = fake_github.commit(WINNER)
    fake_github.commit({"kernel.json": "{ }"}, "main")
    lower_merge = fake_github.create_test_merge(lower_head)
    for expected_due in ("true", "false"):
        job = runner.create_job()
        job.variables["GITHUB_SHA"] = fake_github.create_test_merge(base=lower_merge)
        assert (job.run().status, job.outputs["due"]) == (0, expected_due)
    assert (fake_github.run_git("rev-parse", "topic^@"), fake_github.read_file(BEST)) == (
        head,
        FAST,
    )


def test_secret_substituted_into_an_input_is_masked(runner, fake_github):
    secret, template = "correcthorsebattery", f"{KERNEL} benchmark # %s"
    workflow = f"with:\n  benchmark: '{template % '${{ secrets.LICENSE }}'}'\n"
    fake_github.commit(WINNER | {".github/workflows/gate.yml": workflow})
    job = runner.run(benchmark=template % secret, notes=secret)
    assert job.status == 0
    reports = [path.read_text() for path in (job.workspace / ".acf-gate").iterdir()]
    committed = fake_github.run_git("show", "topic")
    for text in (job.log, job.summary, json.dumps(fake_github.comments), committed, *reports):
        assert secret not in text

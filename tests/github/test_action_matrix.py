"""`plan`, `measure` on runners that cannot write, and `publish`."""

import hashlib
import json
import shutil

import pytest

from tests.support.action_scenarios import CSV, FAST, LOSER, TWO_TARGETS, WINNER, merge_validated
from tests.support.fake_github import TOKEN
from tests.support.project import COMMAND


def run_shards(runner, fake_github, files):
    """Return an unstarted publish job that has downloaded every shard."""
    fake_github.commit({"acf-gate.toml": TWO_TARGETS, **files})
    fake_github.read_only = True
    targets = json.loads(runner.run(command="plan").outputs["matrix"])["target"]
    publish = runner.create_job(command="publish")
    fake_github.exchanges.clear()  # `plan` has tried to post `pending`
    for target in targets:
        shard = runner.run(command="measure", target=target)
        shutil.copytree(
            shard.workspace / ".acf-gate", publish.workspace / ".acf-gate", dirs_exist_ok=True
        )
    assert {exchange.route for exchange in fake_github.exchanges} == {"query"}
    fake_github.read_only = False
    return publish


def test_publish_commits_the_shards_winners(runner, fake_github, project):
    publish = run_shards(runner, fake_github, {"a/r.csv": WINNER[CSV], "b/r.csv": WINNER[CSV]})
    (publish.workspace / ".acf-gate/a/best.acf").write_bytes(b"swapped on the way")
    call_count = len(project.read_calls(None))
    assert publish.run().status == 0 and len(project.read_calls(None)) == call_count
    assert fake_github.read_file("a/best.acf") == fake_github.read_file("b/best.acf") == FAST
    assert (
        fake_github.count_requests("mutation"),
        len(fake_github.comments),
        fake_github.get_state(),
    ) == (1, 1, "success")

    plan = runner.create_job()
    plan.variables["GITHUB_TOKEN"] = TOKEN
    assert json.loads(plan.run([COMMAND, "plan"]).ran.stdout) == {"target": []}


def test_shard_from_another_gpu_is_rejected(runner, fake_github):
    provenance = {"gpu": "Fake GPU 1", "sha256": hashlib.sha256(FAST).hexdigest()}
    fake_github.commit(
        {"a/best.acf": FAST, "a/best.provenance.json": json.dumps(provenance)}, "main"
    )
    publish = run_shards(runner, fake_github, {"a/r.csv": WINNER[CSV]})
    assert (publish.run().status, fake_github.get_state()) == (2, "error")
    assert "gpu-mismatch" in fake_github.comments[0]["body"]


def test_recheck_of_a_merge_is_sharded(runner, fake_github):
    merge_validated(runner, fake_github, {"acf-gate.toml": TWO_TARGETS, "a/r.csv": WINNER[CSV]})
    fake_github.commit({"README.md": "text"})
    fake_github.commit(
        {"kernel.json": json.dumps({"check": "sys.exit(bool(call['name']))"})}, "main"
    )
    assert (run_shards(runner, fake_github, {}).run().status, fake_github.get_state()) == (
        1,
        "failure",
    )


def delete_evidence(path):
    path.unlink()


def forge_verdict(path):
    evidence = json.loads(path.read_text())
    evidence["verdict"]["outcomes"][0]["reason"] = None
    evidence["verdict"]["passed"] = True
    path.write_text(json.dumps(evidence))


def swap_evidence(path):
    shutil.copy(path.parents[1] / "a/evidence.json", path)


@pytest.mark.parametrize(
    ("corrupt", "code"),
    [
        (delete_evidence, "evidence-missing"),
        (forge_verdict, "unsupported-verdict"),
        (swap_evidence, "evidence-mismatch"),
    ],
)
def test_invalid_shard_evidence_is_an_error(runner, fake_github, corrupt, code):
    publish = run_shards(runner, fake_github, {"a/r.csv": WINNER[CSV], "b/r.csv": LOSER[CSV]})
    corrupt(publish.workspace / ".acf-gate/b/evidence.json")
    assert (publish.run().status, fake_github.get_state(), fake_github.read_file("b/best.acf")) == (
        2,
        "error",
        None,
    )
    assert code in fake_github.comments[0]["body"]

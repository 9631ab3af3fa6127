"""A successful status implies a valid tree, even if a run passes and its tree is invalid."""

import json
import os
from pathlib import Path

import pytest

from tests.support.action_scenarios import (
    BEST,
    CSV,
    FAST,
    LOSER,
    WINNER,
    list_due_targets,
    merge_validated,
)
from tests.support.fake_github import Submodule
from tests.support.project import (
    build_fake_nvml,
    format_toml,
    make_acf,
    make_config,
    make_results_csv,
    run_git,
)
from validator.github.publication import Publisher
from validator.system import process

PROVENANCE, KNOBS = "tuning/best.provenance.json", "tuning/best.user_space.json"
FASTER, SLOWER = make_acf("faster", 1.12), make_acf("slower", 1.03)
BREAKS_FAST = {"kernel.json": json.dumps({"check": "sys.exit(call['name'] == 'fast')"})}
HARMLESS, DOCS = {"kernel.json": "{ }"}, {"README.md": "text"}


def build_tables(**targets):
    overrides = (
        f"[targets.{name}]\n{format_toml(**settings)}" for name, settings in targets.items()
    )
    return {"acf-gate.toml": make_config(candidates=None) + "".join(overrides)}


def build_separate_targets(*names):
    return build_tables(
        **{name: {"candidates": f"{name}/r.csv", "sources": [f"{name}.cu"]} for name in names}
    )


def revert_main(fake_github):
    fake_github.move_branch(
        "topic", fake_github.run_git("commit-tree", "main^^{tree}", "-p", "main", "-m", "revert")
    )
    return fake_github.get_tip()


def edit_provenance(fake_github, **fields):
    return {PROVENANCE: json.dumps(json.loads(fake_github.read_file(PROVENANCE, "main")) | fields)}


def test_merge_queue_and_push_validate_the_committed_files(runner, fake_github):
    fake_github.commit({CSV: make_results_csv(FAST, SLOWER)})
    runner.run()
    fake_github.commit(BREAKS_FAST, "main")
    queued = fake_github.create_squash_commit()
    assert (runner.run("merge_group", sha=queued).status, fake_github.get_state(queued)) == (
        1,
        "failure",
    )
    assert runner.run("push", before=fake_github.merge(queued)).status == 1


@pytest.mark.parametrize("ref", ["head", "merge"])
def test_merge_is_validated_after_the_base_moves(runner, fake_github, ref):
    fake_github.commit(WINNER)
    runner.run()
    fake_github.commit(BREAKS_FAST, "main")
    job = runner.create_job(ref=ref)
    checked_out = run_git(job.workspace, "rev-parse", "HEAD")
    assert (job.run().status, fake_github.get_state()) == (
        1,
        "failure",
    )
    assert run_git(job.workspace, "rev-parse", "HEAD") == checked_out

    fake_github.commit(HARMLESS, "main")
    assert (runner.run(ref=ref).status, fake_github.get_state()) == (0, "success")


def test_merged_settings_apply_and_the_commit_is_on_the_head(runner, fake_github):
    head = fake_github.commit(WINNER)
    fake_github.commit({"acf-gate.toml": make_config(output_dir="output")}, "main")
    assert runner.run().status == 0 and fake_github.run_git("rev-parse", "topic^@") == head
    assert (fake_github.read_file("output/best.acf"), fake_github.read_file(BEST)) == (FAST, None)


def test_moved_base_makes_only_affected_targets_due(runner, fake_github):
    files = {f"{name}/r.csv": WINNER[CSV] for name in "ab"} | {"a.cu": "1", "b.cu": "1"}
    merge_validated(runner, fake_github, build_separate_targets("a", "b") | files)
    fake_github.commit(DOCS)
    fake_github.commit({"other.py": "pass"}, "main")
    assert list_due_targets(runner) == []
    fake_github.commit({"b.cu": "2"}, "main")
    assert list_due_targets(runner) == ["b"]


def test_pass_propagates_beyond_the_history_depth(runner, fake_github, monkeypatch):
    monkeypatch.setattr("validator.github.client.BASE_HISTORY_DEPTH", 2)
    files = {f"{name}/r.csv": WINNER[CSV] for name in "ab"} | {"a.cu": "1", "b.cu": "1"}
    merge_validated(runner, fake_github, build_separate_targets("a", "b") | files)
    for number in range(3):
        merge_validated(runner, fake_github, {"README.md": str(number)})
    before = fake_github.get_tip("main")
    fake_github.commit({"b.cu": "2"}, "main")
    assert list_due_targets(runner, "push", before=before) == ["b"]
    fake_github.commit(DOCS)
    assert list_due_targets(runner) == ["b"]


def test_invalid_base_fails_pull_requests_until_it_is_fixed(runner, fake_github):
    merge_validated(runner, fake_github)
    fake_github.commit(BREAKS_FAST, "main")
    fake_github.commit(DOCS)
    job = runner.run()
    assert (job.status, fake_github.get_state()) == (
        1,
        "failure",
    )
    fake_github.commit({BEST: None})
    assert (runner.run().status, fake_github.get_state(context="acf-gate: tuning")) == (0, None)


def test_scheduled_failure_cancels_an_earlier_pass(runner, fake_github, project):
    script = {"check": "sys.exit(bool(call['name']) and 'NEW_DRIVER' in env)"}
    merge_validated(runner, fake_github, WINNER | {"kernel.json": json.dumps(script)})
    project.variables["NEW_DRIVER"] = "1"
    assert runner.run("schedule").status == 1
    fake_github.commit(DOCS)
    assert runner.run().status == 1
    del project.variables["NEW_DRIVER"]
    assert runner.run().status == 0 and list_due_targets(runner) == []


def test_head_with_an_incorrect_acf_stays_pending(runner, fake_github):
    merge_validated(runner, fake_github)
    head = fake_github.commit(BREAKS_FAST | {CSV: make_results_csv(SLOWER)})
    assert (runner.run().status, fake_github.read_file(BEST), fake_github.get_state()) == (
        0,
        SLOWER,
        "success",
    )
    assert {fake_github.get_state(head, name) for name in ("acf-gate", "acf-gate: tuning")} == {
        "pending"
    }

    fake_github.force_push(head)
    fake_github.read_only = True
    job = runner.run()
    assert job.status == 2
    fake_github.commit({path: job.read_report(Path(path).name) for path in (BEST, PROVENANCE)})
    assert runner.run().status == 0


def test_winner_that_conflicts_with_the_base_stays_pending(runner, fake_github):
    fake_github.commit({"a.csv": make_results_csv(FAST), "b.csv": make_results_csv(FASTER)}, "main")
    topic_head = fake_github.commit(
        {"acf-gate.toml": make_config(candidates="b.csv", output_dir="tuning")}
    )
    fake_github.commit({BEST: FAST, PROVENANCE: "{}"}, "main")
    job = runner.run()
    assert (job.status, fake_github.read_file(BEST), fake_github.get_state()) == (
        0,
        FASTER,
        "pending",
    )
    assert fake_github.get_state(topic_head) == "pending"

    fake_github.move_branch(
        "topic",
        fake_github.run_git("commit-tree", "topic^{tree}", "-p", "topic", "-p", "main", "-m", "m"),
    )
    assert runner.run().outputs["due"] == "false" and fake_github.get_state() == "success"


def test_better_acf_from_the_base_is_not_replaced(runner, fake_github):
    head = fake_github.commit(WINNER)
    fake_github.commit({BEST: FASTER}, "main")
    assert (runner.run().status, fake_github.get_tip(), fake_github.get_state()) == (
        0,
        head,
        "success",
    )


def test_revert_is_preserved(runner, fake_github):
    merge_validated(runner, fake_github, WINNER)
    merge_validated(runner, fake_github, {CSV: make_results_csv(FASTER)} | HARMLESS)
    fake_github.posted.clear()
    head, job = revert_main(fake_github), runner.run()
    assert (job.status, fake_github.get_tip(), fake_github.read_file(BEST)) == (0, head, FAST)
    assert json.loads(job.read_report("evidence.json"))["rules"]["recheck"]


def test_rollback_to_an_incorrect_acf_fails(runner, fake_github):
    merge_validated(runner, fake_github, WINNER)
    old = {path: fake_github.read_file(path, "main") for path in (BEST, PROVENANCE)}
    merge_validated(runner, fake_github, {CSV: make_results_csv(FASTER)} | BREAKS_FAST)
    head = fake_github.commit(old)
    job = runner.run()
    assert (job.status, fake_github.get_tip()) == (1, head), job.log


@pytest.mark.parametrize("before", [None, LOSER[CSV]], ids=["no CSV", "an old CSV"])
def test_first_tuning_change_can_be_reverted(runner, fake_github, before):
    fake_github.commit({CSV: before}, "main")
    merge_validated(runner, fake_github)
    head = revert_main(fake_github)
    assert (runner.run().status, fake_github.get_tip(), fake_github.get_state()) == (
        0,
        head,
        "success",
    )


def test_missing_candidates_are_an_error_after_a_pass(runner, fake_github):
    fake_github.commit(WINNER)
    runner.run()
    fake_github.commit({"acf-gate.toml": make_config(candidates="tuning/typo.csv")})
    runner.run().ran.assert_error("candidates-not-found", "tuning/typo.csv")


def test_nothing_is_due_without_candidates(runner, fake_github):
    fake_github.commit({CSV: None}, "main")
    for change in (DOCS, {"acf-gate.toml": make_config(threshold="2%")}):
        fake_github.commit(change)
        job = runner.run()
        assert (job.status, fake_github.get_state()) == (
            0,
            "success",
        ) and CSV in job.summary


@pytest.mark.parametrize(
    "after",
    [
        build_tables(other={"candidates": CSV, "output_dir": "o"}),
        {"acf-gate.toml": make_config(output_dir="moved")},
    ],
    ids=["removed", "moved"],
)
def test_unowned_artifacts_fail_until_deleted(runner, fake_github, after):
    merge_validated(runner, fake_github)
    fake_github.commit(after)
    job = runner.run()
    assert (job.status, fake_github.get_state()) == (1, "failure")
    assert "tuning" in fake_github.comments[0]["body"]
    assert any("tuning" in line for line in job.commands)
    fake_github.merge()
    fake_github.commit(DOCS)
    assert (runner.run().status, fake_github.get_state()) == (1, "failure")
    fake_github.commit({BEST: None, PROVENANCE: None})
    assert (runner.run().status, fake_github.get_state()) == (0, "success")


def test_skip_marker_exempts_unowned_artifacts(runner, fake_github):
    fake_github.commit({"tests/data/best.provenance.json": '{"knobs": {"a": 1}}'})
    assert (runner.run().status, runner.run(name="kernels").status) == (1, 0)
    fake_github.commit({"tests/.acf-gate-skip": ""})
    assert runner.run().status == 0


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"knobs": {"speedup": 0.5}}, "invalid-provenance"),
        ({"stage": "nvcc"}, "provenance-mismatch"),
        ({"ptxas_release": "99.9"}, "compiler-mismatch"),
    ],
)
def test_recheck_rejects_a_mismatched_provenance(runner, fake_github, fields, code):
    merge_validated(runner, fake_github)
    before = fake_github.get_tip("main")
    fake_github.commit(edit_provenance(fake_github, **fields), "main")
    runner.run("push", before=before).ran.assert_error(code)


def test_recheck_rejects_knobs_that_are_only_in_the_provenance(runner, fake_github):
    merge_validated(runner, fake_github, {CSV: make_results_csv({"speedup": 1.1})})
    fake_github.commit({KNOBS: None})
    runner.run().ran.assert_error("invalid-provenance", PROVENANCE)


@pytest.mark.real_processes
def test_another_gpu_neither_validates_nor_replaces_the_acf(runner, fake_github, project):
    build_fake_nvml(project.parent_directory)
    project.variables |= dict.fromkeys(
        ("LD_LIBRARY_PATH", "FAKE_NVML"), str(project.parent_directory)
    )
    project.variables["CUDA_VISIBLE_DEVICES"] = "0"
    merge_validated(runner, fake_github)
    fake_github.commit(HARMLESS)
    project.variables["CUDA_VISIBLE_DEVICES"] = "1"
    runner.run().ran.assert_error("gpu-mismatch", "Fake GPU 1", "Fake GPU 2")
    assert fake_github.get_state() == "error" and list_due_targets(runner) == ["tuning"]

    project.write({path: fake_github.read_file(path) for path in (BEST, PROVENANCE, CSV)})
    before = project.published_files
    project.run().assert_error("gpu-mismatch", "Fake GPU 1")
    assert project.published_files == before


def test_deleting_artifacts_moves_a_target_to_another_gpu(runner, fake_github):
    merge_validated(runner, fake_github)
    fake_github.commit(edit_provenance(fake_github, gpu="An older GPU"), "main")
    fake_github.commit({CSV: make_results_csv(SLOWER)})
    runner.run().ran.assert_error("gpu-mismatch", "An older GPU")
    fake_github.commit({BEST: None, PROVENANCE: None})
    assert (runner.run().status, fake_github.read_file(BEST)) == (0, SLOWER)
    fake_github.commit(HARMLESS)
    assert (runner.run().status, fake_github.read_file(BEST)) == (0, SLOWER)


def test_recheck_fails_on_a_case_regression(runner, fake_github):
    cases = {"cases": {"a": 1, "b": 1}}
    merge_validated(runner, fake_github, WINNER | {"kernel.json": json.dumps(cases)})
    slow = "if call['name']: lines[1]['samples'] = [2.2 * time for time in lines[1]['samples']]"
    fake_github.commit({"kernel.json": json.dumps(cases | {"benchmark": slow})})
    assert (runner.run().status, fake_github.get_state()) == (1, "failure")


@pytest.mark.parametrize(
    ("sources", "is_due"),
    [
        (None, True),
        (["vendor/cutlass/**"], True),
        (["vendor/cutlass/"], True),
        (["vendor/*/include/*.h"], True),
        (["*.cuh"], True),
        (["vendor/other/**"], False),
        (["*.cuh", "!vendor/"], False),
    ],
)
def test_submodule_that_can_contain_a_match_is_a_source(runner, fake_github, sources, is_due):
    settings = make_config(sources=sources and ["/kernel.py", *sources])
    merge_validated(
        runner,
        fake_github,
        WINNER | {"acf-gate.toml": settings, "vendor/cutlass": Submodule("1" * 40)},
    )
    fake_github.commit({"vendor/cutlass": Submodule("2" * 40)})
    assert bool(list_due_targets(runner)) == is_due


def test_submodule_is_measured_at_the_merged_commit(runner, fake_github, project):
    submodule, versions = project.parent_directory / "inner", []
    run_git(project.parent_directory, "init", "-q", submodule)
    for text in ("old", "new"):
        (submodule / "k.h").write_text(text)
        run_git(submodule, "add", ".")
        run_git(submodule, "commit", "-m", text)
        versions.append(Submodule(run_git(submodule, "rev-parse", "HEAD")))
    modules = f'[submodule "sub"]\npath = sub\nurl = {submodule}\n'
    fake_github.commit({".gitmodules": modules, "sub": versions[0]}, "main")
    fake_github.commit(WINNER | {"acf-gate.toml": make_config(setup="grep new sub/k.h")})
    fake_github.commit({"sub": versions[1]}, "main")
    job = runner.create_job()
    run_git(job.workspace, "-c", "protocol.file.allow=always", "submodule", "update", "--init")
    if os.geteuid() == 0:  # as in the container, where the checkout is another user's
        for path in (job.workspace, *job.workspace.rglob("*")):
            os.lchown(path, 1234, 1234)
    assert job.run().status == 0 and (job.workspace / "sub/k.h").read_text() == "old"


@pytest.mark.parametrize("link", [{"src/k.h": Path("../lib/k.h")}, {"src": Path("lib")}])
def test_symlink_target_is_a_source(runner, fake_github, link):
    merge_validated(
        runner,
        fake_github,
        WINNER | link | {"acf-gate.toml": make_config(sources=["src/*.h"]), "lib/k.h": "1"},
    )
    fake_github.commit({"other.py": ""})
    assert list_due_targets(runner) == []
    fake_github.commit({"lib/k.h": "2"})
    assert list_due_targets(runner) == ["tuning"]


def test_unmatched_sources_do_not_hide_a_change(runner, fake_github):
    merge_validated(
        runner, fake_github, WINNER | {"acf-gate.toml": make_config(sources=["kernal.*"])}
    )
    fake_github.commit(BREAKS_FAST)
    assert runner.run().status == 1


def test_source_that_check_modifies_is_restored_for_later_processes(runner, fake_github):
    script = json.dumps({"check": "call['name'] and open('kernel.json', 'a').write('invalid')"})
    fake_github.commit(WINNER | {"kernel.json": script})
    job = runner.run()
    assert (job.status, (job.workspace / "kernel.json").read_text()) == (0, script)


def test_setup_that_modifies_a_source_is_an_error(runner, fake_github):
    change = {"acf-gate.toml": make_config(setup="echo '{}' > kernel.json")} | BREAKS_FAST
    head = fake_github.commit(WINNER | change)
    runner.run().ran.assert_error("tree-modified", "kernel.json")
    assert (fake_github.get_tip(), fake_github.get_state(), list_due_targets(runner)) == (
        head,
        "error",
        ["tuning"],
    )


def test_setup_can_modify_other_files(runner, fake_github):
    setup = "echo more >> README.md && chmod +x kernel.py && touch made.h"
    fake_github.commit(WINNER | DOCS | {"acf-gate.toml": make_config(setup=setup)})
    assert runner.run().status == 0


def test_push_run_does_not_replace_the_pull_request_status(runner, fake_github):
    merge_validated(runner, fake_github)
    head = fake_github.commit(LOSER | HARMLESS)
    fake_github.commit({"kernel.py": "raise SystemExit(1)"}, "main")
    assert runner.run().status == 2
    assert (
        runner.run("push", sha=head, before=fake_github.run_git("rev-parse", "topic^")).status == 0
    )
    assert (fake_github.get_state(), fake_github.get_state(context="acf-gate (push)")) == (
        "error",
        "success",
    )


def test_push_run_does_not_replace_the_status_of_a_pull_request_opened_meanwhile(
    runner, fake_github, monkeypatch
):
    merge_validated(runner, fake_github)
    before, head = fake_github.get_tip("main"), fake_github.commit({"other.py": ""})
    fake_github.commit(BREAKS_FAST, "main")
    assert runner.run().status == 1
    pull_request_statuses = list(fake_github.get_statuses().values())
    fake_github.posted = [status for status in fake_github.posted if status["sha"] != head]
    fake_github.move_branch("topic", None)
    post_pending_statuses = Publisher.post_pending_statuses

    def open_pull_request(publisher):
        post_pending_statuses(publisher)
        fake_github.move_branch("topic", head)
        for status in pull_request_statuses:
            fake_github.add_status(head, status)

    monkeypatch.setattr(Publisher, "post_pending_statuses", open_pull_request)
    assert runner.run("push", sha=head, before=before).status == 0
    contexts = ("acf-gate", "acf-gate: tuning", "acf-gate (push)")
    states = [fake_github.get_state(head, context) for context in contexts]
    assert states == ["failure", "failure", "success"]


def test_error_of_a_push_run_does_not_replace_the_pull_request_status(runner, fake_github):
    head = fake_github.commit(DOCS)
    assert runner.run().status == 0
    assert runner.run("push", sha=head, threshold="invalid").status == 2
    states = [fake_github.get_state(head, context) for context in ("acf-gate", "acf-gate (push)")]
    assert states == ["success", "error"]


def test_recheck_on_push_does_not_exempt_candidates(runner, fake_github):
    merge_validated(runner, fake_github)
    head = fake_github.commit({CSV: make_results_csv(FASTER)} | HARMLESS)
    assert runner.run("push", sha=head, before=fake_github.get_tip("main")).status == 0
    assert (runner.run().status, fake_github.read_file(BEST)) == (0, FASTER)


@pytest.mark.parametrize(("change", "attempt"), [({"ideal": "9%"}, 2), ({"threshold": "2%"}, 1)])
def test_only_attempt_key_settings_reset_the_attempt(runner, fake_github, change, attempt):
    fake_github.commit(LOSER)
    runner.run()
    fake_github.commit({"acf-gate.toml": make_config(**change)})
    assert json.loads(runner.run().read_report("evidence.json"))["rules"]["attempt"] == attempt


def test_listing_above_the_output_limit_is_read(runner, fake_github, monkeypatch):
    """700,000 files list as more than 64 MiB."""
    monkeypatch.setattr(process, "MAX_OUTPUT_BYTES", 1000)
    fake_github.commit(WINNER | {f"src/{number}.c": "" for number in range(100)})
    assert list_due_targets(runner) == ["tuning"]


def test_candidates_can_share_the_output_directory(runner, fake_github):
    settings = make_config(candidates="tuning", output_dir="tuning")
    fake_github.commit({"acf-gate.toml": settings, "tuning/one.acf": FAST})
    assert runner.run().status == 0 and list_due_targets(runner) == []

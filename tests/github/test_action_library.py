"""Planning and publishing for bound targets, and the comparison with the base."""

import csv
import io
import json
import re
from collections import Counter
from unittest import mock

import pytest

from tests.support.action_scenarios import list_due_targets
from tests.support.bound_histories import LEGACY_LOADER, LOADER, LOADER_PATH
from tests.support.fake_github import LOG_BRANCH, Submodule
from tests.support.kernel_library import KernelLibrary
from tests.support.project import run_git
from validator.compilation import workspace_pool
from validator.github.matrix import MAX_SHARDS, QUICK_SHARD_SIZE, build_matrix
from validator.settings.load import Options, parse_targets

UNRELATED = {"service/main.py": "pass"}
CHEAP_CHECK = {"benchmark": 1, "check": 1}


@pytest.fixture
def library(runner):
    return KernelLibrary(runner)


def read_results(job):
    return {result["target"]: result for result in json.loads(job.outputs["results"])}


def read_logged_decisions(fake_github):
    if not fake_github.get_tip(LOG_BRANCH):
        return []
    path = fake_github.run_git("ls-tree", "-r", "--name-only", LOG_BRANCH, "log")
    text = fake_github.read_file(path, LOG_BRANCH).decode()
    return [row["decision"] for row in csv.DictReader(io.StringIO(text))]


def test_edit_outside_sources_costs_two_commands_on_every_event(library, fake_github):
    library.publish("a", "b")
    fake_github.commit(UNRELATED)
    job = library.run()
    assert (job.status, fake_github.comments) == (0, [])
    assert library.count_commands() == {"a": CHEAP_CHECK, "b": CHEAP_CHECK}
    assert all(result["carried_over"] for result in read_results(job).values())

    fake_github.commit({"service/other.py": ""}, "main")
    queued = fake_github.create_squash_commit()
    assert library.run("merge_group", sha=queued).status == 0
    assert library.count_commands()["a"]["check"] == 1
    fake_github.merge(queued)
    fake_github.commit({"service/third.py": ""}, "main")
    assert library.run("push", before=queued).status == 0
    assert library.count_commands() == {"a": CHEAP_CHECK, "b": CHEAP_CHECK}
    assert read_logged_decisions(fake_github) == []

    assert library.run("schedule").status == 0
    assert library.count_commands()["a"]["benchmark"] > 10
    assert len(read_logged_decisions(fake_github)) == 2


def test_same_tree_and_documentation_cost_nothing(library, fake_github):
    library.publish("a")
    fake_github.commit(UNRELATED)
    assert library.run().status == 0
    fake_github.commit({"README.md": "text"})
    assert list_due_targets(library.runner) == []
    assert list_due_targets(library.runner, "push", before=fake_github.merge()) == []


def test_tree_tag_keeps_files_passed_after_their_status_is_out_of_reach(library, fake_github):
    library.publish("a")
    for index in range(3):
        before = fake_github.get_tip("main")
        fake_github.commit({"README.md": str(index)}, "main")
        assert library.run("push", before=before).outputs["due"] == "false"
    fake_github.posted = [row for row in fake_github.posted if row["context"] == "acf-gate"]
    fake_github.commit(UNRELATED)
    assert read_results(library.run())["a"]["carried_over"]


def test_winner_is_not_selected_again_after_an_edit_outside_sources(library, fake_github):
    fake_github.commit(library.create_files("a"), "main")
    fake_github.commit(library.create_candidates("a"))
    assert library.run().outputs["commit"]
    fake_github.commit(UNRELATED)
    job = library.run()
    assert (job.status, job.outputs["commit"]) == (0, "")
    assert read_results(job)["a"]["carried_over"]


def test_triton_upgrade_outside_sources_is_outdated_and_logged(library, fake_github):
    library.publish("a")
    fake_github.commit({"requirements.txt": "triton==4.0.0"})
    job = library.run()
    assert (job.status, job.outputs["outdated"], job.outputs["slower"]) == (0, "a", "a")
    assert "outdated" in fake_github.comments[0]["body"] and "outdated" in job.summary
    assert job.commands[-1].startswith("::warning")
    assert library.run("push", before=fake_github.merge()).status == 0
    assert library.count_commands() == {"a": CHEAP_CHECK}
    assert read_logged_decisions(fake_github) == ["OUTDATED:kernel-changed"]

    fake_github.commit({"requirements.txt": "triton==3.9.0"})
    result = read_results(library.run())["a"]
    assert (result["carried_over"], result["base"]) == (True, "faster")
    assert library.run("push", before=fake_github.merge()).status == 0
    assert read_logged_decisions(fake_github) == ["OUTDATED:kernel-changed", "KEPT"]


def test_toolkit_change_on_the_runner_is_green(library, fake_github):
    library.publish("a")
    library.select_toolkit("14.1.0")
    fake_github.commit(UNRELATED)
    for event in ("pull_request", "schedule"):
        job = library.run(event)
        assert (job.status, read_results(job)["a"]["outdated"]) == (0, "compiler-missing")


def test_failed_recheck_is_not_carried_over_or_cleared_by_being_outdated(library, fake_github):
    library.publish("a")
    library.variables["SLOWDOWN"] = "2"
    assert library.run("schedule").status == 1
    library.select_toolkit("14.1.0")
    assert library.run("schedule").status == 0
    library.select_toolkit("14.0.1")
    for files in ({"README.md": "text"}, UNRELATED):
        fake_github.commit(files)
        assert library.run().status == 1
    del library.variables["SLOWDOWN"]
    assert library.run().status == 0
    fake_github.commit({"service/other.py": ""})
    assert read_results(library.run())["a"]["carried_over"]


def test_regression_needs_a_refutation_to_clear(library, fake_github):
    library.publish("a", fail_on_regression="20%")
    fake_github.commit(library.edit_kernel("a", 120))
    job = library.run()
    assert (job.status, fake_github.get_state()) == (1, "failure")
    assert fake_github.get_state(context="acf-gate: a") == "success"
    assert fake_github.get_state(context="acf-gate: a vs base") == "failure"

    library.variables["NOISE"] = "0.3"
    for files in ({}, UNRELATED):
        fake_github.commit(files)
        job = library.run()
        assert (job.status, fake_github.get_state()) == (1, "failure")
    assert "an earlier run confirmed" in fake_github.comments[0]["body"]

    del library.variables["NOISE"]
    fake_github.commit(library.edit_kernel("a", 105))
    assert library.run().status == 0


def test_regression_fails_the_commit_of_a_winner(library, fake_github):
    library.publish("a", fail_on_regression="20%")
    fake_github.commit(library.edit_kernel("a", 300) | library.create_candidates("a", "B"))
    job = library.run()
    assert (job.status, fake_github.get_state(job.outputs["commit"])) == (1, "failure")
    assert library.run(sender=fake_github.login, before=job.head).status == 1


def test_removing_an_acf_is_green_and_the_target_is_still_compared(library, fake_github):
    library.publish("a", fail_on_regression="2%")
    fake_github.commit({"tuning/a/best.acf": None, "tuning/a/best.provenance.json": None})
    assert (library.run().status, library.count_commands()) == (0, {})
    fake_github.merge()
    fake_github.commit(library.edit_kernel("a", 110))
    job = library.run()
    assert (job.status, job.outputs["slower"]) == (1, "a")
    assert read_results(job)["a"]["base_gain"] == pytest.approx(1 / 1.1 - 1, abs=0.005)


def test_target_without_candidates_is_compared_with_the_base(library, fake_github):
    fake_github.commit(library.create_files("a"), "main")
    fake_github.commit(library.edit_kernel("a", 80))
    job = library.run()
    assert (job.status, read_results(job)["a"]["base"]) == (0, "faster")
    assert library.run("push", before=fake_github.merge()).outputs["due"] == "false"
    fake_github.commit(UNRELATED)
    assert (library.run().status, library.count_commands()) == (0, {"a": {"benchmark": 1}})


def test_base_uses_its_own_settings_and_leaves_the_checkout_unchanged(library, fake_github):
    library.publish("a")
    config = fake_github.read_file("acf-gate.toml", "main").decode()
    config = config.replace(
        'kernel.py benchmark"', 'kernel.py benchmark"\nbuild = "test -e new.py"'
    )
    fake_github.commit(library.edit_kernel("a", 80) | {"acf-gate.toml": config, "new.py": ""})
    job = library.runner.create_job(depth=2, ref="merge")
    paths = [path for path in (job.workspace / ".git").rglob("*") if path.is_file()]
    before = {path: path.read_bytes() for path in paths if path.name != "index"}
    assert read_results(job.run())["a"]["base"] == "faster"
    assert before == {path: path.read_bytes() for path in before}
    assert run_git(job.workspace, "status", "--porcelain") == ""


@pytest.mark.parametrize("change", ["updated", "added"])
def test_base_is_built_with_its_own_version_of_a_submodule(library, fake_github, project, change):
    remote, versions = project.parent_directory / "inner", []
    run_git(project.parent_directory, "init", "-q", remote)
    for microseconds in (100, 80):
        (remote / "a.json").write_text(library.edit_kernel("a", microseconds)["src/a.json"])
        run_git(remote, "add", ".")
        run_git(remote, "commit", "-m", str(microseconds))
        versions.append(Submodule(run_git(remote, "rev-parse", "HEAD")))
    modules = {".gitmodules": f'[submodule "src"]\npath = src\nurl = {remote.as_uri()}\n'}
    fake_github.commit(library.create_files("a"), "main")
    if change == "updated":
        fake_github.commit(modules | {"src": versions[0]}, "main")
    fake_github.commit(modules | {"src": versions[1]})
    job = library.runner.create_job()
    update = ("submodule", "update", "--init", "--depth=1")  # as actions/checkout does
    run_git(job.workspace, "-c", "protocol.file.allow=always", *update)

    assert job.run().status == 0, job.log
    assert read_results(job)["a"]["base_gain"] == pytest.approx(100 / 80 - 1, abs=0.005), job.log
    assert run_git(job.workspace, "status", "--porcelain", "--untracked-files=no") == ""


def test_matrix_shares_shards_and_the_error_rate(library, fake_github):
    library.publish("a", "b", "c")
    fake_github.commit(library.edit_kernel("b", 110))
    assert list_due_targets(library.runner) == ["b", "a,c"]
    job = library.runner.run_matrix().run()
    assert (job.status, job.outputs["slower"], fake_github.get_state()) == (0, "b", "success")
    assert json.loads(job.read_report("b/evidence.json"))["base_comparison"]["target_count"] == 3


def test_shard_and_publish_count_a_target_that_is_only_logged(library, fake_github):
    library.publish("a", "b")
    fake_github.commit(library.edit_kernel("a", 101))
    assert library.run().outputs["outdated"] == "a"
    before = fake_github.merge()
    # Only the comparison of `b` is due again. The push re-checks `a` for the log branch.
    context = "acf-gate: b vs base"
    fake_github.posted = [row for row in fake_github.posted if row["context"] != context]
    job = library.runner.run_matrix("push", before=before).run()
    assert (job.status, read_results(job)["a"]["base"]) == (0, None), job.log
    assert json.loads(job.read_report("b/evidence.json"))["base_comparison"]["target_count"] == 2


def test_publish_accepts_shards_that_ran_before_the_base_passed(library, fake_github):
    library.publish("a")
    before = fake_github.get_tip("main")
    fake_github.commit({"requirements.txt": "triton==3.9.1"}, "main")
    fake_github.commit(UNRELATED)
    publish = library.runner.run_matrix()
    assert library.run("push", before=before).status == 0
    assert publish.run().status == 0


@pytest.mark.parametrize(("quick_count", "slow_count"), [(1000, 0), (1000, 500), (5000, 3)])
def test_shards_fit_the_matrix(quick_count, slow_count):
    text = KernelLibrary.format_config([f"t{index}" for index in range(quick_count + slow_count)])
    targets = parse_targets(text.encode(), Options())
    shards = build_matrix(targets, {target.name for target in targets[slow_count:]})["target"]
    assert Counter(",".join(shards).split(",")) == Counter(target.name for target in targets)
    assert len(shards) <= min(MAX_SHARDS, slow_count + quick_count // QUICK_SHARD_SIZE + 1)


@pytest.mark.parametrize("remedy", [{LOADER_PATH: LOADER}, {"service/.acf-gate-skip": ""}])
def test_legacy_loader_must_not_apply_an_outdated_acf(library, fake_github, remedy):
    library.publish("a")
    fake_github.commit({LOADER_PATH: LEGACY_LOADER})
    assert library.run().status == 0
    for source in ({"kernels": {"x": 101}}, {"kernels": {"x": 100, "z": 9}, "unchecked": ["z"]}):
        fake_github.commit({"src/a.json": json.dumps(source | {"comment": 0})})
        library.run().ran.assert_error("legacy-loader", LOADER_PATH, "acf-gate init")
        assert fake_github.get_state() == "error"
    fake_github.commit(remedy)
    assert library.run().status == 0


def test_targets_share_a_snapshot_but_not_what_commands_write(library, fake_github, monkeypatch):
    library.publish("a", "b", build="test ! -e built && touch built")
    snapshot_class = mock.Mock(wraps=workspace_pool.Snapshot)
    monkeypatch.setattr(workspace_pool, "Snapshot", snapshot_class)
    fake_github.commit(UNRELATED)
    assert (library.run().status, snapshot_class.call_count) == (0, 1)
    assert library.count_commands() == {"a": CHEAP_CHECK, "b": CHEAP_CHECK}


def test_renamed_legacy_loader_is_recognized_by_its_content(library, fake_github):
    library.publish("a")
    source = json.dumps({"kernels": {"x": 101}, "comment": 0})
    fake_github.commit({"service/data_loader.py": "def load(): ...", "src/a.json": source})
    assert library.run().status == 0
    fake_github.commit({"service/_acf.py": LEGACY_LOADER})
    library.run().ran.assert_error("legacy-loader", "service/_acf.py")


def test_init_reports_the_legacy_loaders_that_the_gate_reports(library, fake_github, project):
    library.publish("a")
    copies = dict.fromkeys(["service/_acf.py", "data/acf_loader.py"], LEGACY_LOADER)
    files = copies | {"data/.acf-gate-skip": "", "shim/acf_loader.py": "from service._acf import *"}
    fake_github.commit(files | library.edit_kernel("a", 101))
    project.write(files)
    run_git(project.root, "init")
    for output in (library.run().log, project.run_command("init").stdout):
        lines = "".join(line for line in output.splitlines() if "LOADER_VERSION" in line)
        assert [path for path in files if path in lines] == ["service/_acf.py"]
    assert re.findall(r"[\w/]+\.py", lines) == ["service/_acf.py", "acf_loader.py"]  # old, new

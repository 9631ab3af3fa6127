"""The retune workflow: its pull request, its branch and its tokens."""

import json

import pytest
from graphql import build_schema
from openapi_schema_validator import OAS30Validator

from tests.retune.support import FAST, SAME, assert_status, make_targets_config
from tests.support.fake_github import ROUTES
from tests.support.fake_retune_github import DISPATCH_ROUTE
from tests.support.project import REPOSITORY, make_acf, make_config
from validator.system.templating import read_template

GATE_WORKFLOW = ".github/workflows/acf-gate.yml"
CSV, RECORD, BEST = "tuning/results.csv", "tuning/retune.json", "tuning/best.acf"
SCHEMAS = REPOSITORY / ".tools/github"


@pytest.fixture(autouse=True)
def set_search_space(project, workflow, fake_github, stand_in_compileiq):
    fake_github.commit({GATE_WORKFLOW: read_template("init/workflow.yml")}, "main")
    project.variables |= stand_in_compileiq(SAME, FAST)
    return lambda *acfs: project.variables.update(stand_in_compileiq(*acfs))


def list_states(workflow):
    paths = (path for job in workflow.shards for path in job.workspace.rglob("result.json"))
    return [json.loads(path.read_text())["state"] for path in paths]


def test_the_default_token_dispatches_the_gate_which_commits_the_winner(
    workflow, fake_github, project, monkeypatch
):
    publish = workflow.run_shards()
    call_count = len(project.read_calls(None))
    assert_status(publish.run(), 0)
    assert publish.outputs["pull-request"] == "7"
    assert len(project.read_calls(None)) == call_count  # the job that writes runs no command
    assert workflow.list_changes() == {CSV: "M", RECORD: "A"}

    monkeypatch.setattr("validator.github.dispatch.MERGE_POLL_SECONDS", (0, 0, 0))
    fake_github.pending_merge_count = 2
    assert_status(workflow.run_dispatched_gate(), 0)
    assert fake_github.read_file(BEST) == FAST and fake_github.get_state() == "success"

    tip = fake_github.get_tip()
    workflow.run_workflow()
    assert list_states(workflow) == ["recorded"]
    assert fake_github.get_tip() == tip and not fake_github.dispatches

    fake_github.merge()
    assert workflow.run_workflow().outputs["pull-request"] == ""
    assert list_states(workflow) == ["current"] and not fake_github.get_tip()


def test_an_app_needs_no_dispatch_and_one_job_suffices(workflow, fake_github, runner):
    fake_github.login = "tuner[bot]"
    assert_status(workflow.create_job("retune").run(), 0)
    assert fake_github.has_open_pull and not fake_github.dispatches
    assert_status(runner.run(), 0)
    assert fake_github.read_file(BEST) == FAST


def test_no_gain_is_green_and_is_repeated_only_after_an_edit(
    workflow, fake_github, set_search_space
):
    set_search_space(SAME)
    workflow.run_workflow()
    assert workflow.list_changes() == {RECORD: "A"}
    assert workflow.read_record()["outcome"] == "no-gain"
    assert_status(workflow.run_dispatched_gate(), 0)
    fake_github.merge()

    set_search_space(FAST)
    workflow.run_workflow()
    assert list_states(workflow) == ["recorded"] and not fake_github.has_open_pull
    fake_github.commit({"kernel.json": "{ }"}, "main")
    workflow.run_workflow()
    assert workflow.read_record()["outcome"] == "gain"


def test_a_csv_that_fails_validation_is_not_proposed(workflow, set_search_space):
    set_search_space(make_acf("unstable", 1.2, check="if own > 0: sys.exit(1)"))
    workflow.run_workflow()
    assert workflow.list_changes() == {RECORD: "A"}
    assert (workflow.shards[0].workspace / ".acf-gate/evidence.json").exists()


def test_a_gain_that_the_gate_rejects_is_withdrawn(
    workflow, fake_github, project, set_search_space
):
    set_search_space(make_acf("unstable", 1.05, check="if 'IS_WRONG' in env: sys.exit(1)"))
    workflow.run_workflow()
    project.variables["IS_WRONG"] = "1"
    assert_status(workflow.run_dispatched_gate(), 1)

    workflow.run_workflow()
    assert list_states(workflow) == ["recorded"] and workflow.list_changes() == {RECORD: "A"}
    assert workflow.read_record()["outcome"] == "rejected"
    assert_status(workflow.run_dispatched_gate(), 0)
    assert fake_github.opened_count == 1


def test_a_failure_of_another_check_withdraws_no_gain(workflow, fake_github):
    workflow.run_workflow()
    status = {"context": "ci/circleci: tuning", "state": "failure", "description": ""}
    fake_github.add_status(fake_github.get_tip(), status, "circleci[bot]")
    workflow.run_workflow()
    assert workflow.read_record()["outcome"] == "gain"


def test_new_results_join_those_on_the_branch(workflow, fake_github):
    sources = {"a.txt": "", "b.txt": ""}
    fake_github.commit(sources | {"acf-gate.toml": make_targets_config("a")}, "main")
    workflow.run_workflow()
    assert_status(workflow.run_dispatched_gate(), 0)
    main = fake_github.commit({"acf-gate.toml": make_targets_config("a", "b")}, "main")

    workflow.run_workflow()
    assert list_states(workflow) == ["recorded", "searched"]
    assert fake_github.list_history(fake_github.get_tip())[1] == main
    assert_status(workflow.run_dispatched_gate(), 0)
    assert fake_github.opened_count == 1
    assert fake_github.read_file("a/best.acf") == fake_github.read_file("b/best.acf") == FAST
    assert all(f"`{name}`" in fake_github.retune_pull["body"] for name in "ab")


def test_a_proposal_that_the_base_supersedes_closes_the_pull_request(workflow, fake_github):
    workflow.run_workflow()
    fake_github.commit({CSV: "score_1,params\n\n"}, "main")
    assert_status(workflow.create_job("retune-publish").run(), 0)
    assert not fake_github.has_open_pull and not fake_github.get_tip()


def test_an_incomplete_artifact_fails_only_its_target(workflow, fake_github):
    fake_github.commit({"acf-gate.toml": make_targets_config("a", "b")}, "main")
    publish = workflow.run_shards()
    (publish.workspace / ".acf-gate/a/retune/results.csv").unlink()
    publish.run().ran.assert_error("file-not-found", "a/retune/results.csv")
    assert workflow.list_changes().keys() == {"b/r.csv", "b/retune.json"}


def amend_tip(fake_github):
    """Replace the tip by a commit that has its message and parent, and one more file."""
    tip = fake_github.get_tip()
    message = fake_github.run_git("show", "-s", "--format=%B", tip)
    tree = f"{fake_github.commit({'mine.txt': ''})}^{{tree}}"
    fake_github.force_push(fake_github.run_git("commit-tree", tree, "-p", f"{tip}^", "-m", message))


@pytest.mark.parametrize("change", ["commit", "amend", "amend the gate's", "race"])
def test_a_persons_commit_is_never_overwritten(workflow, fake_github, change):
    workflow.run_workflow()
    if change == "amend the gate's":
        workflow.run_dispatched_gate()
    fake_github.commit({"kernel.json": "{ }"}, "main")
    publish = workflow.run_shards()
    if change == "race":  # after the job has read the branch
        fake_github.hooks["add_commit"] = lambda: fake_github.commit({"mine.txt": ""})
    elif change == "commit":
        fake_github.commit({"mine.txt": ""})
    else:
        amend_tip(fake_github)

    assert_status(publish.run(), 0)
    assert fake_github.read_file("mine.txt") == b""
    assert any(line.startswith("::warning") for line in publish.commands)
    workflow.run_workflow()
    assert workflow.plan.outputs["due"] == "false" and fake_github.read_file("mine.txt") == b""


def test_a_closed_pull_request_reopens_only_with_new_results(workflow, fake_github):
    workflow.run_workflow()
    fake_github.close_pull()
    workflow.run_workflow()
    assert not fake_github.has_open_pull
    fake_github.commit({"kernel.json": "{ }"}, "main")
    workflow.run_workflow()
    assert fake_github.has_open_pull


def test_results_survive_a_refused_pull_request_and_lost_responses(workflow, fake_github):
    fake_github.may_open_pulls = False
    fake_github.inject_fault("mutation", 502, after=True)
    workflow.run_workflow(expected_status=2).ran.assert_error("pull-request-forbidden")
    fake_github.may_open_pulls = True
    fake_github.inject_fault("mutation", 502, after=True)
    workflow.run_workflow()
    assert list_states(workflow) == ["recorded"] and fake_github.opened_count == 1
    assert_status(workflow.run_dispatched_gate(), 0)


def test_a_gate_that_cannot_be_dispatched_is_an_error(workflow, fake_github):
    fake_github.commit({GATE_WORKFLOW: "name: acf-gate\non: pull_request\n"}, "main")
    workflow.run_workflow(expected_status=2).ran.assert_error("gate-workflow-missing")


def test_a_directory_of_candidates_gets_the_winners_files(workflow, fake_github):
    config = make_config(candidates="pack", output_dir="tuning")
    fake_github.commit({"acf-gate.toml": config, "pack/same.acf": SAME}, "main")
    workflow.run_workflow()
    assert workflow.list_changes().keys() == {RECORD, BEST, "tuning/best.provenance.json"}
    assert_status(workflow.run_dispatched_gate(), 0)
    assert fake_github.read_file(BEST) == FAST


def test_shards_that_start_after_the_deadline_run_no_command(workflow, project):
    deadline = "2020-01-01T00:00:00Z/2020-01-01T06:00:00Z"
    job = workflow.create_job("retune-search", deadline=deadline).run()
    workflow.shards = [job]
    assert job.status == 0 and list_states(workflow) == ["deferred"]
    assert not project.read_calls(None)


def test_bad_inputs_and_events_are_errors(workflow, fake_github):
    workflow.create_job("retune-all").run().ran.assert_error("invalid-argument", "retune-all")
    job = workflow.create_job("retune-search", deadline="noon")
    job.run().ran.assert_error("invalid-argument", "`deadline`")
    workflow.create_job("retune", budget="soon").run().ran.assert_error(
        "invalid-setting", "`budget`"
    )
    fake_github.commit({"a": ""})
    workflow.create_job("retune", "pull_request").run().ran.assert_error("unsupported-event")
    job = workflow.create_dispatched_job({"pull-request": "7; ls"})
    job.run().ran.assert_error("invalid-argument", "`pull-request`")


def test_a_dispatch_for_another_head_measures_nothing(workflow, fake_github, monkeypatch):
    monkeypatch.setattr("validator.github.dispatch.MERGE_POLL_SECONDS", (0,))
    fake_github.commit({"a": ""})
    job = workflow.create_dispatched_job({"pull-request": "7"})
    fake_github.commit({"b": ""})
    job.run().ran.assert_error("checkout-mismatch")
    assert not fake_github.posted


@pytest.mark.skipif(not (SCHEMAS / "schema.graphql").exists(), reason="`make test` needs npm")
def test_every_request_and_response_matches_the_schema(workflow, fake_github):
    # The `fake_github` fixture fails on any GraphQL exchange that this schema rejects.
    schema_text = (SCHEMAS / "schema.graphql").read_text()
    fake_github.graph.schema = build_schema(schema_text, assume_valid=True)
    workflow.run_workflow()
    assert_status(workflow.run_dispatched_gate(), 0)
    fake_github.commit({"kernel.json": "{ }"}, "main")
    workflow.run_workflow()

    spec = json.loads((SCHEMAS / "api.github.com.json").read_text())
    routes = {name: ROUTES[name] for name in ("add_blob", "add_tree", "add_commit")}
    routes["add_dispatch"] = DISPATCH_ROUTE
    exchanges = [exchange for exchange in fake_github.exchanges if exchange.route in routes]
    assert {exchange.route for exchange in exchanges} == routes.keys()
    assert "pullRequestId" in fake_github.retune_pull  # it was updated too
    for exchange in exchanges:
        method, path = routes[exchange.route]
        operation = spec["paths"]["/repos/{owner}/{repo}" + path][method]
        response = operation["responses"][str(exchange.status)]
        for value, part in (exchange.request, operation["requestBody"]), (exchange.reply, response):
            if value is not None:
                schema = part["content"]["application/json"]["schema"]
                OAS30Validator(schema | {"components": spec["components"]}).validate(value)

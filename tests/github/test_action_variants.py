"""Variants on GitHub: a matrix, one job, or a job on each GPU."""

import json
import re

import pytest

from tests.support.gpus import GPU_NAMES, simulate_gpu
from tests.support.project import format_toml, make_config, make_results_csv
from tests.support.variants import (
    FILES,
    FIRST_ACF,
    SECOND_ACF,
    TWO_VARIANT_CONFIG,
    make_variant_config,
)
from validator.errors import GateError
from validator.github.matrix import build_matrix
from validator.settings.load import Options, parse_targets

FIRST, SECOND = "out/first/best.acf", "out/second/best.acf"
PROVENANCE = "out/first/best.provenance.json"
EDIT = {"kernel.json": "{ }"}
RUNNERS = {"one": GPU_NAMES[0], "two": GPU_NAMES[1]}


def run_matrix(runner, event="pull_request", runners=RUNNERS, **options):
    def select_runner(shard):
        return (gpu := runners.get(shard["runs-on"][1])) and simulate_gpu(gpu)

    return runner.run_matrix(event, select_runner, **options)


def run_on_gpu(index, runner, *event, **options):
    with simulate_gpu(GPU_NAMES[index]):
        return runner.run(*event, **options)


@pytest.fixture
def merged_variants(runner, fake_github):
    fake_github.commit(FILES)
    assert run_matrix(runner).run().status == 0
    fake_github.merge()


def test_matrix_has_a_shard_per_gpu_one_comment_and_one_commit(runner, fake_github):
    head = fake_github.commit(FILES)
    shards = json.loads(runner.run(command="plan").outputs["matrix"])
    assert shards["target"] == ["matmul/first", "matmul/second"]
    assert [shard["runs-on"][1] for shard in shards["include"]] == ["one", "two"]
    assert (
        run_matrix(runner).run().status == 0 and fake_github.run_git("rev-parse", "topic^") == head
    )
    assert (
        fake_github.read_file(FIRST),
        fake_github.read_file(SECOND),
        fake_github.get_state(),
    ) == (FIRST_ACF, SECOND_ACF, "success")
    (comment,) = fake_github.comments
    assert all(gpu in comment["body"] for gpu in GPU_NAMES)
    assert runner.run(command="plan").outputs["due"] == "false"


@pytest.mark.parametrize(
    ("second", "code"),
    [(None, "evidence-missing"), (GPU_NAMES[0], "gpu-mismatch")],
)
def test_variant_without_its_gpu_never_succeeds(runner, fake_github, merged_variants, second, code):
    main = fake_github.get_tip("main")
    assert run_matrix(runner, "push").run().status == 0 and fake_github.get_state(main) == "success"
    publish = run_matrix(runner, "schedule", RUNNERS | {"two": second})
    assert fake_github.get_state(main) == "pending"
    assert (publish.run().status, fake_github.get_state(main)) == (2, "error")
    assert code in publish.summary.replace("\\", "")


@pytest.mark.parametrize(
    ("part", "fields"), [("machine", {"gpu": GPU_NAMES[1]}), ("workload", {"gpus": ["*"]})]
)
def test_evidence_for_a_disallowed_gpu_is_rejected(runner, fake_github, part, fields):
    fake_github.commit(FILES)
    publish = run_matrix(runner)
    path = publish.workspace / ".acf-gate/matmul/first/evidence.json"
    evidence = json.loads(path.read_text())
    path.write_text(json.dumps(evidence | {part: evidence[part] | fields}))
    assert (publish.run().status, fake_github.read_file(FIRST), fake_github.read_file(SECOND)) == (
        2,
        None,
        SECOND_ACF,
    )


def test_job_per_gpu_succeeds_with_separate_comments(runner, fake_github):
    fake_github.commit(FILES)
    with simulate_gpu("Another GPU"):
        runner.run().ran.assert_error(
            "gpu-mismatch", "Another GPU", "matmul/first", "matmul/second"
        )
    assert (
        run_on_gpu(0, runner).status,
        fake_github.read_file(FIRST),
        fake_github.get_state(),
    ) == (2, FIRST_ACF, "pending")
    (comment,) = fake_github.comments
    body = comment["body"]
    assert "matmul/first" in body and "matmul/second" in body
    assert (
        run_on_gpu(1, runner).status,
        fake_github.read_file(SECOND),
        fake_github.get_state(),
    ) == (0, SECOND_ACF, "success")
    assert run_on_gpu(0, runner).status == 0 and fake_github.comments[0]["body"] == body
    assert len(fake_github.comments) == 2


def test_last_of_two_overlapping_jobs_posts_the_combined_status(
    runner, fake_github, merged_variants
):
    fake_github.commit(EDIT)
    before = len(fake_github.posted)
    run_on_gpu(1, runner)
    # Held back until the next job has made its plan.
    late, fake_github.posted = fake_github.posted[before:], fake_github.posted[:before]
    fake_github.hooks["add_status"] = lambda: fake_github.posted.extend(late)
    job = run_on_gpu(0, runner)
    assert (job.status, fake_github.get_state()) == (0, "success")


def test_earlier_scheduled_recheck_is_not_reused(runner, fake_github, merged_variants):
    def run_recheck(index, run_id):
        job = runner.create_job("schedule")
        job.variables["GITHUB_RUN_ID"] = run_id
        with simulate_gpu(GPU_NAMES[index]):
            return job.run().status, fake_github.get_state(fake_github.get_tip("main"))

    assert [run_recheck(0, "1"), run_recheck(1, "1")] == [(2, "pending"), (0, "success")]
    assert run_recheck(0, "2") == (2, "pending")


def test_failure_on_one_gpu_is_not_overwritten(runner, fake_github, merged_variants):
    fake_github.commit({"kernel.json": json.dumps({"check": "sys.exit(call['name'] == 'one')"})})
    run_on_gpu(0, runner)
    assert (run_on_gpu(1, runner).status, fake_github.get_state()) == (1, "failure")
    assert run_on_gpu(1, runner, target="matmul/second").status == 0
    run_on_gpu(1, runner, target="matmul/first").ran.assert_error("gpu-mismatch", "Fake GPU 2")


def test_new_gpu_setting_is_written_to_the_provenance(runner, fake_github, merged_variants):
    narrower = {
        "acf-gate.toml": TWO_VARIANT_CONFIG.replace("Fake GPU 1*", "Fake GPU 1"),
        "a.csv": None,
    }
    fake_github.commit(narrower, "main")
    run_on_gpu(0, runner, "push").ran.assert_error("provenance-mismatch", "Fake GPU 1*")
    head = fake_github.commit({"README.md": "text"})
    assert run_on_gpu(0, runner).status == 0 and fake_github.get_state(head) == "pending"
    assert json.loads(fake_github.read_file(PROVENANCE))["gpus"] == ["Fake GPU 1"]
    assert (fake_github.read_file(FIRST), fake_github.get_state()) == (FIRST_ACF, "success")


def test_any_matching_gpu_can_recheck(runner, fake_github):
    fake_github.commit(
        {
            "acf-gate.toml": make_config(gpu="Fake GPU ?"),
            "tuning/results.csv": make_results_csv(FIRST_ACF),
        }
    )
    assert run_on_gpu(0, runner).status == 0
    fake_github.merge()
    assert run_on_gpu(1, runner, "schedule").status == 0
    with simulate_gpu("Fake GPU 10"):
        runner.run("schedule").ran.assert_error("gpu-mismatch", "Fake GPU ?")


def test_renamed_variant_fails_until_its_files_move(runner, fake_github, merged_variants):
    fake_github.commit(
        {"acf-gate.toml": TWO_VARIANT_CONFIG.replace("variants.first", "variants.new")}, "main"
    )
    for options in ({}, {"target": "matmul"}):
        job = run_on_gpu(0, runner, "push", **options)
        assert job.status == 1 and "out/first" in job.summary
    files = {path: fake_github.read_file(path, "main") for path in (FIRST, PROVENANCE)}
    moved = {path.replace("first", "new"): data for path, data in files.items()}
    fake_github.commit(moved | dict.fromkeys(files))
    assert (
        run_matrix(runner).run().status == 0
        and fake_github.read_file("out/new/best.acf") == FIRST_ACF
    )


def build_toolkit_variants(project, **releases):
    """Return variants for one GPU, each with a ptxas that reports its release."""
    variants = {}
    for name, release in releases.items():
        path = project.parent_directory / f"ptxas-{name}"
        path.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}'\n")
        path.chmod(0o755)
        variants[name] = {"ptxas": str(path), "candidates": "a.csv"}
    return {"acf-gate.toml": make_variant_config(**variants), "a.csv": make_results_csv(FIRST_ACF)}


def test_target_migrates_to_two_toolkit_variants(runner, fake_github, project):
    both = build_toolkit_variants(project, old="13.3", new="13.4")
    plain = make_variant_config(
        format_toml(ptxas=str(project.parent_directory / "ptxas-old"), candidates="a.csv")
    )
    fake_github.commit(both | {"acf-gate.toml": plain})
    assert run_on_gpu(0, runner).status == 0
    fake_github.merge()
    fake_github.commit(both)
    assert (run_on_gpu(0, runner).status, fake_github.get_state()) == (1, "failure")
    assert "out." in fake_github.comments[0]["body"]
    files = {
        name: fake_github.read_file(f"out/{name}") for name in ("best.acf", "best.provenance.json")
    }
    moved = {f"out/old/{name}": data for name, data in files.items()}
    head = fake_github.commit(moved | {f"out/{name}": None for name in files})
    # The loader skips a subdirectory until its provenance names a variant.
    assert (run_on_gpu(0, runner).status, fake_github.get_state(head), fake_github.get_state()) == (
        0,
        "pending",
        "success",
    )
    fields = [
        json.loads(fake_github.read_file(f"out/{name}/best.provenance.json"))
        for name in ("old", "new")
    ]
    assert [f"{provenance['variant']} {provenance['ptxas_release']}" for provenance in fields] == [
        "old 13.3",
        "new 13.4",
    ]


def test_two_toolkits_of_one_release_are_rejected(runner, fake_github, project):
    files = build_toolkit_variants(project, old="13.3", new="13.3")
    head = fake_github.commit(files)
    job = run_on_gpu(0, runner)
    assert (job.status, fake_github.get_tip()) == (2, head) and "variant-conflict" in job.summary

    project.write(files)
    project.run().assert_error("variant-conflict", "matmul/new", "matmul/old", "13.3")
    assert not (project.root / "out/new").exists()


def test_conflicting_variants_are_rejected_after_a_merge(runner, fake_github, project):
    fake_github.commit(build_toolkit_variants(project, old="13.3", new="13.3"), "main")
    artifacts = {}
    for name in ("old", "new"):
        fake_github.move_branch("topic", None)
        fake_github.commit({"a.csv": make_results_csv(SECOND_ACF)})
        assert run_on_gpu(0, runner, target=f"matmul/{name}").status == 0
        paths = (f"out/{name}/best.acf", f"out/{name}/best.provenance.json")
        artifacts |= {path: fake_github.read_file(path) for path in paths}
    fake_github.commit(artifacts, "main")
    run_on_gpu(0, runner, "push").ran.assert_error("variant-conflict", "matmul/new", "matmul/old")


def parse_target_tables(tables):
    text = make_config() + "".join(
        f"[targets.{name}]\n{format_toml(output_dir=f'out{index}', **overrides)}"
        for index, (name, overrides) in enumerate(tables.items())
    )
    return parse_targets(text.encode(), Options())


def test_matrix_respects_the_job_limit():
    tables = {f"k{index}.variants.{gpu}": {"gpu": gpu} for index in range(100) for gpu in "abc"}
    targets = parse_target_tables(tables | {"k0-a": {}})
    shards = build_matrix(targets)["include"]
    groups = [shard["target"].split(",") for shard in shards]
    assert sorted(name for group in groups for name in group) == sorted(
        target.name for target in targets
    )
    assert all(len({name[-1] for name in group}) == 1 for group in groups)
    artifacts = {shard["artifact"] for shard in shards}
    assert len(artifacts) == len(shards) <= 256
    assert all(re.fullmatch(r"acf-gate-[\w.-]+", name) for name in artifacts)
    with pytest.raises(GateError) as error:
        build_matrix(
            parse_target_tables({f"k{index}": {"runs_on": f"r{index}"} for index in range(257)})
        )
    assert error.value.code == "limit-exceeded"

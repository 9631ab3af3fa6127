"""The base comparison of a target with no ACF, whose compiled code the wrapper cannot see."""

import json
from dataclasses import replace

import pytest

from tests.support.change import commit_files, create_run, validate_change
from tests.support.project import make_config, run_git
from validator.gpu.monitor import FOREIGN_PROCESS, Gpu
from validator.model.samples import Telemetry
from validator.pipeline.adoption import adopt_verdict
from validator.storage.evidence import write_evidence

PRINT_TIME = """echo '{"unit": "ms", "samples": ['$(cat %s)']}'"""


def compare_scripts(project, base, head, **settings):
    project.configure(**settings)
    commit_files(project, {"kernel.json": json.dumps(base)})
    commit_files(project, {"kernel.json": json.dumps(head)})
    return validate_change(project)[0]


@pytest.mark.parametrize(("limit", "status"), [(None, 0), ("10%", 1), ("150%", 0)])
def test_a_slower_head_fails_only_beyond_the_limit(project, limit, status):
    evidence = compare_scripts(project, {}, {"speedup": 0.5}, fail_on_regression=limit)
    comparison = evidence.base_comparison
    assert (comparison.result, evidence.exit_status) == ("slower", status)
    assert comparison.interval.low < -0.5 < comparison.interval.high
    assert len({round_.processes[0].arm for round_ in comparison.rounds}) == 2
    assert project.run_command("report", ".acf-gate").status == status


def test_common_cases_are_compared_in_one_unit_and_the_others_are_listed(project):
    base = {"cases": {"gone": 1, "x": 1, "y": 1}}
    head = {"cases": {"y": 1e-3, "x": 2e-3, "extra": 1, "new": 1}, "unit": "us"}
    comparison = compare_scripts(project, base, head).base_comparison
    gains = {case.name: case.gain for case in comparison.case_results}
    assert gains == pytest.approx({"y": 0, "x": 1}, abs=0.01)
    assert (comparison.removed_cases, comparison.added_cases) == (("gone",), ("extra", "new"))


def test_renamed_cases_are_listed_and_not_compared(project):
    base, head = ({"cases": {f"{name}=1": 1, f"{name}=2": 1}} for name in ("n", "size"))
    comparison = compare_scripts(project, base, head).base_comparison
    assert comparison.renamed_cases == {"n=1": "size=1", "n=2": "size=2"}
    assert (comparison.result, comparison.is_blocking) == ("no-common-case", False)


@pytest.mark.parametrize(
    ("base", "head", "result", "status"),
    [
        ({"benchmark": "sys.exit(1)"}, {}, "base-failed", 0),
        ({"check": "sys.exit(1)"}, {}, "unchanged", 0),
        ({}, {"benchmark": "own > 6 and sys.exit(1)"}, "head-failed", 1),
    ],
)
def test_a_comparison_blocks_only_for_the_head(project, base, head, result, status):
    evidence = compare_scripts(project, base, head, fail_on_regression="0%")
    assert (evidence.base_comparison.result, evidence.exit_status) == (result, status)


def test_a_base_that_a_foreign_process_fails_gives_no_verdict(project, monkeypatch):
    """Otherwise the comparison would be skipped, and a regression would pass."""
    readings = iter([Telemetry(), Telemetry(interference=FOREIGN_PROCESS)])  # the head, the base
    monkeypatch.setattr(Gpu, "collect_telemetry", lambda _: next(readings))
    base = {"benchmark": "sys.exit('out of memory')"}
    evidence = compare_scripts(project, base, {"speedup": 0.5}, fail_on_regression="10%")
    assert evidence.error.endswith("[gpu-interference]")


def test_a_head_whose_check_fails_blocks(project):
    assert compare_scripts(project, {}, {"check": "sys.exit(1)"}).exit_status == 2


def test_the_base_has_its_own_files_and_commands_and_the_tree_is_unchanged(project):
    config = make_config(benchmark="./bench", check="test ! -e added", build="test ! -e added")
    project.write({"bench": f"#!/bin/sh\n{PRINT_TIME % 'link'}", "data/time": "1.00001"})
    (project.root / "bench").chmod(0o755)
    (project.root / "link").symlink_to("data/time")
    commit_files(project, {"acf-gate.toml": config})
    run_git(project.root, "rm", "-rq", "bench", "data", "link")
    config = make_config(benchmark=PRINT_TIME % "data", check="true")
    commit_files(project, {"acf-gate.toml": config, "data": "2.00002", "added": "", "link/x": ""})
    assert validate_change(project)[0].base_comparison.interval.gain == pytest.approx(-0.5)
    assert run_git(project.root, "status", "--porcelain") == ""


def test_the_base_has_its_own_commit_of_a_submodule(project):
    submodule = project.root / "vendor"
    project.configure(benchmark=PRINT_TIME % "vendor/time", check="true")
    for time in ("1.00001", "2.00002"):
        project.write(
            {
                "vendor/time": time,
                ".gitmodules": '[submodule "vendor"]\npath = vendor\nurl = ./vendor\n',
            }
        )
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", time]):
            run_git(submodule, *arguments)
        commit_files(project)
        run_git(project.root, "submodule", "init")
    assert validate_change(project)[0].base_comparison.interval.gain == pytest.approx(-0.5)


def test_the_base_gets_its_own_copy_of_a_project_that_setup_installs(project):
    packages = ".venv/lib/python3/site-packages"
    origin = json.dumps({"url": project.root.resolve().as_uri(), "dir_info": {}})
    project.write({".venv/pyvenv.cfg": "", f"{packages}/p.dist-info/direct_url.json": origin})
    benchmark = f": .venv/bin/python; {PRINT_TIME % f'{packages}/time'}"
    project.configure(setup=f"cp time {packages}", benchmark=benchmark, check="true")
    for time in ("1.00001", "2.00002"):
        commit_files(project, {"time": time})
    comparison = validate_change(project)[0].base_comparison
    assert (project.root / packages / "time").read_text() == "2.00002"
    if comparison.result == "base-failed":
        pytest.skip("without overlay mounts, a sandbox cannot install into the environment")
    assert comparison.interval.gain == pytest.approx(-0.5)


def test_a_forged_comparison_is_refused(project):
    original = compare_scripts(project, {}, {"speedup": 0.5}, fail_on_regression="10%")
    comparison = original.base_comparison
    unmeasured = {"rounds": (), "analyses": (), "interval": None, "is_regression": False}
    forgeries = [
        ({"is_regression": False}, "unsupported-verdict"),
        ({"is_regression": False, "regression_limit": None}, "unsupported-verdict"),
        ({"interval": replace(comparison.interval, high=0.0)}, "unsupported-verdict"),
        ({"rounds": comparison.rounds[1:]}, "unsupported-verdict"),
        ({"target_count": 100}, "unsupported-verdict"),
        (unmeasured | {"result": "same-code"}, "unsupported-verdict"),
        (unmeasured | {"result": "same-code", "base_observation": None}, "evidence-mismatch"),
        ({"commit": "0" * 40}, "evidence-mismatch"),
    ]
    for changes, code in forgeries:
        evidence = replace(original, base_comparison=replace(comparison, **changes))
        write_evidence(project.root / ".acf-gate/evidence.json", evidence)
        assert adopt_verdict(create_run(project)).evidence.error.endswith(f"[{code}]"), changes

"""Carried-over passes and outdated ACFs, on kernels that real compilers build."""

import json
import shutil
import sys
from dataclasses import replace

import pytest

from tests.support.change import commit_files, create_run, validate_change
from tests.support.project import KERNEL, make_acf
from tests.support.ptx_project import BUILD, make_ptx, make_script, write_ptx_project
from tests.support.scripted import ScriptedProject, run_scripted_command, simulate_process
from tests.support.toolkit import CUDA
from tests.support.triton_project import write_triton_project
from validator.evaluation import bias
from validator.gpu.monitor import FOREIGN_PROCESS, Gpu
from validator.model.observation import CarryOver
from validator.model.samples import Telemetry
from validator.model.verdict import UNMEASURED_PASS
from validator.pipeline.adoption import adopt_verdict
from validator.pipeline.published_state import inspect_published
from validator.storage.evidence import write_evidence

pytestmark = pytest.mark.skipif(not CUDA.exists(), reason="nvcc is not installed")

FAST = make_acf("fast", 1.05, ptxas=["-O0"])
PROVENANCE = "tuning/best.provenance.json"
OBSERVATION = [BUILD, f"{KERNEL} benchmark", f"{KERNEL} check"]


@pytest.fixture(scope="module", autouse=True)
def single_builds():
    """Do not repeat the quick build for every pair."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bias, "QUICK_BUILD_SECONDS", 0)
        yield


@pytest.fixture(scope="module")
def tuned_project(tmp_path_factory):
    """Three timed kernels, of which `a` and `b` are bound to a published ACF."""
    project = ScriptedProject(tmp_path_factory.mktemp("tuned"))
    write_ptx_project(project, *"abc", kernels=["a", "b"])
    project.write_results(FAST)
    assert project.run().decisions == {"line 2": "KEPT"}
    commit_files(project)
    return project


@pytest.fixture
def library(project, tuned_project):
    shutil.copytree(tuned_project.root, project.root, dirs_exist_ok=True)
    project.variables["PATH"] = tuned_project.variables["PATH"]
    return project


def inspect_project(project):
    with simulate_process(project.root, project.environment):
        run = create_run(project)
        return run, inspect_published(
            run.root, run.target, run.published, start=run_scripted_command
        )


def edit_provenance(project, **changes):
    provenance = json.loads((project.root / PROVENANCE).read_text())
    commit_files(project, {PROVENANCE: json.dumps(provenance | changes)})


def test_an_unrelated_edit_runs_each_command_once(library):
    commit_files(library, {"a.ptx": "// a comment\n" + make_ptx("a"), "other.py": ""})
    evidence, commands = validate_change(library)
    assert [command.split("\n")[-1] for command in commands] == OBSERVATION
    assert (evidence.carry_over.source, evidence.exit_status) == ("provenance", 0)
    assert evidence.base_comparison.result == "same-code"
    assert library.run_command("report", ".acf-gate").status == 0


def test_outputs_are_compared_with_those_of_one_baseline_process(library):
    write = "import numpy; numpy.save(env['ACF_GATE_OUTPUTS'] + '/x.npy', [%s])"
    library.configure(build=BUILD, kernels=["a", "b"], check="outputs")
    commit_files(library, {"kernel.json": make_script(benchmark=write % 1)})
    commit_files(library)
    evidence, _ = validate_change(library)
    base_fields = {"observation_digest": evidence.observation.digest}
    evidence, commands = validate_change(library, base_fields)
    assert evidence.carry_over and commands.count(f"{KERNEL} benchmark") == 2
    commit_files(library, {"kernel.json": make_script(benchmark=write % "2 if acf_file else 1")})
    assert validate_change(library, base_fields)[0].verdict.outcomes[0].reason == "wrong-result"


def test_an_unrelated_edit_of_a_target_with_no_acf_runs_two_benchmarks(library):
    commit_files(library, dict.fromkeys(f"tuning/{name}" for name in library.published_files))
    commit_files(library, {"other.py": ""})
    evidence, commands = validate_change(library)
    assert [command.split("\n")[-1] for command in commands] == OBSERVATION[:2] * 2
    assert (evidence.base_comparison.result, evidence.exit_status) == ("same-code", 0)


def test_the_schedule_rechecks_in_full(library):
    commit_files(library)
    evidence, _ = validate_change(library, may_carry_over=False, base=None)
    assert evidence.winner_outcome and not evidence.carry_over


@pytest.mark.parametrize(
    "edit",
    [
        lambda project: project.write({"kernel.json": make_script(cases={"only": 1, "new": 1})}),
        lambda project: project.configure(
            build=BUILD, kernels=["a", "b"], check=f"{KERNEL} check; :"
        ),
        lambda project: edit_provenance(project, compilers=["ptxas 13.3.0"]),
    ],
    ids=["cases", "check", "compilers"],
)
def test_the_same_code_is_not_carried_over_after_another_difference(library, edit):
    edit(library)
    commit_files(library)
    run, state = inspect_project(library)
    assert state.observation.code_digest == run.bound_provenance.code_digest_after
    assert not (state.observation.failure or run.find_carry_over(state.observation, None))


def test_a_changed_unbound_kernel_is_rechecked_once_and_not_in_later_changes(library):
    commit_files(library, {"c.ptx": make_ptx("c", 2)})
    evidence, _ = validate_change(library)
    assert evidence.winner_outcome and not (evidence.carry_over or evidence.outdated)
    commit_files(library, {"other.py": ""})
    later, commands = validate_change(library)
    assert (later.carry_over.source, len(commands)) == ("base-build", 5)
    later, commands = validate_change(library, {"observation_digest": evidence.observation.digest})
    assert (later.carry_over.source, len(commands)) == ("base-record", 3)
    run = create_run(library, {"has_pass": False, "observation_digest": later.observation.digest})
    assert run.find_carry_over(later.observation, later.observation) is None


def test_a_wrong_result_in_one_check_fails_although_the_recheck_passes(library):
    commit_files(
        library, {"kernel.json": make_script(check="sys.exit(call['name'] == 'fast' and own == 0)")}
    )
    evidence, _ = validate_change(library)
    assert (evidence.exit_status, evidence.verdict.outcomes[0].reason) == (1, "wrong-result")
    assert not evidence.carry_over


def test_a_process_that_a_foreign_one_fails_does_not_reject_the_acf(library, monkeypatch):
    readings = iter([Telemetry(interference=FOREIGN_PROCESS)])
    monkeypatch.setattr(Gpu, "collect_telemetry", lambda _: next(readings, None))
    commit_files(library, {"kernel.json": make_script(benchmark="process_index or sys.exit(1)")})
    assert validate_change(library)[0].error.endswith("[gpu-interference]")


def test_an_edited_kernel_is_outdated_compared_and_logged(library):
    files = {f"{name}.ptx": make_ptx(name, 2) for name in "ab"}
    commit_files(library, files | {"kernel.json": make_script(cases={"only": 4})})
    evidence, _ = validate_change(library)
    assert (evidence.exit_status, evidence.verdict) == (0, UNMEASURED_PASS)
    assert evidence.outdated.cause == "kernel-changed"
    assert evidence.outdated.lost_gain == pytest.approx(0.05, abs=0.01)
    # The base has its ACF, and the head has none.
    assert 1 + evidence.base_comparison.interval.gain == pytest.approx(4 / 1.05, rel=0.01)
    assert library.run("--recheck").status == 0
    assert library.log[-1]["decision"] == "OUTDATED:kernel-changed"

    files = {f"{name}.ptx": make_ptx(name) for name in "ab"}
    commit_files(library, files | {"kernel.json": make_script()})
    reverted, _ = validate_change(library, {"observation_digest": evidence.observation.digest})
    assert (reverted.carry_over.source, reverted.base_comparison.result) == ("provenance", "slower")


def test_an_outdated_target_whose_check_fails_blocks(library):
    files = {f"{name}.ptx": make_ptx(name, 2) for name in "ab"}
    commit_files(library, files | {"kernel.json": make_script(check="sys.exit(1)")})
    assert validate_change(library)[0].exit_status == 2


@pytest.mark.parametrize(
    ("check", "status"), [("", 0), ("sys.exit(own > 1 and bool(acf_file))", 1)]
)
def test_what_still_applies_of_a_partly_outdated_acf_is_rechecked(library, check, status):
    commit_files(library, {"b.ptx": make_ptx("b", 2), "kernel.json": make_script(check=check)})
    evidence, _ = validate_change(library, base=None)
    assert (evidence.outdated.cause, evidence.exit_status) == ("some-kernels-changed", status)
    assert [kernel.entries for kernel in evidence.outdated.missing_kernels] == [("b",)]
    assert evidence.verdict.outcomes


def test_the_knobs_of_an_outdated_acf_are_rechecked(library):
    knobs = {"speedup": 0.8}
    library.write({f"{name}.ptx": make_ptx(name, 2) for name in "ab"})
    library.write({"tuning/best.user_space.json": json.dumps(knobs)})
    edit_provenance(library, knobs=knobs)
    evidence, _ = validate_change(library, base=None)
    assert (evidence.outdated.cause, evidence.verdict.outcomes[0].reason) == (
        "kernel-changed",
        "slower",
    )


def test_an_acf_whose_release_is_not_installed_is_outdated(library):
    edit_provenance(library, ptxas_release="13.9")
    assert library.run("--recheck").status == 0
    assert library.log[-1]["decision"] == "OUTDATED:compiler-missing"
    _, state = inspect_project(library)
    assert (state.outdated.cause, state.new_release) == ("compiler-missing", "13.3")


def test_new_candidates_are_compared_with_the_base_as_they_would_be_merged(library):
    library.write_results(make_acf("faster", 1.2, ptxas=["-O0", "-w"]))
    files = {f"{name}.ptx": make_ptx(name, 2) for name in "ab"}
    commit_files(library, files | {"kernel.json": make_script(cases={"only": 0.5})})
    evidence, _ = validate_change(library, recheck=False)
    assert evidence.is_publishable and not evidence.outdated
    assert 1 + evidence.base_comparison.interval.gain == pytest.approx(0.5 * 1.2 / 1.05, rel=0.01)


def test_a_forged_carry_over_is_refused(library):
    commit_files(library, {"b.ptx": make_ptx("b", 2)})
    original, _ = validate_change(library)
    observation = original.observation
    carry_over = CarryOver("provenance", "", observation.digest, 0.05)
    unmeasured = replace(original, verdict=UNMEASURED_PASS, rounds=(), plans=())
    carried = replace(unmeasured, carry_over=carry_over)
    forgeries = [
        (unmeasured, "unsupported-verdict"),
        (replace(unmeasured, observation=None), "unsupported-verdict"),
        (
            replace(carried, observation=replace(observation, is_checked=False)),
            "unsupported-verdict",
        ),
        (
            replace(carried, observation=replace(observation, code_digest="0")),
            "unsupported-verdict",
        ),
        (carried, "evidence-mismatch"),
        (replace(original, outdated=None), "evidence-mismatch"),
        (replace(original, base_comparison=None), "evidence-mismatch"),
    ]
    for evidence, code in forgeries:
        write_evidence(library.root / ".acf-gate/evidence.json", evidence)
        assert adopt_verdict(create_run(library)).evidence.error.endswith(f"[{code}]")
        if code == "unsupported-verdict":
            library.run_command("report", ".acf-gate").assert_error(code)


def test_triton_is_carried_over_in_two_commands_until_it_is_upgraded(project):
    version = "triton.compiler.compiler.__version__ = os.environ['VERSION']\n"
    write_triton_project(project, f"{version}report_time(launch(128))", f"{version}verify(128)")
    project.variables["VERSION"] = "3.9.0"
    project.write_results(FAST)
    assert project.run_subprocess("run", "--json").decisions == {"line 2": "KEPT"}
    commit_files(project)
    commit_files(project, {"other.py": ""})
    evidence, commands = validate_change(project)
    assert evidence.carry_over and len(commands) == 2
    assert all(
        f"{sys.executable} {name}.py" in command
        for name, command in zip(("bench", "check"), commands, strict=True)
    )
    project.variables["VERSION"] = "3.9.1"
    run, state = inspect_project(project)
    upgraded = state.observation
    assert upgraded.has_same_code(evidence.observation) and "triton 3.9.1" in upgraded.compilers
    # The base is built with the new Triton too, so it shows nothing.
    assert run.find_carry_over(upgraded, upgraded) is None

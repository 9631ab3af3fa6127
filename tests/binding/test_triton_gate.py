"""The gate binds ACFs to the kernels of real Triton, under the fork server and the sandbox."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.binding import hash_acf, read_machine_code
from tests.support.project import make_acf
from tests.support.toolkit import CUDA
from tests.support.triton_project import read_provenance, run_first_round, write_triton_project
from validator.schema.evidence import decode_evidence
from validator.schema.provenance import decode_provenance

pytestmark = pytest.mark.real_processes
FAST = make_acf("fast", 1.05, ptxas=["-O0"])


def list_exclusions(kernels):
    return {kernel.constants["BLOCK"]: kernel.exclusion_reason for kernel in kernels.timed}


def test_production_runs_the_cubin_that_passed_and_no_unchecked_one(project, tmp_path):
    passed_cubin = tmp_path / "passed.cubin"
    benchmark = (
        "cubin = launch(128); report_time(cubin, launch(256))\n"
        f"if read_acf(cubin): open({str(passed_cubin)!r}, 'wb').write(cubin)"
    )
    write_triton_project(project, benchmark, "autotune(256, 128); verify(128)")
    project.write_results(FAST)
    assert project.run().decisions == {"line 2": "KEPT"}
    evidence = decode_evidence(project.read_report("evidence.json").encode(), "evidence.json")
    kernels, provenance = evidence.kernels[evidence.verdict.winner], read_provenance(project)
    assert list_exclusions(kernels) == {"128": None, "256": "not-checked"}
    assert "triton" in evidence.machine.preloaded and provenance["ptxas_release"] == "13.3"
    assert provenance["code_digest_before"] != provenance["code_digest_after"] != ""
    (bound,) = kernels.bound
    before, after = bound.resources_before["scale_kernel"], bound.resources_after["scale_kernel"]
    assert after.instruction_count > before.instruction_count > 0

    production = tmp_path / "production"
    shutil.copytree(project.root, production)
    source = (
        "import acf_loader; acf_loader.install('tuning'); from model import *\n"
        "open('production.cubin', 'wb').write(launch(128)); assert not read_acf(launch(256))"
    )
    variables = {
        "TRITON_CACHE_DIR": str(tmp_path / "triton-cache"),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    (production / "nvidia").mkdir()  # pip's ptxas has priority, and must take stand-in ACFs
    (production / "nvidia/cu13").symlink_to(tmp_path / "toolkit")
    for _ in ("cold", "warm"):
        environment = project.environment | variables
        subprocess.run([sys.executable, "-c", source], cwd=production, env=environment, check=True)
        assert read_machine_code(production / "production.cubin") == read_machine_code(passed_cubin)


def test_a_specialization_that_check_lacks_is_refused(project):
    check = f"cd . && PYTHONPATH=. {sys.executable} check.py"
    write_triton_project(project, "report_time(launch(1024))", "verify(128)", check=check)
    project.write_results(make_acf("wrong", 1.05, ptxas=["-O0"], wrong_at=[1024]))
    project.run().assert_error("kernel-not-checked", "scale_kernel", "BLOCK=1024", "BLOCK=128")
    assert not project.published_files


def test_the_baseline_has_tritons_own_ptxas_and_an_idle_acf_has_no_effect(project):
    """ptxas 13.3 is modelled as 10% slower than Triton's own, and FAST regains half of that."""
    ptxas = str(project.parent_directory / "toolkit/bin/ptxas")
    write_triton_project(project, "report_time(launch(128))", "", check="benchmark", ptxas=ptxas)
    project.variables["SLOWDOWN_13_3"] = "1.1"
    evidence, reasons, _ = run_first_round(project, FAST, make_acf("idle", 1.5))
    assert reasons == [None, "no-effect"]
    baseline, tuned, _ = (result.compute_case_means()[0] for result in evidence.processes)
    assert tuned / baseline == pytest.approx(1.1 / 1.05, rel=0.02)
    assert evidence.machine.ptxas_release == "13.3"
    assert ["13.3" in version for version in evidence.machine.baseline_ptxas_versions] == [False]


def test_knobs_select_their_own_kernels(project):
    block = "knobs.get('block', 128)"
    write_triton_project(project, f"report_time(launch({block}))", f"verify(min({block}, 256))")
    _, reasons, kernels = run_first_round(project, ({"block": 512}, FAST), ({"block": 256}, FAST))
    assert reasons == ["not-checked", None]
    assert list_exclusions(kernels[1]) == {"256": None} and len(kernels[1].bound_kernels) == 1


def test_a_configuration_that_the_candidates_check_only_autotunes_is_rejected(project):
    check = f"autotune(128, 256) if {hash_acf(FAST)!r} in os.environ['ACF_FILE'] else verify(128)"
    write_triton_project(project, "report_time(launch(128))", check)
    assert run_first_round(project, FAST)[1] == ["not-checked"]


def test_an_autotuned_kernel_stays_bound_to_the_configuration_that_is_timed(project):
    """Triton's autotuner skips the configuration that an invalid ACF fails."""
    avoided = make_acf("avoided", 1.05, ptxas=["-O0"])
    benchmark = (
        f"blocks = (128, 256) if {hash_acf(avoided)!r} in os.environ['ACF_FILE'] else (256, 128)\n"
        "autotune(*blocks); report_time(launched[-1])"
    )
    write_triton_project(project, benchmark, "verify(128)", preload="none")
    evidence, reasons, kernels = run_first_round(project, FAST, avoided)
    assert (evidence.unbound_reason, reasons) == (None, [None, "no-effect"])
    assert list_exclusions(kernels[0]) == {"128": None} and len(kernels[0].bound_kernels) == 1


def test_a_gain_from_a_configuration_without_the_acf_is_not_confirmed(project):
    """The autotuner chooses the bound configuration only where the compiler's cache is empty."""
    benchmark = (
        "import glob; cubins = glob.glob(os.environ['TRITON_CACHE_DIR'] + '/*/*.cubin')\n"
        "is_later = os.environ['ACF_FILE'] and cubins\n"
        "autotune(128, 256) if is_later else autotune(256, 128); report_time(*launched[:2])"
    )
    write_triton_project(project, benchmark, "", check="benchmark")
    project.write_results(FAST)
    assert project.run().decisions == {"line 2": "REJECTED:no-effect"}
    evidence = decode_evidence(project.read_report("evidence.json").encode(), "evidence.json")
    assert evidence.rounds[-1].phase == "confirm" and not project.published_files


def test_objective_scores_a_bound_kernel_with_its_acf(project):
    write_triton_project(project, "report_time(launch(128), launch(256))", "verify(128)")
    acfs = [FAST, make_acf("wrong", 1.2, ptxas=["-O0", "-g"], wrong_at=[128]), b"invalid"]
    source = (
        "import json, sys, validator; score = validator.objective()\n"
        "print(json.dumps([score({}), *map(score, sys.argv[1:])]))"
    )
    command = [sys.executable, "-c", source, *(acf.hex() for acf in acfs)]
    output = subprocess.check_output(command, cwd=project.root, env=project.environment)
    baseline, *scores = json.loads(output)
    assert scores == [pytest.approx(baseline / 1.05, rel=0.015), "*", "*"]


def test_a_project_that_passes_the_acf_itself_is_unbound(project):
    benchmark = (
        "acf = os.environ['ACF_FILE']\n"
        "report_time(launch(128, **{'ptx_options': f'--apply-controls={acf}'} if acf else {}))"
    )
    write_triton_project(project, benchmark, "", check="benchmark")
    evidence, reasons, kernels = run_first_round(project, FAST, make_acf("idle", 1.5))
    assert (evidence.unbound_reason, evidence.compiler_variables) == ("explicit-acf", False)
    assert (reasons, kernels) == ([None, "no-effect"], [None, None])


def test_a_recheck_finds_pips_ptxas_and_applies_the_acf_only_to_its_kernels(project, tmp_path):
    """The ptxas on PATH and Triton's own refuse the stand-in ACF, as other releases would."""
    benchmark = f"sys.path.append({str(tmp_path / 'packages')!r}); report_time(%s)"
    write_triton_project(project, benchmark % "launch(128)", "", check="benchmark")
    (tmp_path / "packages/nvidia").mkdir(parents=True)
    (tmp_path / "packages/nvidia/cu13").symlink_to(tmp_path / "toolkit")
    project.variables["PATH"] = f"{CUDA}/bin:{os.environ['PATH']}"
    evidence, reasons, (kernels,) = run_first_round(project, FAST)
    assert reasons == [None]
    assert evidence.machine.ptxas_path == f"{tmp_path}/packages/nvidia/cu13/bin/ptxas"

    document = {"version": 2, "sha256": hash_acf(FAST), "ptxas_release": "13.3"}
    document["bound_kernels"] = [kernel.to_json() for kernel in kernels.bound_kernels]
    provenance = decode_provenance(json.dumps(document).encode(), "best.provenance.json")
    write_triton_project(project, benchmark % "launch(128), launch(256)", "", check="benchmark")
    _, reasons, (kernels,) = run_first_round(
        project, FAST, role="shipped", recheck_provenance=provenance
    )
    assert reasons == [None] and list_exclusions(kernels) == {"128": None, "256": "not-recorded"}


def test_without_the_observer_one_of_several_variants_is_not_checked(project):
    commands = {name: f"{sys.executable} -E {name[:5]}.py" for name in ("benchmark", "check")}
    write_triton_project(project, "report_time(launch(128))", "autotune(128, 256)", **commands)
    project.write_results(FAST)
    project.run().assert_error("kernel-not-checked", "scale_kernel", "PYTHONPATH")

"""What the user's commands see."""

import hashlib
import json
from pathlib import Path

import pytest

from tests.support.project import KERNEL, make_acf
from validator.compilation.caches import CACHE_VARIABLES
from validator.compilation.variables import build_compiler_flags

FAST = make_acf("fast", 1.05)
TOKEN = "ghs_" + "a1" * 18


def record_environments(project, step):
    """Return the environment of each `step`, with the nonempty caches under `used`."""
    path = project.parent_directory / "seen"
    used = f"[c for c in {CACHE_VARIABLES} if os.listdir(env[c])]"
    fill = f"[open(env[c] + '/x', 'w') for c in {CACHE_VARIABLES}]"
    dump = f"print(json.dumps(dict(env, used={used})), file=open('{path}', 'a')); {fill}"
    project.write_script(**{step: dump})
    project.write_results(FAST, make_acf("other"))
    assert project.run().status == 0
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_arm_has_its_own_paths_and_each_build_empty_caches(project):
    """A binary cache may be keyed on the ACF's path."""
    project.configure(build=f"{KERNEL} build")
    builds = record_environments(project, "build")
    assert len(builds) == 5 + 20 and not any(variables["used"] for variables in builds)
    for name in ("ACF_GATE_DIR", *CACHE_VARIABLES):
        assert len({variables[name] for variables in builds}) == 3
    names = [Path(variables["ACF_FILE"]).stem for variables in builds]
    assert names.count("") == names.count(hashlib.sha256(FAST).hexdigest()) == 12


@pytest.mark.real_processes
def test_processes_differ_only_in_the_arm_and_get_no_credentials(project):
    spaced = project.parent_directory / "with space"
    spaced.mkdir()
    withheld = ["GITHUB_TOKEN", "GH_TOKEN", "INPUT_GITHUB-TOKEN", "ACTIONS_RUNTIME_TOKEN", "ALIAS"]
    project.variables |= dict.fromkeys(withheld, TOKEN) | {"GITHUB_ENV": "/dev/null"}
    project.variables |= {"TMPDIR": str(spaced), "HF_TOKEN": "needed-by-the-benchmark"}
    project.variables["TRITON_COMPILE_IQ_APPLY"] = "1"
    environments = record_environments(project, "benchmark")

    assert TOKEN not in json.dumps(environments)
    assert not any(
        "GITHUB_ENV" in variables or " " in variables["ACF_FILE"] for variables in environments
    )
    assert not any("TRITON_COMPILE_IQ_APPLY" in variables for variables in environments)
    assert all(variables["HF_TOKEN"] for variables in environments)
    assert len({variables["ACF_GATE_RESULT"] for variables in environments}) == len(environments)
    sizes = {
        sum(len(name + text) for name, text in variables.items() if name != "used")
        for variables in environments[3:]
    }
    assert len(sizes) == 1
    assert (environments[0]["ACF_GATE_WARMUP"], environments[0]["ACF_GATE_TRIALS"]) == ("50", "100")


@pytest.mark.real_processes
def test_setup_runs_once_and_nothing_builds_while_anything_is_timed(project):
    marker = project.parent_directory / "building"
    project.configure(setup="echo once >> setup.txt", build=f"{KERNEL} build")
    project.write_script(
        build=f"m = f'{marker}{{os.getpid()}}'; open(m, 'w'); time.sleep(0.03); os.remove(m)",
        benchmark=f"import glob; assert not glob.glob('{marker}*')",
    )
    project.write_results(FAST, make_acf("a", 0.9), make_acf("b", 0.9), make_acf("c", 0.9))
    assert sorted(project.run().decisions.values()) == ["KEPT", *["REJECTED:slower"] * 3]
    assert (project.root / "setup.txt").read_text() == "once\n"
    assert len(project.read_calls("build")) == 5 + 2 + 20


@pytest.mark.parametrize(
    ("inherited", "expected"),
    [
        ("--apply-controls=/old.acf", ""),
        ("-O3 -Xptxas --apply-controls=/old.acf -g", "-O3 -g"),
        ("-Xptxas=-apply-controls=/old.acf", ""),
        ("--ptxas-options=-v,--apply-controls=/old.acf", "--ptxas-options=-v"),
        ("-Xptxas '--apply-controls /old.acf' -lineinfo", "-lineinfo"),
    ],
)
def test_an_inherited_acf_flag_is_removed(inherited, expected):
    flags = build_compiler_flags({"NVCC_APPEND_FLAGS": inherited}, "", "ptxas")
    assert flags["NVCC_APPEND_FLAGS"].split() == expected.split()


def test_flags_for_each_stage():
    ptxas, nvcc = (
        build_compiler_flags({"PTXAS_OPTIONS": "-v "}, "/a", stage) for stage in ("ptxas", "nvcc")
    )
    assert ptxas["PTXAS_OPTIONS"] == "-v --apply-controls=/a"
    assert ptxas["NVCC_APPEND_FLAGS"] == "-Xptxas --apply-controls=/a"
    assert (nvcc["PTXAS_OPTIONS"], nvcc["NVCC_APPEND_FLAGS"]) == ("-v", "--apply-controls=/a")

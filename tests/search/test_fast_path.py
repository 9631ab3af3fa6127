"""The fast path with real Triton, nvcc and ptxas. Times are modelled."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.support.binding import CUDA_SOURCE
from tests.support.project import KERNEL, make_acf
from tests.support.search_results import approximate_scores, read_scores
from tests.support.toolkit import CUDA, create_stand_in_toolkit
from tests.support.triton_project import write_triton_project
from validator.binding.kernels import CompiledUnit
from validator.evaluation.assembler import compute_code_digest

pytestmark = pytest.mark.real_processes
FAST, TWIN = (make_acf(name, 1.25, ptxas=["-O0"]) for name in ("fast", "twin"))
SAME = make_acf("same", 2)
WRONG = make_acf("wrong", 2, ptxas=["-O0", "-dlcm=cg"], wrong_at=[128])
# Logs each command's ACF, and whether Triton's front end ran in it.
LOG_COMMAND = """\
cache_hits = []
triton.knobs.compilation.listener = lambda cache_hit, **_: cache_hits.append(cache_hit)
cubin = launch(128)
call = {{"step": "{step}", "name": read_acf(cubin).get("name"), "is_warm": all(cache_hits)}}
print(json.dumps(call), file=open(os.environ["KERNEL_CALLS"], "a"), flush=True)
"""
BENCHMARK = LOG_COMMAND.format(step="benchmark") + "report_time(cubin)"
CHECK = LOG_COMMAND.format(step="check") + "verify(128)"


def search_acfs(project, *acfs):
    project.write({f"acfs/{index}.acf": acf for index, acf in enumerate(acfs)})
    assert project.run_command("search", "--from=acfs").status == 0
    return [call for call in project.read_calls(None) if call["name"]]


def test_triton_runs_each_new_cubin_once_and_no_front_end(project):
    write_triton_project(project, BENCHMARK, CHECK)
    calls = search_acfs(project, FAST, TWIN, SAME, WRONG, make_acf("broken", ptxas=["--unknown"]))
    expected = {"baseline": 1, "fast": 0.8, "same": 1, "wrong": "*", "broken": "*"}
    assert read_scores(project) == approximate_scores(expected)
    assert Counter(call["name"] for call in calls) == {"fast": 3, "wrong": 2}
    assert all(call["is_warm"] for call in calls)


def test_a_cache_that_the_gate_cannot_see_gives_no_stale_score(project):
    own_cache = "os.environ['TRITON_CACHE_DIR'] = os.environ['TMPDIR'] + '/cache'\n"
    project.variables["TMPDIR"] = str(project.parent_directory)
    write_triton_project(project, own_cache + BENCHMARK, "", check="benchmark")
    search_acfs(project, FAST, make_acf("slow", 0.8, ptxas=["-O0", "-dlcm=cg"]))
    expected = {"baseline": 1, "fast": 0.8, "slow": 1.25}
    assert read_scores(project) == approximate_scores(expected)


PROJECTS = {
    "autotuner": ("autotune(256, 128)\n", None),
    "cache from build": ("", f"{sys.executable} -c 'from model import *; launch(128)'"),
}


@pytest.mark.parametrize("name", PROJECTS)
def test_other_triton_projects_get_each_cubin_without_a_build(project, name):
    prelude, build = PROJECTS[name]
    benchmark = prelude + BENCHMARK
    write_triton_project(project, benchmark, "", check="benchmark", build=build)
    project.write(
        {"acfs/a.acf": FAST, "acfs/b.acf": make_acf("slow", 0.8, ptxas=["-O0", "-dscm=cs"])}
    )
    result = project.run_command("search", "--from=acfs", "--verbose")
    assert read_scores(project) == approximate_scores({"baseline": 1, "fast": 0.8, "slow": 1.25})
    assert "own build" not in result.stderr


def test_run_screens_further_rows_warm_and_confirms_from_empty_caches(project):
    write_triton_project(project, BENCHMARK, CHECK, top=10)
    broken = [make_acf(f"broken {index}", ptxas=["--unknown"]) for index in range(4)]
    other = make_acf("other", 1.02, ptxas=["-O0", "-dlcm=cs"])
    project.write_results(other, *broken, WRONG, FAST, TWIN, SAME)
    decisions = project.run().decisions
    assert [decisions[f"line {line}"] for line in range(7, 11)] == [
        "REJECTED:wrong-result",
        "KEPT",
        "REJECTED:no-effect",
        "REJECTED:no-effect",
    ]
    calls = project.read_calls()
    assert not {"twin", "same"} & {call["name"] for call in calls}
    is_warm = [call["is_warm"] for call in calls if call["name"] == "fast"]
    assert is_warm[:2] == [True, True] and is_warm.count(False) == 1


OBJECTIVE = """
import json, sys
from validator import objective
print(json.dumps(list(map(objective(), sys.argv[1:]))))
"""


def test_objective_shares_the_fast_path(project):
    write_triton_project(project, BENCHMARK, CHECK)
    command = [sys.executable, "-c", OBJECTIVE, *(acf.hex() for acf in (FAST, TWIN, SAME, WRONG))]
    output = subprocess.check_output(command, cwd=project.root, env=project.environment)
    assert dict(enumerate(json.loads(output))) == approximate_scores({0: 0.8, 1: 0.8, 2: 1, 3: "*"})
    calls = [(call["name"], call["is_warm"]) for call in project.read_calls() if call["name"]]
    assert calls == [("fast", False), ("wrong", True)]


def test_nvcc_builds_only_for_new_machine_code(project):
    ptxas = create_stand_in_toolkit(project.parent_directory)
    project.write({"k.cu": CUDA_SOURCE})
    project.write_script(runs="k.fatbin")
    builds = project.parent_directory / "builds"
    build = f'echo "$ACF_FILE" >> {builds} && nvcc -arch=sm_90 -fatbin k.cu'
    project.configure(build=build, ptxas=ptxas, check=f"{KERNEL} check")
    calls = search_acfs(project, FAST, TWIN, SAME)
    expected = {"baseline": 1, "fast": 0.8, "same": 1}
    assert read_scores(project) == approximate_scores(expected)
    assert {call["name"] for call in calls} == {"fast"}
    assert len(set(builds.read_text().split())) <= 3  # the invalid ACF's two paths, and FAST


@pytest.mark.parametrize(
    ("declaration", "is_equal"),
    [
        ("__constant__ float c = 1; __shared__ float s[32]; // another comment", True),
        ("__constant__ float c = 2; __shared__ float s[32];", False),
        ("__constant__ float c = 1; __shared__ float s[64];", False),
    ],
)
def test_the_digest_covers_constants_and_shared_memory(tmp_path, declaration, is_equal):
    def compute_digest(name, declaration, *flags):
        source, cubin = tmp_path / f"{name}.cu", tmp_path / f"{name}.cubin"
        body = "s[threadIdx.x] = c; __syncthreads(); *x = s[1];"
        source.write_text(f"{declaration}\n__global__ void k(float* x) {{ {body} }}")
        command = [CUDA / "bin/nvcc", "-arch=sm_90", "-cubin", *flags, source, "-o", cubin]
        subprocess.run(command, check=True)
        return compute_code_digest([CompiledUnit(None, "", source, cubin, (), "", "", "")])

    reference = compute_digest("a", "__constant__ float c = 1; __shared__ float s[32];")
    assert (compute_digest("b", declaration, "-Xptxas=-O3") == reference) == is_equal

"""The cost of a search's candidate with real Triton, nvcc and ptxas, and no GPU.

Kernels are compiled and loaded but not executed, and their times are modelled. Stand-in ACFs select
ptxas options. Every duration is CPU time, of the gate and of all its descendants.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from tests.support.project import KERNEL, Project, make_acf
from tests.support.scripted import simulate_process
from tests.support.toolkit import create_stand_in_toolkit
from tests.support.triton_project import write_triton_project
from validator.evaluation.assembler import Assembler
from validator.evaluation.targets import select_single_target
from validator.model.arms import Candidate
from validator.search.scorer import Scorer
from validator.search.target_search import SearchOptions, search_target
from validator.settings.load import Options

CANDIDATE_COUNT, COLD_RUN_COUNT = 30, 3
PROJECT_NAMES = ("Triton", "Triton, PyTorch", "nvcc")
MATMUL = """\
@triton.jit
def matmul(a, b, c, K, BLOCK: tl.constexpr):
    rows, inner = tl.arange(0, BLOCK), tl.arange(0, 32)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, K, 32):
        left = tl.load(a + rows[:, None] * K + inner[None, :] + k)
        total += tl.dot(left, tl.load(b + (inner[:, None] + k) * BLOCK + rows[None, :]))
    tl.store(c + rows[:, None] * BLOCK + rows[None, :], total.to(tl.float16))

matmul[(1,)](*[triton.MockTensor(tl.float16)] * 3, 4096, BLOCK=128)
print("{}", file=open(os.environ["KERNEL_CALLS"], "a"))
"""
CUDA_SOURCE = """\
extern "C" __global__ void blur(const float* x, float* y, int n) {
  float total = 0;
#pragma unroll
  for (int i = 0; i < 64; ++i) total += x[threadIdx.x + i * n] / (1 + total * total);
  y[threadIdx.x] = total;
}
"""
OPTION_SETS = [
    [f"--position-independent-code={is_relocatable}", f"-dscm={store}", level]
    for is_relocatable, store, level in itertools.product(
        ("false", "true"),
        ("cg", "cs", "wt", "wb"),
        ("-O0", "-O1", "--register-usage-level=0", "-O3"),
    )
]


@dataclass(frozen=True)
class SearchCost:
    """One search's CPU seconds and command count."""

    preparation_seconds: float
    seconds: float  # after the preparation
    ptxas_seconds: float
    command_count: int
    new_code_count: int


def read_cpu_seconds() -> float:
    """Return the CPU time of this process and its descendants, of which fork servers still run."""
    statuses = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            statuses[int(path.parent.name)] = path.read_text().rpartition(") ")[2].split()
        except OSError:
            continue
    pids, ticks = [os.getpid()], 0
    for pid in pids:
        ticks += sum(map(int, statuses[pid][11:15]))
        pids += [child for child, status in statuses.items() if int(status[1]) == pid]
    return ticks / os.sysconf("SC_CLK_TCK")


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start_seconds = read_cpu_seconds()
    function()
    return read_cpu_seconds() - start_seconds


def write_project(project: Project, name: str) -> list[str]:
    """Configure `project`, and return the command that compiles and times it without the gate."""
    if name == "nvcc":
        ptxas = create_stand_in_toolkit(project.parent_directory)
        project.write({"k.cu": CUDA_SOURCE})
        project.write_script(runs="k.fatbin")
        project.variables["PATH"] = f"{Path(ptxas).parent}:{os.environ['PATH']}"
        build = "nvcc -arch=sm_90 -fatbin k.cu"
        project.configure(build=build, ptxas=ptxas)
        return ["sh", "-c", f"{build} && {KERNEL} benchmark && rm k.fatbin"]
    imports = "import torch\n" * ("PyTorch" in name)
    write_triton_project(project, f"{imports}{MATMUL}report_time(launched[-1])", imports + MATMUL)
    return [sys.executable, "bench.py"]


def measure_cold_run(project: Project, command: list[str]) -> float:
    """Return the cost of a new process with an empty cache, as in CompileIQ's examples."""

    def run_command() -> None:
        with tempfile.TemporaryDirectory() as cache:
            variables = {"TRITON_CACHE_DIR": cache, "ACF_GATE_DIR": cache, "ACF_FILE": ""}
            variables |= {"ACF_GATE_PARAMS": "{}", "ACF_GATE_TRIALS": "100"}
            environment = project.environment | variables
            subprocess.run(
                command, cwd=project.root, env=environment, capture_output=True, check=True
            )

    run_command()
    return sum(measure_cpu_seconds(run_command) for _ in range(COLD_RUN_COUNT)) / COLD_RUN_COUNT


def measure_search(project: Project, distinct_count: int) -> SearchCost:
    """Search CANDIDATE_COUNT ACFs that stand for `distinct_count` sets of ptxas options."""
    acfs = [
        make_acf(str(index), ptxas=OPTION_SETS[index % distinct_count])
        for index in range(CANDIDATE_COUNT)
    ]
    calls_path, marks = Path(project.variables["KERNEL_CALLS"]), []
    ptxas_seconds: list[float] = []

    def record_mark() -> None:
        marks.append((read_cpu_seconds(), calls_path.read_text().count("\n")))

    def time_assembly(assembler: Assembler, candidate: Candidate) -> object:
        if candidate.acf and not marks:
            record_mark()
        before = os.times()
        assembly = assemble(assembler, candidate)
        ptxas_seconds.append(sum(os.times()[2:4]) - sum(before[2:4]))
        return assembly

    def record_end(scorer: Scorer, seed: int) -> None:
        remeasure_leaders(scorer, seed)
        record_mark()

    assemble, remeasure_leaders = Assembler.assemble, Scorer.remeasure_leaders
    options = SearchOptions(
        previous=[Candidate.create(acf, None, "") for acf in acfs],
        uses_engine=False,
        output=project.parent_directory / f"{distinct_count}.csv",
    )
    with (
        simulate_process(project.root, project.environment),
        mock.patch.object(Assembler, "assemble", time_assembly),
        mock.patch.object(Scorer, "remeasure_leaders", record_end),
    ):
        settings = Options({"build-jobs": "1"}, before_search=True)
        start_seconds = read_cpu_seconds()
        result = search_target(Path(), select_single_target(Path(), settings), options)
    assert result.candidate_count == CANDIDATE_COUNT and not result.failure_counts, result
    (first_seconds, first_count), (last_seconds, last_count) = marks
    return SearchCost(
        first_seconds - start_seconds,
        last_seconds - first_seconds,
        sum(ptxas_seconds),
        last_count - first_count,
        CANDIDATE_COUNT - result.duplicate_count,
    )


def main(names: Sequence[str] = PROJECT_NAMES) -> None:
    """Print the table."""
    print(
        f"\n## A search of {CANDIDATE_COUNT} candidates\n\n| Project | New cubins | Commands "
        "| Preparation | Cold run | ptxas | Beyond ptxas | In cold runs | Rate |"
    )
    print(f"|---|{'--:|' * 8}")
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            project = Project(Path(directory))
            cold_seconds = measure_cold_run(project, write_project(project, name))
            for distinct_count in (5, CANDIDATE_COUNT):
                cost = measure_search(project, distinct_count)
                ptxas_seconds = cost.ptxas_seconds / CANDIDATE_COUNT
                other_seconds = cost.seconds / CANDIDATE_COUNT - ptxas_seconds
                print(
                    f"| {name} | {cost.new_code_count} | {cost.command_count} "
                    f"| {cost.preparation_seconds:.1f} s | {cold_seconds:.2f} s "
                    f"| {ptxas_seconds:.2f} s | {other_seconds:.3f} s "
                    f"| {other_seconds / cold_seconds:.3f} "
                    f"| {cold_seconds / (ptxas_seconds + other_seconds):.1f}× |",
                    flush=True,
                )


if __name__ == "__main__":
    main(sys.argv[1:] or PROJECT_NAMES)

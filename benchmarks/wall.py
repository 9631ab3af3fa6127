"""Wall time to a verdict on a benchmark that imports PyTorch, as a multiple of one new process."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.support.project import COMMAND, Project, make_acf

# Its times are modelled, so that every run starts the same processes. Its imports are real.
KERNEL = """
import json, os, random, time
import {imports}

def get_speedup():
    path = os.environ.get("ACF_FILE")
    return json.load(open(path))["speedup"] if path else 1

def test_results():
    assert get_speedup() and torch.allclose(torch.ones(64, 64) @ torch.ones(64), torch.tensor(64.0))

if __name__ == "__main__":
    test_results()
    if "bench" in os.sys.argv:
        time.sleep({seconds})
        level = random.gauss(1, 0.003) / get_speedup()
        print(json.dumps({{"samples": [random.gauss(level, 0.005) for _ in range(100)]}}))
"""
PYTHON = f"{sys.executable} kernel.py"
ROWS = {
    "`python FILE`": ("torch", PYTHON),
    "With Triton imported too": ("torch, triton", PYTHON),
    "The check through `pytest`": (
        "torch",
        f"{Path(sys.executable).with_name('pytest')} kernel.py",
    ),
}
SCORES = """
import sys, time
from validator import objective
score = objective()
start_time = time.perf_counter()
for _ in range(20):
    assert score(sys.argv[1]) != "*"
print((time.perf_counter() - start_time) / 20)
"""
WELCH_PROCESS_COUNT = (
    5 * 300
)  # for each candidate: warm-up, baseline and candidate, 100 processes each
WINNER = make_acf("fast", 1.03)


def time_command(command: str, project: Project) -> float:
    """Return the wall time of `command`, which must succeed."""
    start_time = time.perf_counter()
    subprocess.run(command, shell=True, cwd=project.root, check=True, capture_output=True)
    return time.perf_counter() - start_time


def measure_cells(
    imports: str, check: str, loop_seconds: float, with_scores: bool
) -> dict[str, str]:
    """Return the table cell for `run`, and with `with_scores` those for `score` and `objective`."""
    with tempfile.TemporaryDirectory() as directory:
        project = Project(Path(directory))
        project.write(
            {"kernel.py": KERNEL.format(imports=imports, seconds=loop_seconds), "a.acf": WINNER}
        )
        project.configure(benchmark=f"{PYTHON} bench", check=check, soak=None)
        project.write_results(WINNER, *(make_acf(str(index)) for index in range(4)))
        process_durations = [time_command(f"{PYTHON} bench", project) for _ in range(2)]
        durations = {"run": time_command(f"{COMMAND} run", project)}
        assert json.loads(project.read_report("evidence.json"))["machine"]["preloaded"]
        if with_scores:
            durations["`acf-gate score`, with its propagation checks"] = time_command(
                f"{COMMAND} score a.acf", project
            )
            search = [sys.executable, "-c", SCORES, WINNER.hex()]
            durations["Each call of `objective`"] = float(
                subprocess.check_output(search, cwd=project.root)
            )
        process_seconds = median([*process_durations, time_command(f"{PYTHON} bench", project)])
    return {
        name: f"{duration / process_seconds:.3g} ({duration:.3g} s)"
        for name, duration in durations.items()
    }


def main() -> None:
    """Print the table."""
    print("\n## Wall time\n\n| | Negligible timing loop | 0.5 s timing loop |\n|---|--:|--:|")
    print("| `welch_validate.py`, by its process count |" + f" {WELCH_PROCESS_COUNT:,} |" * 2)
    for index, (row, (imports, check)) in enumerate(ROWS.items()):
        short, long = (
            measure_cells(imports, check, loop_seconds, with_scores=not index)
            for loop_seconds in (0, 0.5)
        )
        for name in short:
            print(
                f"| {row if name == 'run' else name} | {short[name]} | {long[name]} |", flush=True
            )


if __name__ == "__main__":
    main()

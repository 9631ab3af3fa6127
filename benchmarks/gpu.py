"""`make gpu`: run the examples through a real search, `doctor` and the gate; record noise traces.

All output goes to one directory. It needs a GPU, PyTorch, Triton, CompileIQ and ptxas 13.3.
PyTorch and CompileIQ may each be in another interpreter.
"""

import argparse
import gzip
import json
import os
import shlex
import shutil
import sys
import sysconfig
import time
from pathlib import Path
from statistics import median

import numpy as np

from validator.evaluation.evaluator import Evaluator
from validator.evaluation.targets import select_single_target
from validator.model.samples import ProcessResult
from validator.search.engine import PYTHON_VARIABLE, find_engine_python
from validator.settings.load import Options
from validator.system import process

EXAMPLES = [Path(__file__).parents[1] / "examples" / name for name in ("triton", "cuda")]
GATE = [sys.executable, "-m", "validator"]
# In seconds, for one example. Two examples take under ten minutes.
TIMEOUTS = {"search": 120, "doctor": 40, "run": 90, "trace": 35}
SEARCH_FLAGS = ["--generations=6", "--pool-size=12", f"--budget={TIMEOUTS['search'] - 15}"]
PYTORCH_PROBE = "import torch, triton; print(torch.__version__, triton.__version__)"
SHOWN_CHARACTERS = 1200  # of each step's output
PROBE_TIMEOUT = 90  # a first import reads gigabytes from a cold disk


def prepare_environment(python: str | None, directory: Path) -> dict[str, str]:
    """Return variables under which `python` has PyTorch, and an nvcc is on PATH if pip has one."""
    environment, entries = dict(os.environ), os.get_exec_path()
    names = [f"{entry}/{name}" for entry in entries for name in ("python", "python3")]
    paths = filter(None, map(shutil.which, [python] if python else [*names, sys.executable]))
    for path in dict.fromkeys(str(Path(path).absolute()) for path in paths):
        probe = process.run_command([path, "-c", PYTORCH_PROBE], directory, PROBE_TIMEOUT)
        if probe.ok:
            print(f"`python` is {path}, with PyTorch and Triton {probe.text.strip()}", flush=True)
            entries.insert(0, str(write_python_script(Path(path), directory / "bin")))
            break
    else:
        print("No interpreter has PyTorch and Triton: give --python.", flush=True)
    toolkit = Path(sysconfig.get_path("purelib"), "nvidia/cu13")
    if not shutil.which("nvcc") and (toolkit / "bin/nvcc").exists():
        entries.append(str(toolkit / "bin"))
        libraries = [environment.get("LIBRARY_PATH"), str(toolkit / "lib")]
        environment["LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
    if engine_python := find_engine_python(directory):  # PATH is about to change
        environment[PYTHON_VARIABLE] = engine_python
    return environment | {"PATH": os.pathsep.join(entries)}


def write_python_script(path: Path, directory: Path) -> Path:
    """Return `directory`, in which only `python` is added: its neighbors could hide a compiler."""
    directory.mkdir(exist_ok=True)
    (directory / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(str(path))} "$@"\n')
    (directory / "python").chmod(0o755)
    return directory


def run_example(
    example: Path, project: Path, commands: dict[str, list[str]], environment: dict[str, str]
) -> bool:
    """Run `commands` on a copy of `example`. Return whether they worked, whatever the verdict."""
    shutil.copytree(example, project)
    for command in (["git", "init", "-q"], ["git", "add", "."]) if shutil.which("git") else ():
        process.run_command(command, project)
    is_success = True
    for name, command in commands.items():
        finished = process.run_command(command, project, TIMEOUTS[name], environment)
        output = finished.stdout + finished.stderr
        (project.parent / f"{project.name}-{name}.txt").write_bytes(output)
        outcome = "timed out" if finished.timed_out else f"exited {finished.status}"
        print(f"{project.name}: {name} {outcome} after {finished.seconds:.0f} s", flush=True)
        has_worked = finished.ok or (name == "run" and finished.status == 1)
        shown = finished.stdout if has_worked else output
        print(shown.decode(errors="replace")[-SHOWN_CHARACTERS:], flush=True)
        is_success &= has_worked
    return is_success


def record_trace(max_process_count: int) -> None:
    """Benchmark the current project's baseline, forked and plain, and write a noise trace."""
    root, deadline = Path.cwd(), time.monotonic() + TIMEOUTS["trace"] - 10
    target = select_single_target(root, Options(before_search=True))
    results_by_mode: dict[str, list[ProcessResult]] = {"forked": [], "plain": []}
    with Evaluator(root, target) as evaluator:
        baseline, fork_servers = evaluator.prepare_baseline(), evaluator.fork_servers
        servers = dict(fork_servers.clients)
        modes = ["forked", "plain", *["forked"] * 4] if fork_servers.modules else ["plain"]
        for index in range(max_process_count):
            if time.monotonic() > deadline:
                break
            mode = modes[index % len(modes)]
            fork_servers.clients = servers if mode == "forked" else {}
            result = evaluator.measure_build(baseline.build)
            assert not result.failure, result.failure
            results_by_mode[mode].append(result)
    for mode, results in results_by_mode.items():
        if results:
            means = [float(result.compute_case_means()[0]) for result in results]
            seconds = median(result.seconds for result in results)
            print(
                f"{mode}: {len(results)} processes of {seconds:.2f} s; the first case takes "
                f"{median(means):.5g}, with a standard deviation of {np.log(means).std():.2%}"
            )
    results = results_by_mode["forked"] or results_by_mode["plain"]
    scale = median(float(result.compute_case_means()[0]) for result in results)
    with gzip.open(root.parent / f"{root.name}-noise.jsonl.gz", "wt") as file:
        for result in results:
            samples = [value / scale for value in result.samples[: result.sample_counts[0]]]
            print(json.dumps({"samples": samples}), file=file)


def main() -> int:
    """Return 0 if every step of every example worked."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="*", type=Path, default=EXAMPLES)
    parser.add_argument("--output", type=Path, default=Path(time.strftime("gpu-%Y%m%d-%H%M%S")))
    parser.add_argument("--space", type=Path, help="a search space, if none can be downloaded")
    parser.add_argument("--python", help="the interpreter with PyTorch (the first on PATH)")
    parser.add_argument("--step", action="append", choices=TIMEOUTS, help="only this; repeatable")
    parser.add_argument("--processes", type=int, default=1000, help="the maximum for each trace")
    parser.add_argument("--record", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.record:
        record_trace(arguments.record)
        return 0
    flags = [f"--space={arguments.space.resolve()}"] if arguments.space else []
    # A search that times out has still written its CSV. Its log shows which path candidates took.
    commands = {
        "search": [*GATE, "search", "--verbose", *SEARCH_FLAGS, *flags],
        "run": [*GATE, "run", f"--budget={TIMEOUTS['run'] - 15}"],
        "doctor": [*GATE, "doctor", f"--budget={TIMEOUTS['doctor'] - 15}"],
        "trace": [sys.executable, __file__, "--record", str(arguments.processes)],
    }
    commands = {name: commands[name] for name in commands if name in (arguments.step or commands)}
    directory = arguments.output.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    environment = prepare_environment(arguments.python, directory)
    successes = [
        run_example(example, directory / example.name, commands, environment)
        for example in arguments.examples
    ]
    print(f"{'Every step worked' if all(successes) else 'A step failed'}. See {directory}")
    return 0 if all(successes) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Time and memory of each command and of the action, on small and large inputs."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from statistics import median

from benchmarks.noise import load_all_cores
from tests.support.fake_github import FakeGitHub
from tests.support.project import (
    COMMAND,
    Project,
    build_fake_nvml,
    format_toml,
    make_acf,
    make_config,
    make_results_csv,
)
from tests.support.runner import ENTRY_POINT, Job, Runner
from validator.model.arms import compute_sha256

CANDIDATES = [make_acf("fast", 1.05), *(make_acf(str(index)) for index in range(4))]
Rows = Iterator[tuple[str, str]]
# In a process of its own, since a child's peak memory starts at its parent's.
TIMER_SCRIPT = """
import os, subprocess, sys, time
start_time = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
seconds = time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime
print(*seconds, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status))
"""
TIMED = [sys.executable, "-I", "-S", "-c", TIMER_SCRIPT]


def format_cost(outputs: list[str], status: int) -> str:
    seconds, cpu_seconds, memory, statuses = zip(
        *(map(float, item.split()) for item in outputs), strict=True
    )
    assert set(statuses) == {status}, statuses
    return f"{median(seconds):.2f} s ({median(cpu_seconds):.2f} s of CPU), {max(memory):.0f} MB"


def delete_winner(project: Project) -> None:
    """Delete the published files, which would run as one more arm."""
    project.write(dict.fromkeys(f"tuning/{name}" for name in project.published_files))


def time_command(project: Project, *arguments: str, status: int = 0, repeat_count: int = 3) -> str:
    options = {"cwd": project.root, "env": project.environment, "text": True}
    outputs = []
    for _ in range(repeat_count):
        delete_winner(project)
        outputs.append(subprocess.check_output([*TIMED, COMMAND, *arguments], **options))
    return format_cost(outputs, status)


def measure_commands(project: Project) -> Rows:
    project.write_results(*CANDIDATES)
    yield "`--help`", time_command(project, "--help", repeat_count=9)
    yield "`run`, 5 candidates", time_command(project, "run")
    yield "`report` of that", time_command(project, "report", ".acf-gate", "--output", "pages")
    yield "`demo`", time_command(project, "demo", "demo")
    with load_all_cores():
        demos = [project.run_command("demo", "demo", "--json").decisions for _ in range(20)]
        right = sum(item["line 5"] == "KEPT" for item in demos)
        yield (
            "`demo`, all cores busy",
            f"{time_command(project, 'demo', 'demo')}; right {right} of 20",
        )


def measure_process_overhead(project: Project) -> Rows:
    """A confirmation process in the gate, less the same command started by a bare loop."""
    line = 'cat "${ACF_FILE:-plain}" | grep samples'
    build_fake_nvml(project.parent_directory)
    fake = dict.fromkeys(("LD_LIBRARY_PATH", "FAKE_NVML"), str(project.parent_directory))

    def format_samples(level: float) -> bytes:
        return json.dumps({"samples": [random.gauss(level, 0.001) for _ in range(100)]}).encode()

    project.write({"plain": format_samples(1)})
    project.write_results(format_samples(0.9))
    project.configure(benchmark=line, check="benchmark", trials=100_000)
    for name, variables in {
        "": {},
        ", with NVML (a fake)": fake | {"CUDA_VISIBLE_DEVICES": "0"},
    }.items():
        project.variables |= variables
        delete_winner(project)
        project.run()
        rounds = project.evidence["rounds"]
        # Each from the end of the one before, so that no check, build or soak is counted.
        confirming = [
            (after["ended"] - before["ended"], len(after["launches"]))
            for before, after in pairwise(rounds)
            if before["stage"] == after["stage"] == "confirm"
        ]
        seconds, process_count = map(sum, zip(*confirming, strict=True))
        start_time = time.perf_counter()
        for _ in range(2000):
            subprocess.run(line, shell=True, cwd=project.root, capture_output=True, check=True)
        bare = (time.perf_counter() - start_time) / 2000
        gated = seconds / process_count
        yield f"Added to a process of 100 samples{name}", f"{1000 * (gated - bare):.1f} ms"


def measure_large_csv(project: Project) -> Rows:
    """A `setup` that fails ends the run once it has its shortlist."""
    project.write_results()
    for rows in (10_000, 100_000):
        with (project.root / "tuning/results.csv").open("w") as file:
            file.write("metadata,generation,score_1,params\n")
            for index in range(rows):
                file.write(
                    f'{{}},{index // 500},{1 + random.random()},"""{os.urandom(10_000).hex()}"""\n'
                )
        cost = time_command(project, "run", "--setup", "false", status=2)
        assert len(project.evidence["arms"]) >= 6  # more with the reserves of `top = auto`
        yield f"`run` up to its shortlist, {rows:,} rows of 20 KB", cost


def measure_many_cases(project: Project) -> Rows:
    project.write_results(CANDIDATES[0])
    for samples in (1, 10):
        project.write_script(cases={f"n={index}": 1 for index in range(2000)}, samples=samples)
        cost = time_command(project, "run", "--trials", str(100 * samples), repeat_count=1)
        inside = sum(item["seconds"] for r in project.evidence["rounds"] for item in r["launches"])
        size = f"2,000 cases, 100 rounds, {samples * 2000:,} samples a process"
        yield f"`run`, {size}", f"{cost}; {inside:.1f} s in the benchmark"
        yield "`report` of that", time_command(project, "report", ".acf-gate", "--output", "pages")


def time_job(fake_github: FakeGitHub, job: Job, arguments: list[str] | None = None) -> str:
    """Run `job` with `arguments`, by default the timed entry point, and return its cost."""
    before = len(fake_github.exchanges)
    output, _ = job.start(arguments or [*TIMED, *ENTRY_POINT]).process.communicate()
    cost = format_cost([output], 0)
    return f"{cost}, {len(fake_github.exchanges) - before} API calls"


def measure_action(project: Project) -> Rows:
    fake_github = FakeGitHub(project.parent_directory / "remote.git")
    runner, timed = Runner(project, fake_github), partial(time_job, fake_github)

    fake_github.commit({"README.md": "text"})
    yield "Action, nothing due", timed(runner.create_job())
    fake_github.commit({"tuning/results.csv": make_results_csv(*CANDIDATES)})
    yield "Action, a pass", timed(runner.create_job())
    yield "Action, on its own commit", timed(runner.create_job())
    before = fake_github.merge()
    yield "Action, on the push of that merge", timed(runner.create_job("push", before=before))
    fake_github.commit({"README.md": "more text"})
    yield "Action, nothing due while an ACF is published", timed(runner.create_job())
    deletions = dict.fromkeys(("tuning/best.acf", "tuning/best.provenance.json"))
    fake_github.commit(
        deletions | {f"src/{index % 200}/{index}.c": "" for index in range(20_000)}, "main"
    )
    for targets in (1, 30):
        fake_github.run_git("branch", "-D", "topic")
        names = [f"k{index}" for index in range(targets)]
        tables = "".join(
            f"[targets.{item}]\n" + format_toml(candidates=f"{item}/r.csv") for item in names
        )
        files = {f"{name}/r.csv": make_results_csv(CANDIDATES[0]) for name in names}
        fake_github.commit(files | {"acf-gate.toml": make_config(candidates=None) + tables})
        size = f"{targets} due, 20,000 files"
        yield f"`plan`, {size}", timed(runner.create_job(command="plan"))
        shard, publish = runner.run(command="measure"), runner.create_job(command="publish")
        shutil.copytree(shard.workspace / ".acf-gate", publish.workspace / ".acf-gate")
        yield f"`publish`, {size}", timed(publish)
    fake_github.close()


def measure_many_variants(project: Project) -> Rows:
    """Every variant has an ACF, and the pull request changes a source of them all."""
    fake_github = FakeGitHub(project.parent_directory / "remote.git")
    runner, settings = Runner(project, fake_github), make_config(candidates=None)
    files = {f"src/{index % 200}/{index}.c": b"" for index in range(20_000)}
    for index, gpu in product(range(100), ("a100", "h100", "b200")):
        directory, data = f"tuning/k{index}", make_acf(f"{index} {gpu}")
        overrides = {"gpu": gpu, "runs_on": gpu, "sources": [f"src/{index}/*", "kernel.py"]}
        settings += f"[targets.k{index}.variants.{gpu}]\n"
        settings += format_toml(candidates=f"{directory}/{gpu}.csv", **overrides)
        provenance = {
            "target": f"k{index}",
            "variant": gpu,
            "gpus": [gpu],
            "sha256": compute_sha256(data),
        }
        files[f"{directory}/{gpu}.csv"] = make_results_csv(data).encode()
        files[f"{directory}/{gpu}/best.acf"] = data
        files[f"{directory}/{gpu}/best.provenance.json"] = json.dumps(provenance).encode()
    fake_github.commit(files | {"acf-gate.toml": settings}, "main")
    fake_github.commit({"kernel.py": "changed"})
    job = runner.create_job(command="plan")
    cost = time_job(fake_github, job)
    assert ",".join(json.loads(job.outputs["matrix"])["target"]).count("/") == 300
    yield "`plan`, 100 targets of 3 variants, all due, 20,000 files", cost
    fake_github.close()


def main() -> None:
    print("\n## Interfaces\n\n| Operation | Cost |\n|---|---|")
    for part in (
        measure_commands,
        measure_process_overhead,
        measure_large_csv,
        measure_many_cases,
        measure_action,
        measure_many_variants,
    ):
        with tempfile.TemporaryDirectory() as directory:
            for name, result in part(Project(Path(directory))):
                print(f"| {name} | {result} |", flush=True)


if __name__ == "__main__":
    main()

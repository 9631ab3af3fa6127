"""Time, memory, API calls and commands of the action for an unrelated edit to a large library.

The benchmark, `check` and ptxas are scripted in the gate's process, so the time is the gate's own.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.interfaces import TIMED, time_job
from tests.support.fake_github import FakeGitHub
from tests.support.kernel_library import KernelLibrary
from tests.support.project import REPOSITORY
from tests.support.runner import Job, Runner
from tests.support.scripted import ScriptedProject
from tests.support.scripted_compiler import PTX, Code, get_machine_code
from validator.decision.carry_over import get_recorded_observation
from validator.github.checkout import open_checkout
from validator.github.digests import compute_settings_digest
from validator.github.event import read_event
from validator.github.snapshot import Status, encode_batch
from validator.github.status_history import FilesVerdict, Tag
from validator.model.arms import compute_sha256
from validator.settings.load import Options, parse_targets
from validator.system.git import Clone
from validator.templates.acf_loader import PtxasCall

FILE_COUNT = 2000
SCRIPTED_ACTION = f"""
import sys
sys.path.insert(0, {str(REPOSITORY)!r})
from tests.support.scripted import run_scripted_command
from validator import action
sys.exit(action.main(run_scripted_command))
"""


def publish_copies(library: KernelLibrary, target_count: int, directory: Path) -> None:
    """Commit `target_count` targets, whose provenance is derived from one real pass."""
    fake_github = library.runner.fake_github
    library.publish("k0")
    acf, provenance = (
        fake_github.read_file(f"tuning/k0/{name}", "main")
        for name in ("best.acf", "best.provenance.json")
    )
    files = library.create_files(*(f"k{index}" for index in range(target_count)))
    files |= {f"service/{index % 50}/{index}.py": "" for index in range(FILE_COUNT)}
    for target in parse_targets(files["acf-gate.toml"].encode(), Options()):
        name, path, fields = target.name, directory / "kernel.ptx", json.loads(provenance)
        path.write_text(ptx := PTX.format(name=f"{name}_x", code=100, triton="3.9.0", comment=0))
        call = PtxasCall(["--gpu-name=sm_90", str(path)])
        fields["bound_kernels"][0] |= {"ptx_sha256": call.ptx_sha256, "entries": call.entries}
        code_hash = compute_sha256(get_machine_code(Code(ptx.splitlines()[-1], "A", "14.0.1")))
        fields |= {"target": name, "code_digest_after": compute_sha256(code_hash.encode())}
        fields["settings_digest"] = compute_settings_digest(target.settings)
        files |= library.create_candidates(name) | {f"tuning/{name}/best.acf": acf}
        files[f"tuning/{name}/best.provenance.json"] = json.dumps(fields)
    fake_github.commit(files, "main")


def record_passes(runner: Runner) -> None:
    """Post the statuses that a full re-check of main would have posted."""
    job, statuses = runner.create_job("schedule"), []
    with open_checkout(Clone(job.workspace), read_event(job.variables), Options()) as checkout:
        tree = checkout.tested
        for target in tree.targets.values():
            provenance = tree.get_artifacts(target).read_provenance()
            assert provenance
            tag = replace(
                Tag("0000", 1, "0", tree.compute_validation_digest(target), passed=True),
                files_verdict=FilesVerdict.MEASURED,
                files_digest=tree.compute_files_digest(target),
                observation_digest=get_recorded_observation(provenance).digest,
            )
            statuses.append(Status(f"acf-gate: {target.name}", "success", str(tag)))
    blob_id = runner.fake_github.add_blob(None, {"content": encode_batch(statuses)})[1]["sha"]
    fields = {"context": "acf-gate: batch", "state": "success"}
    runner.fake_github.add_status(job.head, fields | {"description": f"[0000 batch {blob_id}]"})


def measure_library(target_count: int, directory: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and the cost of each job."""
    with closing(FakeGitHub(directory / "remote.git")) as fake_github:
        runner = Runner(ScriptedProject(directory), fake_github)
        publish_copies(KernelLibrary(runner), target_count, directory)
        record_passes(runner)
        fake_github.commit({"README.md": "text"})
        yield "documentation, `run`", time_job(fake_github, runner.create_job())

        fake_github.commit({"service/main.py": "pass"})
        cost = time_job(fake_github, job := runner.create_job(command="plan"))
        shards = json.loads(job.outputs["matrix"])["target"]
        yield "unrelated edit, `plan`", f"{cost}, {len(shards)} shards"
        job = runner.create_job(command="measure", target=shards[0])
        yield "unrelated edit, `measure` of one shard", time_carry_over(runner, job)
        yield "unrelated edit, `run`", time_carry_over(runner, runner.create_job())


def time_carry_over(runner: Runner, job: Job) -> str:
    """Run `job`, in which every pass must be carried over, and return its cost."""
    call_count = len(runner.project.read_calls(None))
    cost = time_job(runner.fake_github, job, [*TIMED, sys.executable, "-c", SCRIPTED_ACTION])
    results = json.loads(job.outputs["results"])
    assert results and all(result["carried_over"] for result in results)
    command_count = len(runner.project.read_calls(None)) - call_count
    return f"{cost}, {command_count} commands for {len(results)} targets"


def main(*target_counts: int) -> None:
    """Print a row for each job and each of `target_counts`."""
    print(f"\n## A library of kernels\n\n| Targets | Change, with {FILE_COUNT:,} files | Cost |")
    print("|--:|---|---|")
    for target_count in target_counts or (100, 1000):
        with tempfile.TemporaryDirectory() as directory:
            for name, cost in measure_library(target_count, Path(directory)):
                print(f"| {target_count:,} | {name} | {cost} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

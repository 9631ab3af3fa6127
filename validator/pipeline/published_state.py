"""Observing what production applies of a target's published files on this machine."""

from dataclasses import dataclass
from pathlib import Path

from validator.model.machine import Machine
from validator.model.observation import CodeObservation, OutdatedAcf
from validator.model.progress import ProgressCallback
from validator.pipeline.production import lock_machine
from validator.pipeline.target_run import TargetRun
from validator.settings.fields import Target
from validator.storage.published import PublishedArtifacts
from validator.system import process


@dataclass(frozen=True)
class PublishedState:
    """A target's compiled code with its published files, and whether they need a new search."""

    observation: CodeObservation
    outdated: OutdatedAcf | None
    new_release: str  # the ptxas release that a search would use, if it is not the ACF's
    machine: Machine


def inspect_published(
    root: Path,
    target: Target,
    published: PublishedArtifacts,
    progress_callback: ProgressCallback = lambda _: None,
    start: process.CommandRunner = process.run_command,
) -> PublishedState:
    """Run `build`, `benchmark` and `check` once. Raise GateError if one fails with no ACF."""
    provenance = published.read_provenance()
    with (
        lock_machine(root, target, progress_callback, start) as machine,
        machine.open_build(target, published) as build,
    ):
        published.require_gpu(machine.gpu.machine.acf_platform)
        default_ptxas = build.evaluator.toolchain.ptxas
        build.run_benchmark(will_check=True)
        build.run_check()
        observation = build.create_observation()
    is_new = provenance and provenance.sha256 and default_ptxas.release != provenance.ptxas_release
    return PublishedState(
        observation,
        TargetRun(root, target, published).find_outdated_acf(observation),
        default_ptxas.release if is_new and default_ptxas.supports_acf else "",
        build.evaluator.machine,
    )

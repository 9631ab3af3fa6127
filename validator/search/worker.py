"""Scoring one candidate by the cheapest path that applies to it.

| The candidate | Its path |
|---|---|
| An ACF for bound Triton kernels | ptxas, then the warm arm |
| An ACF for other bound units | ptxas, then a build whose wrapper returns those cubins |
| Knobs, or an unbound ACF | A full build |
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from validator.decision.stats.series import Series
from validator.errors import GateError
from validator.evaluation.assembler import Assembly
from validator.evaluation.check_dependency import list_inputs, verify_check_dependency
from validator.evaluation.evaluator import Evaluator
from validator.evaluation.restart import retry_on_start_mode_change
from validator.evaluation.warm_arm import WarmArm
from validator.gpu.monitor import Gpu, acquire_gpu
from validator.model.arms import Candidate, compute_sha256
from validator.model.builds import Build
from validator.model.reasons import Failure
from validator.model.samples import ProcessResult
from validator.search.preparation import PreparedTarget, print_notes
from validator.system.files import write_atomically


@dataclass(eq=False)
class Job:
    """A candidate, and what has been compiled for it so far."""

    candidate: Candidate
    assembly: Assembly | None = None
    build: Build | None = None
    failure: Failure | None = None
    code_id: str = ""  # equal for candidates that behave alike; empty if the code is unknown


def assemble_job(prepared: PreparedTarget, candidate: Candidate) -> Job:
    """Run ptxas for `candidate`, if that suffices. Raise if the project ignores its inputs."""
    for input_name in list_inputs(candidate) & prepared.unused_inputs.keys():
        raise GateError(*prepared.unused_inputs[input_name], "")
    assembly = prepared.assembler.assemble(candidate)
    if isinstance(assembly, Assembly):
        return Job(candidate, assembly, code_id=assembly.code_id)
    return Job(candidate, failure=assembly)


class Worker:
    """Builds and runs jobs in one thread. Its files are removed with the shared directory.

    It runs them on `gpu`, which the caller holds, or else on whichever GPU it can lock each time.
    """

    def __init__(self, prepared: PreparedTarget, gpu: Gpu | None = None) -> None:
        self._prepared, self._gpu = prepared, gpu
        gpu = gpu or Gpu([device for group in prepared.gpu_groups for device in group])
        self._evaluator = Evaluator(
            prepared.root, prepared.target, start=prepared.start, gpu=gpu, shared=prepared.shared
        ).__enter__()
        self._warm_arm = WarmArm(self._evaluator)

    def select_kernels(self, jobs: Sequence[Job]) -> None:
        """Find the kernels that the knobs of each job compile. It uses the GPU, unlike a build."""
        for job in jobs:
            knobs = job.candidate.arm.knobs
            if knobs and job.candidate.acf is not None and not self._evaluator.spec.unbound_reason:
                with self._hold_gpu():
                    select = partial(self._evaluator.select_kernels, knobs)
                    job.failure = retry_on_start_mode_change(select).failure

    def build_jobs(self, jobs: Sequence[Job]) -> None:
        """Build in parallel those of `jobs` that cannot run otherwise."""
        warm_jobs = [job for job in jobs if job.assembly and self._warm_arm.accepts(job.assembly)]
        self._run_builds([job for job in jobs if not (job.failure or job in warm_jobs)])

    def score_job(self, job: Job, with_check: bool = True) -> float | Failure:
        """Run one benchmark process and then `check`. Return the mean of the cases not held out."""
        if job.failure:
            return job.failure
        with self._hold_gpu():
            result = self._run_commands(job, with_check)
        return result.failure or Series(self._prepared.cases).compute_score(result)

    def release_builds(self, jobs: Sequence[Job]) -> None:
        """Let other jobs reuse the workspaces of `jobs`."""
        for job in jobs:
            if job.build:
                self._evaluator.release_build(job.build)
                job.build = None
        print_notes(self._evaluator)

    @contextmanager
    def _hold_gpu(self) -> Iterator[None]:
        if self._gpu:
            yield
            return
        with (
            acquire_gpu(self._prepared.gpu_groups, self._evaluator.settings.lock_clocks) as gpu,
            self._evaluator.override(gpu),
        ):
            yield

    def _run_builds(self, jobs: Sequence[Job]) -> None:
        """Also set the `code_id` of each job whose build determines it."""
        cubins = {job.candidate.arm.id: job.assembly.cubins for job in jobs if job.assembly}
        builds = self._evaluator.build_candidates([job.candidate for job in jobs], cubins=cubins)
        for job, build in zip(jobs, builds, strict=True):
            job.build, job.failure = build, build.failure
            if self._prepared.is_ahead_of_time and not (job.assembly or job.failure):
                digest = self._evaluator.builder.inspect_build(build).digest
                key = json.dumps([digest, job.candidate.arm.knobs], sort_keys=True)
                job.code_id = digest and compute_sha256(key.encode())

    def _run_commands(self, job: Job, with_check: bool) -> ProcessResult:
        if job.assembly and not job.build:
            if result := self._warm_arm.evaluate(job.candidate.arm.id, job.assembly, with_check):
                return result
            self._run_builds([job])
        assert job.build
        result = self._evaluator.measure_build(job.build)
        if with_check and not (result := self._evaluator.add_check(job.build, result)).failure:
            self._verify_check_once(job.candidate)
        return result

    def _verify_check_once(self, candidate: Candidate) -> None:
        """Share the outcome through marker files, since a search may fork for each candidate."""
        evaluator, shared = self._evaluator, self._prepared.shared
        directory, inputs = shared.directory / "verified", shared.spec.unverified_inputs
        pending = frozenset(name for name in inputs if not (directory / name).exists())
        evaluator.spec.unverified_inputs = pending
        verify_check_dependency(evaluator, candidate)
        for name in pending - evaluator.spec.unverified_inputs:
            write_atomically(directory / name, b"")

"""The objective function for a user's own search driver. It never publishes or logs."""

import atexit
import os
import pickle
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from validator.candidates.params import FAILED_SCORE, parse_candidate
from validator.decision.stats.series import Series
from validator.errors import GateError, describe_error
from validator.evaluation.baseline import BASELINE_CANDIDATE
from validator.evaluation.evaluator import Evaluator
from validator.evaluation.restart import retry_on_start_mode_change
from validator.evaluation.targets import select_single_target
from validator.gpu.devices import list_visible_devices
from validator.gpu.monitor import Gpu
from validator.model.arms import BASELINE, Candidate
from validator.model.reasons import Failure
from validator.model.status import ERRORED
from validator.search.preparation import PreparedTarget, prepare_target
from validator.search.worker import Job, Worker, assemble_job
from validator.settings.fields import Target
from validator.settings.load import Options
from validator.system import process
from validator.system.files import write_atomically

MACHINE_FAULTS = {
    "gpu-lost": "The GPU failed during the search.",
    "disk-full": "The disk ran out of space during the search.",
}
# In the shared directory: a score for each `code_id`, and a symlink whose text is a fault's code.
SCORES_DIRECTORY, FAULT_LINK = "scores", "machine-fault"

_idle_workers: dict[tuple[Path, int], list[Worker]] = defaultdict(list)  # by objective, PID
_local_objectives: dict[Path, Objective] = {}  # for objectives created on another machine


def objective(target: str | None = None, root: str | Path = ".", config: str = "") -> Objective:
    """Return the objective for `target` in `acf-gate.toml`; with one target, it may be omitted.

    Raise GateError, before any search starts, if the baseline or a propagation check fails.
    """
    options = Options({}, config, [target] if target else [], before_search=True)
    function = create_objective(Path(root), select_single_target(Path(root), options))
    function.prepared.require_matching_direction()
    _register_exit_handler(partial(_exit_after_machine_fault, function.prepared.shared.directory))
    return function


@dataclass(frozen=True)
class Objective:
    """A picklable scoring function, which any number of processes and threads may call."""

    prepared: PreparedTarget
    candidates: str  # the path at which the gate expects the search's results
    direction: str  # `min` if a lower score is better, otherwise `max`
    stage: str  # the compiler stage that the ACFs are for
    compiler_release: str

    def __call__(self, params: Any) -> float | str:
        """Score `params`: hex, a list of knobs and hex, knobs, or `{}`. A failure scores `*`."""
        candidate = BASELINE_CANDIDATE if params == {} else parse_candidate(params)
        score = self.score_candidate(candidate)
        return FAILED_SCORE if isinstance(score, Failure) else score

    def score_candidate(self, candidate: Candidate) -> float | Failure:
        """Compile, benchmark and check `candidate`; return its mean over the cases not held out."""
        prepared, directory = self.prepared, self.prepared.shared.directory
        if not directory.exists():  # on another machine
            if directory not in _local_objectives:
                _local_objectives[directory] = create_objective(
                    prepared.root, prepared.target, prepared.start
                )
            return _local_objectives[directory].score_candidate(candidate)
        _require_no_machine_fault(directory)
        idle_workers = _idle_workers[directory, os.getpid()]
        try:
            worker = idle_workers.pop()
        except IndexError:
            worker = Worker(prepared)
        try:
            score = self._score_job(worker, assemble_job(prepared, candidate))
        except GateError as error:
            if error.code in MACHINE_FAULTS:  # a link needs no free block
                with suppress(OSError):
                    (directory / FAULT_LINK).symlink_to(error.code)
            raise
        idle_workers.append(worker)
        return score

    def _score_job(self, worker: Worker, job: Job) -> float | Failure:
        directory = self.prepared.shared.directory / SCORES_DIRECTORY
        is_baseline = job.candidate.arm.id == BASELINE

        def read_known_score() -> float | Failure | None:
            # A search that requests the baseline again is measuring drift.
            is_known = job.code_id and not is_baseline and (directory / job.code_id).exists()
            return pickle.loads((directory / job.code_id).read_bytes()) if is_known else None

        try:
            if not read_known_score():
                worker.select_kernels([job])
                worker.build_jobs([job])
            if score := read_known_score():  # a build may have revealed the code
                return score
            score = retry_on_start_mode_change(partial(worker.score_job, job))
            if job.code_id and not (is_baseline and isinstance(score, Failure)):
                write_atomically(directory / job.code_id, pickle.dumps(score))
            return score
        finally:
            worker.release_builds([job])
            if job.assembly:
                job.assembly.remove_files()


def create_objective(
    root: Path,
    target: Target,
    start: process.CommandRunner = process.run_command,
    acfs: Sequence[bytes] = (),
) -> Objective:
    """Return an objective whose ptxas accepts `acfs`. It is valid until this process exits."""
    evaluator = Evaluator(root.resolve(), target, start=start, gpu=Gpu(list_visible_devices()))
    with ExitStack() as resources:
        prepared = prepare_target(resources.enter_context(evaluator), acfs)
        score = Series(prepared.cases).compute_score(evaluator.baseline.result)
        write_atomically(evaluator.scratch / SCORES_DIRECTORY / BASELINE, pickle.dumps(score))
        _register_exit_handler(resources.pop_all().close)
    return Objective(
        prepared,
        str(prepared.root / target.settings.candidates),
        prepared.direction,
        target.settings.stage,
        evaluator.machine.ptxas_release,
    )


def _require_no_machine_fault(directory: Path) -> None:
    if (link := directory / FAULT_LINK).is_symlink():
        code = str(link.readlink())
        raise GateError(code, MACHINE_FAULTS[code], "Later candidates have no valid score.")


def _exit_after_machine_fault(directory: Path) -> None:
    """CompileIQ turns an objective's error into an invalid score, and then exits with status 0."""
    try:
        _require_no_machine_fault(directory)
    except GateError as error:
        print(f"acf-gate: {describe_error(error)[0]}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        shutil.rmtree(directory, ignore_errors=True)
        os._exit(ERRORED)  # an exit handler cannot otherwise set the status


def _register_exit_handler(handler: Callable[[], None]) -> None:
    """Call `handler` when this process exits, and not when a fork that inherits it does."""
    owner_pid = os.getpid()
    atexit.register(lambda: handler() if os.getpid() == owner_pid else None)

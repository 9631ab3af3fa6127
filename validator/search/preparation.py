"""What a search establishes once, before its first candidate."""

import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from validator.decision.stats.series import Series
from validator.errors import GateError
from validator.evaluation import propagation
from validator.evaluation.assembler import Assembler
from validator.evaluation.evaluator import Evaluator, SharedState
from validator.evaluation.restart import retry_on_start_mode_change
from validator.gpu.devices import Device
from validator.gpu.monitor import Gpu, acquire_gpu
from validator.model.samples import Case, is_higher_better
from validator.settings.fields import Target
from validator.system import process

logger = logging.getLogger(__name__)

# Many candidates of a search hang, so its timeout is a multiple of the baseline's duration.
TIMEOUT_MULTIPLIER, MIN_TIMEOUT_SECONDS = 20, 30.0
# Beyond this ratio, the benchmark is taken to scale with the GPU count. An error in that
# direction costs only parallelism.
MAX_SCORE_RATIO = 1.25
type UnusedInputs = dict[str, tuple[str, str]]  # for "acf" or "knobs", an error code and message


@dataclass(frozen=True)
class PreparedTarget:
    """What a worker in any thread or process needs to score candidates. It is picklable."""

    root: Path
    target: Target
    start: process.CommandRunner
    shared: SharedState
    cases: tuple[Case, ...]
    gpu_groups: list[list[Device]]  # each candidate runs on one of these
    unused_inputs: UnusedInputs
    is_ahead_of_time: bool  # an ACF changes only what `build` writes
    assembler: Assembler

    @property
    def direction(self) -> str:
        """`min` if a lower score is better, otherwise `max`."""
        return "max" if is_higher_better(self.cases) else "min"

    def require_matching_direction(self) -> None:
        """Raise if the gate would rank a CSV of these scores in reverse."""
        if is_higher_better(self.cases) != self.target.settings.is_higher_better():
            raise GateError(
                "direction-mismatch",
                "`direction` would rank this search's scores in reverse.",
                f'Set `direction = "{self.direction}"`, to match the benchmark\'s unit.',
            )


def prepare_target(
    evaluator: Evaluator, acfs: Sequence[bytes], release: str = "", allows_knobs: bool = True
) -> PreparedTarget:
    """Prepare the baseline, and verify the propagation of the ACF and the knobs.

    `evaluator` has all visible GPUs, unlocked, and the result is valid until it exits. The ptxas
    is one of CUDA `release`, or else one that accepts `acfs`.
    """
    assert evaluator.gpu
    settings, devices = evaluator.settings, list(evaluator.gpu.devices)
    on_wait = partial(evaluator.report_step, "waiting for the GPU")
    with acquire_gpu([devices], settings.lock_clocks, on_wait):
        baseline = evaluator.prepare_baseline()
        baseline.require_valid_code(evaluator.machine.architecture)
        timeout = max(MIN_TIMEOUT_SECONDS, TIMEOUT_MULTIPLIER * baseline.seconds)
        timeout = min(timeout, settings.timeout)
        gpu_groups = retry_on_start_mode_change(partial(_group_gpus, evaluator, devices, timeout))
    with acquire_gpu(gpu_groups, settings.lock_clocks) as gpu, evaluator.override(gpu):
        unused_inputs = retry_on_start_mode_change(
            partial(_find_unused_inputs, evaluator, allows_knobs)
        )
        is_ahead_of_time = "acf" not in unused_inputs and retry_on_start_mode_change(
            partial(propagation.is_compiled_ahead_of_time, evaluator)
        )
    print_notes(evaluator)
    evaluator.select_ptxas(acfs, release)
    is_bound = not (evaluator.spec.unbound_reason or "acf" in unused_inputs)
    if is_bound:
        evaluator.toolchain.require_release(release, "The search")
    units = evaluator.select_kernels().units if is_bound else ()
    return PreparedTarget(
        evaluator.root,
        replace(evaluator.target, settings=replace(settings, timeout=timeout)),
        evaluator.start,
        evaluator.export_state(),
        baseline.cases.cases,
        gpu_groups,
        unused_inputs,
        is_ahead_of_time,
        Assembler.create(units, evaluator.toolchain.ptxas, evaluator.scratch, timeout),
    )


def _group_gpus(evaluator: Evaluator, devices: list[Device], timeout: float) -> list[list[Device]]:
    """Return a group for each GPU if the baseline behaves on one as it did on all `devices`.

    Otherwise return one group of all, as `run` uses.
    """
    if len(devices) > 1:
        baseline = evaluator.baseline
        with evaluator.override(Gpu(devices[:1]), timeout):
            result = evaluator.evaluate_build(baseline.build)
        if not result.failure:
            series = Series(baseline.cases.cases)
            low, high = sorted(map(series.compute_score, (result, baseline.result)))
            if high <= MAX_SCORE_RATIO * low:
                # Scores from different GPU models are not comparable.
                return [[device] for device in devices if device.name == devices[0].name]
        logger.info("The baseline needs all %d visible GPUs for each candidate.", len(devices))
    return [devices]


def _find_unused_inputs(evaluator: Evaluator, allows_knobs: bool) -> UnusedInputs:
    """Allow one of the two inputs to be unused, since what the search varies is not known yet."""
    try:
        propagation.verify_acf_propagation(evaluator)
    except propagation.UnusedInputError as error:
        if allows_knobs:
            with suppress(propagation.UnusedInputError):
                propagation.verify_knob_propagation(evaluator)
                return {"acf": (error.code, str(error))}
        raise
    if not allows_knobs:
        return {"knobs": ("knobs-not-applied", "This search takes only ACFs.")}
    try:
        propagation.verify_knob_propagation(evaluator)
    except GateError as error:
        return {"knobs": (error.code, str(error))}
    return {}


def print_notes(evaluator: Evaluator) -> None:
    """Print the fork servers' new notes on stderr."""
    while notes := evaluator.fork_servers.notes:
        print(f"acf-gate: {notes.pop(0)}", file=sys.stderr)

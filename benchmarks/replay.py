"""Replay a noise trace, scaled by known gains, through the gate's decision strategy."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from validator.decision.stats.ranks import Vector
from validator.decision.strategy.selection import select_winner
from validator.errors import GateError
from validator.model.arms import BASELINE, BASELINE_ARM, Arm
from validator.model.reasons import Failure, Reason
from validator.model.rules import Rules
from validator.model.samples import Case, Floats, ProcessResult, Round, RoundRequest
from validator.model.verdict import Verdict

CONFIG_STEP = 0.02  # the relative time between two autotuner configurations
WRONG_RESULT = Failure(Reason.WRONG_RESULT, "simulated")


@dataclass(frozen=True)
class ReplayOptions:
    """What the benchmark reports, and the faults of the first candidate."""

    trial_count: int = 100
    case_count: int = 1
    tick: float = 0.0  # the timer's resolution, relative to the baseline's time
    slow_process_rate: float = 0.0  # how often the first candidate takes twice as long
    wrong_result_rate: float = 0.0  # how often its check fails
    config_count: int = 0  # configurations that each process chooses among; -1 for a continuum


class TraceReplay:
    """Serves benchmark processes from consecutive rows of `trace`, from a random offset."""

    def __init__(
        self, trace: Vector, gains: Mapping[str, float], options: ReplayOptions, seed: int
    ) -> None:
        self._rng = np.random.default_rng(seed)
        self.candidates = list(gains)
        self.process_count = self.soak_count = 0
        self.config_factors: list[float] = []
        self._speedups = {BASELINE: 1.0} | {arm: 1 + gain for arm, gain in gains.items()}
        self._trace, self._options = trace, options
        self.start_rows = self._rng.integers(len(trace), size=options.case_count)
        self._timer_phase = self._rng.random()
        self.seed = int(self._rng.integers(2**32))

    def run_process(self, arm: str) -> Vector:
        """Return a row of trials for each case."""
        options, rows = self._options, (self.start_rows + self.process_count) % len(self._trace)
        self.process_count += 1
        times = self._trace[rows, : options.trial_count] / self._speedups[arm]
        if arm == self.candidates[0] and self._rng.random() < options.slow_process_rate:
            times *= 2
        # Each process chooses again: the gate clears autotuner caches and repeats varying builds.
        steps = 0.0
        if options.config_count:
            steps = (
                self._rng.random()
                if options.config_count < 0
                else self._rng.integers(options.config_count)
            )
        self.config_factors.append(1 + CONFIG_STEP * float(steps))
        times *= self.config_factors[-1]
        if tick := options.tick:
            times = np.round(times * (1 + tick * self._timer_phase) / tick) * tick
        return times

    def measure_means(self, arms: Sequence[str]) -> Vector:
        """Return the mean of one process for each of `arms`, ignoring the options."""
        rows = (self.start_rows[0] + self.process_count + np.arange(len(arms))) % len(self._trace)
        self.process_count += len(arms)
        return self._trace[rows].mean(axis=1) / [self._speedups[arm] for arm in arms]

    def measure_round(self, request: RoundRequest) -> Round:
        """Return the round for `request`. Each process takes one second of the budget."""
        self.soak_count += request.phase == "soak"
        processes = tuple(self._make_result(request, arm) for arm in request.arms)
        return Round(request.phase, processes, self.process_count)

    def _make_result(self, request: RoundRequest, arm: str) -> ProcessResult:
        process, options = ProcessResult(arm), self._options
        if request.phase != "check":
            samples = Floats(self.run_process(arm).tobytes())
            counts = (options.trial_count,) * options.case_count
            process = ProcessResult(arm, 1.0, options.trial_count, counts, samples)
        if request.phase not in ("prepare", "rebuild", "check"):
            return process
        may_fail = options.wrong_result_rate and arm == self.candidates[0]
        has_failed = may_fail and self._rng.random() < options.wrong_result_rate
        return replace(process, check_count=1, failure=WRONG_RESULT if has_failed else None)

    def compute_verdict(self, candidates: Sequence[Arm] = ()) -> Verdict:
        arms = [BASELINE_ARM, *(candidates or (Arm(arm, arm) for arm in self.candidates))]
        cases = [Case(f"case {index}") for index in range(self._options.case_count)]
        request = RoundRequest("prepare", tuple(arm.id for arm in arms if not arm.is_deferred))
        prepared = self.measure_round(request)
        return select_winner(Rules(seed=self.seed), arms, cases, prepared, self.measure_round)


def select_with_acf_gate(replay: TraceReplay) -> str | None:
    """Return the winner, or None if there is none or the run ends in an error."""
    with suppress(GateError):
        return replay.compute_verdict().winner
    return None

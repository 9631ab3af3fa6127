"""The measured data: cases, benchmark processes and rounds."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

from validator.model.reasons import Failure
from validator.model.rules import Plan

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Phase = Literal["prepare", "screen", "rebuild", "warmup", "confirm", "soak", "check", "ablate"]


class Floats(array):  # type: ignore[type-arg]
    """Doubles at 8 bytes each: a run can hold millions, and this module must not need numpy."""

    def __new__(cls, values: Any = ()) -> Self:
        """Return an array of `values`, which are numbers or their bytes."""
        floats: Self = super().__new__(cls, "d", values)
        return floats


@dataclass(frozen=True)
class Case:
    """One workload that the benchmark times, such as an input shape."""

    name: str
    unit: str = ""
    higher_is_better: bool = False
    held_out: bool = False
    is_time_based: bool = False  # its unit is a time or a rate, not a count


def is_higher_better(cases: Sequence[Case]) -> bool:
    """Return whether higher is better for all `cases` that are not held out."""
    return all(case.higher_is_better for case in cases if not case.held_out)


@dataclass(frozen=True)
class Telemetry:
    """The GPU's state during one benchmark process."""

    min_clock_mhz: int | None = None
    max_clock_mhz: int | None = None
    temperature_c: int | None = None
    clock_reasons: int = 0
    interference: str = ""


@dataclass(frozen=True)
class ProcessResult:
    """One benchmark process. `samples` concatenates the values of all cases, in order."""

    arm: str
    seconds: float = 0.0
    trial_count: int = 0
    sample_counts: tuple[int, ...] = ()  # of samples, for each case
    samples: Floats = field(default_factory=Floats)
    telemetry: Telemetry | None = None
    failure: Failure | None = None
    check_summary: str = ""  # the difference between its outputs and the baseline's
    check_count: int = 0  # `check` commands after it; the phase "check" runs no benchmark

    def has_samples(self, case_count: int) -> bool:
        """Return whether each of `case_count` cases has samples, and no sample is left over."""
        return (
            len(self.sample_counts) == case_count > 0
            and min(*self.sample_counts, self.trial_count) > 0
            and sum(self.sample_counts) == len(self.samples)
        )

    def compute_case_means(self) -> NDArray[np.float64]:
        """Return the mean of each case's samples."""
        import numpy as np

        counts = np.array(self.sample_counts)
        sums = np.add.reduceat(np.frombuffer(self.samples), counts.cumsum() - counts)
        return np.asarray(sums / counts)


@dataclass(frozen=True)
class RoundRequest:
    """The strategy's request for one benchmark process of each arm, in this order."""

    phase: Phase
    arms: tuple[str, ...]
    remaining_process_count: int = 0
    plan: Plan | None = None  # the plan of a confirmation round


@dataclass(frozen=True)
class Round:
    """The results of a request, with its end in seconds since the target's budget began."""

    phase: Phase
    processes: tuple[ProcessResult, ...]
    end_seconds: float = 0.0

    @property
    def interference(self) -> str:
        """The first GPU interference in any of its processes, or an empty string."""
        causes = (process.telemetry.interference for process in self.processes if process.telemetry)
        return next(filter(None, causes), "")

    @property
    def is_timed(self) -> bool:
        """Whether its processes are compared. Other rounds only build, check or warm up."""
        return self.phase in ("screen", "confirm", "ablate")

    @property
    def is_invalid(self) -> bool:
        """Whether telemetry invalidates its timings, for all arms."""
        return self.is_timed and bool(self.interference)


def count_soak_executions(rounds: Iterable[Round], arm: str) -> tuple[int, int]:
    """Return the counts of benchmark processes and of `check` commands for `arm` in `rounds`."""
    results = [
        (round_.phase != "check", process.check_count)
        for round_ in rounds
        for process in round_.processes
        if process.arm == arm
    ]
    return sum(is_benchmark for is_benchmark, _ in results), sum(count for _, count in results)

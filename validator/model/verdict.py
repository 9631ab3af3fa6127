"""The statistical results for each arm and for the run."""

from dataclasses import dataclass

from validator.model.reasons import Failure, Reason
from validator.model.samples import Phase


@dataclass(frozen=True)
class Interval:
    """A gain (0.04 is 4% faster) and its bounds, from the first `pair_count` process pairs."""

    gain: float
    low: float
    high: float
    pair_count: int
    error_rate: float | None = None  # of each bound; None for an approximate interval
    timer_allowance: float = 0.0


@dataclass(frozen=True)
class Summary:
    """Classical statistics on the means of all benchmark processes."""

    baseline_mean: float
    baseline_std: float
    mean: float
    std: float
    p_value: float
    cohens_d: float
    process_count: int
    trial_count: int


@dataclass(frozen=True)
class CaseResult:
    """One case of a finalist: its gain, one-sided bounds, and changes in trial percentiles."""

    name: str
    gain: float
    low: float
    high: float
    baseline_median: float
    median_change: float
    p95_change: float


@dataclass(frozen=True)
class Outcome:
    """The decision on one arm. Without a `reason`, the arm is kept."""

    arm: str
    reason: Reason | None
    phase: Phase
    interval: Interval | None = None
    summary: Summary | None = None
    versus_published: Interval | None = None
    cases: tuple[CaseResult, ...] = ()
    additional_process_count: int | None = None
    detectable_gain: float | None = None  # with this runner's noise, at the maximum pair count
    failure: Failure | None = None

    @property
    def decision(self) -> str:
        """`KEPT` or `REJECTED:reason`, as in reports and the log."""
        return f"REJECTED:{self.reason}" if self.reason else "KEPT"


@dataclass(frozen=True)
class Ablation:
    """The separate gains of a winner's knobs and ACF. None where that part could not run."""

    knobs_only: Interval | None
    acf_only: Interval | None
    both: Interval | None
    acf_adds: Interval | None
    interaction: Interval | None


@dataclass(frozen=True)
class Verdict:
    """The run's decision, with an outcome for each candidate, best first."""

    passed: bool
    winner: str | None
    ideal: bool
    outcomes: tuple[Outcome, ...]
    budget_spent: bool = False
    ablation: Ablation | None = None
    is_soak_truncated: bool = False


# For a run that measures no arm: its pass is carried over, or production applies nothing.
UNMEASURED_PASS = Verdict(passed=True, winner=None, ideal=False, outcomes=())

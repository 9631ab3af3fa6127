"""The values fixed before measuring: margins, acceptance limits and each finalist's plan."""

from dataclasses import dataclass

from validator.model.reasons import Reason

MAX_ERROR_RATE = 0.01


def convert_slowdown(slowdown: float) -> float:
    """Return the gain of `slowdown` more time, less a rounding margin: -1.96% for 2%."""
    return 1 / (1 + slowdown) - 1 - 1e-9


@dataclass(frozen=True)
class AcceptanceLimits:
    """The limits that can reject a confirmed gain. Evidence stores those of its own run."""

    # These three are welch_validate.py's, so that whatever passes here would pass there.
    max_p_value: float = 0.05
    min_cohens_d: float = 0.2
    max_widening: float = 1.25
    case_error_rate: float = 0.05  # one-sided, as is usual in a test of non-inferiority
    negligible_tick_ratio: float = 1e-4  # a timer resolution below this fraction is ignored
    min_dither_fraction: float = 0.4  # if this many adjacent trials differ, rounding averages out
    # The reasons that a re-check accepts: the gain is unconfirmed, but nothing is worse.
    harmless_reasons: tuple[Reason, ...] = (
        Reason.NO_EFFECT,
        Reason.BELOW_THRESHOLD,
        Reason.NOT_REPRODUCED,
        Reason.INCONCLUSIVE,
        Reason.NOT_SIGNIFICANT,
        Reason.HIGHER_VARIANCE,
    )


@dataclass(frozen=True)
class Rules:
    """The inputs of the decision besides the samples. The defaults are those of the settings."""

    threshold: float = 0.01
    ideal: float = 0.03
    max_regression: float = 0.02
    tie: float = 0.005
    warmup: int = 50
    trials: int = 100
    budget: float = 3600.0
    seed: int = 0
    attempt: int = 1
    recheck: bool = False
    tie_break: int | None = None
    tie_break_higher: bool = False
    soak: int = 60
    acceptance_limits: AcceptanceLimits = AcceptanceLimits()

    def __post_init__(self) -> None:
        margins = (self.threshold, self.ideal, self.max_regression, self.tie)
        if self.attempt < 1 or not all(margin >= 0 for margin in margins):
            raise ValueError("`attempt` must be at least 1, and no margin may be negative")

    @property
    def attempt_share(self) -> float:
        """This run's share of the error rate: 1/k² for attempt k, so reruns have a finite sum."""
        return 1.0 if self.recheck else 1 / self.attempt**2

    @property
    def min_case_gain(self) -> float:
        """`max-regression` as a gain."""
        return convert_slowdown(self.max_regression)


@dataclass(frozen=True)
class InterimAnalysis:
    """A pair count at which a gain may be confirmed, and the error rates spent there."""

    pair_count: int
    error_rate: float
    case_error_rate: float


@dataclass(frozen=True)
class Plan:
    """One finalist's sequential test, recorded before its first confirmation round."""

    arm: str
    sha256: str
    first_round: int  # an index into the run's rounds
    margins: dict[str, float]  # the gain to confirm over each reference arm
    analyses: tuple[InterimAnalysis, ...]

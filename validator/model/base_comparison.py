"""The timing of a change's head against its base, each as production builds it."""

from dataclasses import dataclass, field
from typing import Literal

from validator.model.observation import CodeObservation
from validator.model.reasons import Failure
from validator.model.rules import InterimAnalysis
from validator.model.samples import Case, Round
from validator.model.verdict import CaseResult, Interval

BASE, HEAD = "base", "head"  # the arms of the rounds

#   same-code       nothing was timed, because the compiled code and the cases are equal
#   base-failed     the base cannot be built or run; this never blocks
#   head-failed     a command failed on the head; this blocks
#   no-common-case  nothing was timed, because no case is in both
#   slower, faster  the interval is beyond `tie`
#   unchanged       the interval is within `max-regression`, in both directions
#   inconclusive    none of those, when the pairs or the budget ran out
ComparisonResult = Literal[
    "same-code",
    "base-failed",
    "head-failed",
    "no-common-case",
    "slower",
    "faster",
    "unchanged",
    "inconclusive",
]


@dataclass(frozen=True)
class BaseComparison:
    """The samples and the result of one target's comparison. A negative gain is a slower head."""

    commit: str  # of the base
    result: ComparisonResult
    target_count: int = 1  # the targets that share the error rate
    regression_limit: float | None = None  # `fail-on-regression`
    is_regression: bool = False  # a slowdown beyond `regression_limit` is confirmed
    interval: Interval | None = None  # None before the first interim analysis
    case_results: tuple[CaseResult, ...] = ()  # their "baseline" is the base
    cases: tuple[Case, ...] = ()  # those in both, in the head's order and units
    added_cases: tuple[str, ...] = ()
    removed_cases: tuple[str, ...] = ()
    # The name in the head, by the name in the base. They are not compared: a shape may differ.
    renamed_cases: dict[str, str] = field(default_factory=dict)
    failure: Failure | None = None  # with base-failed and head-failed
    budget_spent: bool = False
    base_observation: CodeObservation | None = None  # None if the base was not built
    analyses: tuple[InterimAnalysis, ...] = ()
    rounds: tuple[Round, ...] = ()

    @property
    def is_blocking(self) -> bool:
        """Whether the comparison fails the run."""
        return self.is_regression or self.result == "head-failed"

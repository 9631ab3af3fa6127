"""Why a candidate is rejected."""

from dataclasses import dataclass
from enum import StrEnum


class Reason(StrEnum):
    """The reason codes for rejecting a candidate."""

    BUILD_FAILED = "build-failed"
    RUN_FAILED = "run-failed"
    TIMEOUT = "timeout"
    BAD_OUTPUT = "bad-output"
    MISSING_CASE = "missing-case"
    WRONG_RESULT = "wrong-result"
    NOT_CHECKED = "not-checked"
    NO_EFFECT = "no-effect"
    SLOWER = "slower"
    LUCKY_MIN = "lucky-min"
    BELOW_THRESHOLD = "below-threshold"
    INCONCLUSIVE = "inconclusive"
    NOT_REPRODUCED = "not-reproduced"
    NOT_SIGNIFICANT = "not-significant"
    HIGHER_VARIANCE = "higher-variance"
    CASE_REGRESSION = "case-regression"
    SHIPPED_IS_AS_GOOD = "shipped-is-as-good"
    OUTRANKED = "outranked"


@dataclass(frozen=True)
class Failure:
    """A failed command of an arm, with the end of its output."""

    reason: Reason
    message: str
    output: str = ""

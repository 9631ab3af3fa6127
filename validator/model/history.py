"""The status of a target's published files, and their measurements over time."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, StrEnum, auto

from validator.model.rules import AcceptanceLimits

KEPT, NO_VERDICT = "KEPT", "ERROR"  # decisions in a log, besides `REJECTED:reason`
OUTDATED = "OUTDATED"  # in a log, a colon and an `OutdatedCause` follow


class MeasurementKind(Enum):
    """Why an ACF was measured."""

    WIN = auto()  # it passed and was published
    RECHECK = auto()  # it was already published, and no candidate replaced it
    TIMING = auto()  # by welch_validate.py or `compare`, which check no results


@dataclass(frozen=True)
class Measurement:
    """One run's result for one ACF. A gain of 0.04 is 4% faster."""

    timestamp: datetime
    kind: MeasurementKind
    decision: str = KEPT
    gain: float | None = None
    low: float | None = None
    high: float | None = None
    gpu: str = ""
    compiler: str = ""  # the release of ptxas
    sha256: str = ""
    knobs: str = ""  # the log's cell
    error: str = ""
    run_url: str = ""

    @property
    def reason(self) -> str:
        """The rejection reason, without the figures that welch_validate.py appends."""
        return self.decision.partition(":")[2].partition("(")[0] if self.is_rejected else ""

    @property
    def outdated_cause(self) -> str:
        """The `OutdatedCause`, if the run found that production omits all or part of the ACF."""
        word, _, cause = self.decision.partition(":")
        return cause if word == OUTDATED else ""

    @property
    def is_rejected(self) -> bool:
        """Whether the run reached a verdict and did not confirm the gain."""
        return self.decision.startswith("REJECTED")

    @property
    def is_failure(self) -> bool:
        """Whether it is a re-check that found a slowdown or a failure."""
        is_harm = self.is_rejected and self.reason not in AcceptanceLimits().harmless_reasons
        return is_harm and self.kind is MeasurementKind.RECHECK


class Concern(StrEnum):
    """The conditions that need attention, most severe first."""

    UNREADABLE = "unreadable"
    FAILED = "failed"
    UNVALIDATED = "unvalidated"
    OUTDATED = "outdated"
    COMPILER_CHANGED = "compiler-moved"
    NO_VERDICT = "not-judged"
    FADED = "faded"
    UNCONFIRMED = "unproved"
    STALE = "stale"


@dataclass(frozen=True)
class ArtifactStatus:
    """One target's published files, with their first and latest measurements."""

    target: str
    directory: str
    concerns: tuple[Concern, ...]
    sha256: str = ""
    initial_measurement: Measurement | None = None
    last_recheck: Measurement | None = None  # the last with a verdict
    new_compiler: str = ""  # a release that differs from the validated one
    error: str = ""  # why a file could not be read, or the last re-check had no verdict
    outdated: Measurement | None = None  # the run that found it so, unless a later one did not

    @property
    def published_gain(self) -> float | None:
        """The gain that the files passed with. None if the loader ignores them."""
        initial = self.initial_measurement
        return initial.gain if initial and Concern.UNVALIDATED not in self.concerns else None

    @property
    def current_gain(self) -> float | None:
        """What remains of `published_gain`. A re-check within noise of it removes nothing."""
        published, recheck = self.published_gain, self.last_recheck
        if published is None:
            return None
        if Concern.FAILED in self.concerns or Concern.COMPILER_CHANGED in self.concerns:
            return 0.0
        if not self.outdated and Concern.FADED not in self.concerns:
            return published
        # The run that finds an ACF outdated also measures the kernels or knobs that remain.
        if not recheck or (self.outdated and recheck.timestamp < self.outdated.timestamp):
            return 0.0
        return min(max(recheck.gain or 0.0, 0.0), published)

    @property
    def lost_gain(self) -> float:
        """`published_gain` minus `current_gain`, or 0 if they are unknown."""
        return (self.published_gain or 0.0) - (self.current_gain or 0.0)

"""What a search reports when it ends."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from validator.model.reasons import Failure

type StopReason = Literal["completed", "converged", "budget", "failures"]


@dataclass(frozen=True)
class SearchResult:
    """The outcome of one target's search. Only `acf-gate run` confirms its gain."""

    best_gain: float | None  # speedup - 1; None if every candidate failed, or none fitted in time
    has_gain: bool  # `best_gain` exceeds the target's `threshold`
    written_paths: tuple[Path, ...]  # the CSV and the plot, or nothing
    stop_reason: StopReason
    seconds: float
    candidate_count: int
    duplicate_count: int  # candidates whose machine code was already known
    resumed_count: int  # candidates that an earlier invocation scored
    failure_counts: Mapping[str, int]  # by reason code
    last_failure: Failure | None


def format_failures(counts: Mapping[str, int]) -> str:
    """Return each reason code in `counts` after its count."""
    return ", ".join(f"{count} {reason}" for reason, count in sorted(counts.items()))

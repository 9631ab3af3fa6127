"""Progress reports from a run to its caller."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """The current step of one target's run, and its counts of benchmark processes."""

    target: str
    step: str
    completed_process_count: int = 0
    remaining_process_count: int = 0
    detail: str = ""  # if set, it is shown instead of the counts


ProgressCallback = Callable[[Progress], None]

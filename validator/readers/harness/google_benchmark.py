"""Read the JSON of Google Benchmark's --benchmark_out."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from validator.readers.errors import CorruptOutputError, HarnessError
from validator.readers.harness.validation import read_skipped_case, validate_json
from validator.readers.reading import Reading


@dataclass
class _Run:
    """One repetition, or one statistic of all the repetitions."""

    name: str
    run_name: str = ""
    aggregate_name: str = ""  # empty for a repetition
    repetitions: int = 0
    real_time: float | None = None  # a fit of complexity has none
    time_unit: str = ""
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False
    skip_message: str = ""


def read_cases(runs: Any) -> list[Reading]:
    """Return a case for each run name, with its repetitions or else their mean."""
    runs_by_name = defaultdict(list)
    for run in validate_json(list[_Run], runs):
        if run.aggregate_name in ("", "mean"):
            runs_by_name[run.run_name or run.name].append(run)
    return [_read_case(name, case_runs) for name, case_runs in runs_by_name.items()]


def _read_case(name: str, runs: list[_Run]) -> Reading:
    for run in runs:
        if run.error_occurred:
            return Reading(name, error=HarnessError(f"{name} failed: {run.error_message}"))
        if run.skipped:
            return read_skipped_case(name, run.skip_message)
    repetitions = [run for run in runs if not run.aggregate_name]
    times = [run.real_time for run in repetitions or runs if run.real_time is not None]
    if len(times) < len(repetitions or runs):
        raise CorruptOutputError(f"{name} has no real_time")
    return Reading(name, runs[0].time_unit, times, 0 if repetitions else runs[0].repetitions)

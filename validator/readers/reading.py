"""The input and the output of every benchmark output reader."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from validator.readers.errors import BadOutputError


class Reading(NamedTuple):
    """One case as one benchmark process reported it."""

    name: str
    unit: str = ""
    values: Sequence[float] | None = None  # None if the case was skipped or has an error
    trial_count: int = 0  # behind a summary value; 0 if `values` are the trials
    error: BadOutputError | None = None
    is_auxiliary: bool = False  # never compared, such as memory beside times
    note: str = ""
    printed_value: str = ""  # the digits of a single value that was read from text
    context: str = ""  # text that describes a value without a unit
    ambiguous_unit: str = ""  # a unit that may belong to this value or to the next
    workload: str = ""  # `name` without its outcome fields, if the reader knows the fields


@dataclass(frozen=True)
class Source:
    """What a reader may need besides the text that it parses."""

    path: Path  # of the result file
    columns: tuple[str, ...] = ()
    unit: str = ""
    stdout: str = ""


def format_subject(case_name: str) -> str:
    """Return the subject of a message about `case_name`."""
    return f"The case `{case_name}`" if case_name else "The benchmark"


def read_cell(name: str, unit: str, cell: str) -> Reading:
    """Return the reading of a table `cell`. An empty or NaN cell is a skipped case."""
    cell = cell.strip()
    try:
        value = math.nan if cell.lower() in ("", "none", "n/a", "#n/a", "na") else float(cell)
    except ValueError:
        cause = f"{format_subject(name)} reports {cell[:40]!r}, which is not a number."
        return Reading(name, error=BadOutputError(cause))
    return Reading(name) if math.isnan(value) else Reading(name, unit, [value], printed_value=cell)


def add_name_prefix(prefix: str, readings: list[Reading]) -> list[Reading]:
    """Return `readings` with `prefix` before each name."""
    return [
        reading._replace(
            name=f"{prefix} {reading.name}",
            workload=reading.workload and f"{prefix} {reading.workload}",
        )
        for reading in readings
    ]


def number_duplicate_names(readings: list[Reading]) -> list[Reading]:
    """Return `readings` with repeated names numbered in order: `a`, `a #2`."""
    if len({reading.name for reading in readings}) == len(readings):
        return readings
    name_counts: Counter[str] = Counter()
    renamed = []
    for reading in readings:
        name_counts[reading.name] += 1
        count = name_counts[reading.name]
        renamed.append(reading._replace(name=f"{reading.name} #{count}") if count > 1 else reading)
    return renamed

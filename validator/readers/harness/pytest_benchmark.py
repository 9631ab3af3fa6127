"""Read pytest-benchmark's --benchmark-json. A failed test shows only in pytest's exit status."""

from dataclasses import dataclass
from typing import Any

from validator.readers.errors import CorruptOutputError
from validator.readers.harness.validation import validate_json
from validator.readers.reading import Reading


@dataclass
class _Stats:
    data: list[float] | None = None  # --benchmark-save leaves it out
    mean: float | None = None
    rounds: int = 0


@dataclass
class _Test:
    fullname: str
    stats: _Stats


def read_cases(tests: Any) -> list[Reading]:
    """Return a case for each of `tests`, with its rounds or else their mean, in seconds a call."""
    return [_read_case(test.fullname, test.stats) for test in validate_json(list[_Test], tests)]


def _read_case(name: str, stats: _Stats) -> Reading:
    if stats.data is not None:
        return Reading(name, "s", stats.data)
    if stats.mean is None:
        raise CorruptOutputError(f"{name} has no mean")
    return Reading(name, "s", [stats.mean], stats.rounds)

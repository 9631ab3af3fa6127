"""Pair cases whose names differ only in outcomes: values that a process measured or chose."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from validator.readers.reading import Reading
from validator.readers.units import parse_unit

_ITERATIONS = r"(?:(?:n|num|warm_?up)_?)?(?:iter(?:ation)?s?|reps|repeats|loops|runs|trials)"
_OUTCOME_KEY = rf"""
    {_ITERATIONS}(?:_count)?
  | (?:[a-z]+\d?_)?tactics?(?:_(?:id|idx|index))? | algo(?:rithm)?_(?:id|idx|index)
  | (?:best|chosen|selected|resolved|picked|(?:auto)?tuned|measured|achieved)[_ ][a-z_]+
  | num_(?:warps|stages|ctas) | (?:block|group)_(?:size_)?[mnk] | (?:n_|num_)?reg(?:ister)?s
  | (?:n_|num_)?spills | occupancy | [gt]flops | gbps | speed_?up | std(?:_?dev)?
  | (?:max_)?(?:abs_|rel_)?(?:err|error|diff) | elapsed | latency | timestamp | pid
  | [a-z_]*(?:time|latency)_[mun]?s | (?:mean|median|std|compile|tuning)_time
"""
OUTCOME_COLUMN = re.compile(rf"(?:{_OUTCOME_KEY})(?:\ ?\(.*\))?", re.IGNORECASE | re.VERBOSE)
# A command-line flag, such as `--iters 100`, is a request and never an outcome.
_OUTCOME_FIELD = re.compile(
    rf"""
      (?<![a-z\d-]) (?<!-[a-z]_) (?<!-num_) (?:{_OUTCOME_KEY})
      (?: \s*[=:]\s* (?:\{{[^{{}}]*\}} | \([^()]*\) | \[[^][]*\] | [^\s,;/:)\]]+)
        | [\ _\#]? -?\d+(?:\.\d+)? (?![\w.]) )
    | (?<![\w.=:]) \d+\ ?{_ITERATIONS}\b (?!\s*[=:]\s*\d)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ITERATION_COUNT = re.compile(rf"{_ITERATIONS}\w*?\W*(\d+)|(\d+) ?{_ITERATIONS}", re.IGNORECASE)
_TOTAL = re.compile(r"total|cumulative", re.IGNORECASE)
_PER_ITERATION = re.compile(r"(?:/|\bper\b) ?(?:it|iter(?:ation)?|call)\b", re.IGNORECASE)
MAX_TIMING_NOISE = 1.1  # the factor by which two processes may differ on the same work


class WorkloadMatcher:
    """Maps the case names of later processes to the baseline's."""

    def __init__(self, baseline: Sequence[Reading]) -> None:
        self._names = {reading.name for reading in baseline}
        self._baseline = baseline
        self._per_iteration_names: set[str] = set()  # a process's time did not follow its count

    @cached_property
    def _by_workload(self) -> dict[str, Reading]:
        return _index_unique_workloads(self._baseline)

    def rename_to_baseline(self, readings: list[Reading]) -> list[Reading]:
        """Return `readings`, each with the name that the baseline gave to the same workload.

        A workload must be unique on both sides. Otherwise the benchmark sweeps over the field,
        which is then an input, and only equal names match.
        """
        if self._names.issuperset(reading.name for reading in readings):
            return readings
        names = {
            reading.name: reference.name
            for workload, reading in _index_unique_workloads(readings).items()
            if (reference := self._by_workload.get(workload))
            and self._is_comparable(reading, reference)
        }
        return [
            reading._replace(name=names.get(reading.name, reading.name)) for reading in readings
        ]

    def _is_comparable(self, reading: Reading, reference: Reading) -> bool:
        """Return whether the iteration counts are equal, or the values are shown not to be totals.

        A total over fewer iterations would be a false gain, however small the difference is.
        """
        count, reference_count = map(_count_iterations, (reading.name, reference.name))
        if count == reference_count or parse_unit(reference.unit).higher_is_better:
            return True
        label = f"{reference.name} {reference.unit} {reference.context}"
        if _TOTAL.search(label) or not (count and reference_count):
            return False
        if _PER_ITERATION.search(label) or reference.name in self._per_iteration_names:
            return True
        try:
            time_change = math.log(_compute_mean(reading) / _compute_mean(reference))
        except TypeError, ValueError, ArithmeticError:  # invalid samples are reported elsewhere
            return True
        deviation_from_total = abs(time_change - math.log(count) + math.log(reference_count))
        if deviation_from_total > max(abs(time_change), math.log(MAX_TIMING_NOISE)):
            self._per_iteration_names.add(reference.name)
        return reference.name in self._per_iteration_names


def _index_unique_workloads(readings: Sequence[Reading]) -> dict[str, Reading]:
    workloads = [_OUTCOME_FIELD.sub("\0", reading.workload or reading.name) for reading in readings]
    counts = Counter(workloads)
    return {
        workload: reading
        for workload, reading in zip(workloads, readings, strict=True)
        if counts[workload] == 1
    }


def _count_iterations(name: str) -> int:
    """Return the product of the timed iteration counts in `name`."""
    matches = (match for match in _ITERATION_COUNT.finditer(name) if "warm" not in match[0].lower())
    return math.prod(int(match[1] or match[2]) for match in matches)


def _compute_mean(reading: Reading) -> float:
    values = reading.values or ()
    return parse_unit(reading.unit).scale * math.fsum(values) / len(values)

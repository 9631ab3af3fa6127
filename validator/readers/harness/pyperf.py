"""Read the JSON of pyperf's -o."""

from dataclasses import dataclass, field
from typing import Any

from validator.readers.harness.validation import validate_json
from validator.readers.reading import Reading


@dataclass
class _Run:
    values: list[float] = field(default_factory=list)  # a calibration run has none


@dataclass
class _Benchmark:
    runs: list[_Run]
    metadata: dict[str, Any] = field(default_factory=dict)


def read_cases(document: dict[str, Any]) -> list[Reading]:
    """Return a case for each benchmark, with the values of all its worker processes."""
    defaults, readings = validate_json(dict, document.get("metadata", {})), []
    for benchmark in validate_json(list[_Benchmark], document["benchmarks"]):
        metadata = {"name": "", "unit": "second"} | defaults | benchmark.metadata
        name, unit = validate_json(list[str], [metadata["name"], metadata["unit"]])
        values = [value for run in benchmark.runs for value in run.values]
        readings.append(Reading(name, "s" if unit == "second" else unit, values))
    return readings

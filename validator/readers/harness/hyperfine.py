"""Read hyperfine's --export-json, in the formats of versions 1 and 2."""

from dataclasses import dataclass, field
from typing import Any, Literal

from validator.readers.errors import BadOutputError, CorruptOutputError, HarnessError
from validator.readers.harness.validation import validate_json
from validator.readers.reading import Reading

SCHEMA_VERSIONS = (1, 2)


@dataclass
class _Time:
    value: float
    unit: Literal["second"] = "second"


@dataclass
class _Measurement:
    time_wall_clock: _Time
    exit_code: int | None  # None after a signal


@dataclass
class _Result:
    """The runs of one command. Version 1 has `times` and `exit_codes`, version 2 the others."""

    command: str
    times: list[float] | None = None
    exit_codes: list[int | None] = field(default_factory=list)
    name: str | None = None  # --command-name, which replaces `command` in version 1
    measurements: list[_Measurement] | None = None


def read_cases(document: dict[str, Any]) -> list[Reading]:
    """Return a case for each command, with its wall-clock times."""
    if (version := document.get("schema_version", 1)) not in SCHEMA_VERSIONS:
        raise BadOutputError(
            f"hyperfine's schema_version {version!r:.20} is unknown. Use hyperfine 2."
        )
    return [_read_case(result) for result in validate_json(list[_Result], document["results"])]


def _read_case(result: _Result) -> Reading:
    name, times, exit_codes = result.name or result.command, result.times, result.exit_codes
    if result.measurements is not None:
        times = [measurement.time_wall_clock.value for measurement in result.measurements]
        exit_codes = [measurement.exit_code for measurement in result.measurements]
    if times is None:
        raise CorruptOutputError(f"{name} has no times")
    if failures := [code for code in exit_codes if code != 0]:
        outcome = "a signal" if failures[0] is None else f"exit status {failures[0]}"
        return Reading(name, error=HarnessError(f"hyperfine reports {outcome} for {name}."))
    if 0 in times:
        return Reading(
            name, error=BadOutputError(f"{name} is too short for hyperfine: some times are 0.")
        )
    return Reading(name, "s", times)

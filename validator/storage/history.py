"""Read the wins, re-checks and timings in a log. A row's numbers are parsed only on demand."""

import json
import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from sys import intern
from typing import NamedTuple

from validator.errors import GateError
from validator.model.arms import PUBLISHED
from validator.model.history import KEPT, NO_VERDICT, OUTDATED, Measurement, MeasurementKind
from validator.storage.log import COLUMNS
from validator.storage.log_file import ESCAPED_FORMULA, LogReader
from validator.system.csv_dialect import NumberFormat

REQUIRED_COLUMNS = ("timestamp_utc", "sha256", "decision")  # in the logs of every writer
KEY_COLUMNS = (*REQUIRED_COLUMNS, "output_dir", "target", "role")
NUMERIC_COLUMNS = ("gain", "gain_low", "gain_high", "speedup_mean", "p_value")
TEXT_COLUMNS = ("knobs", "gpu_driver", "ptxas_version", "ptxas_release", "error", "run_url")
MISSING_VALUES = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")


class HistoryRow(NamedTuple):
    """The cells that the history uses; the others take four times the memory. It sorts by time."""

    timestamp: datetime
    log_index: int
    line_number: int
    kind: MeasurementKind
    directory: str
    target: str
    sha256: str
    decision: str
    log_name: str
    delimiter: str
    numbers: tuple[str, ...]
    texts: tuple[str, ...]


def read_history(data: bytes, name: str, index: int, log_directory: str) -> list[HistoryRow]:
    """Return the measurements of published ACFs in the log `data`.

    `index` orders it among other logs. `log_directory` is the `output-dir` that has it, if any.
    """
    reader = LogReader(data, name, COLUMNS)
    header = reader.column_names
    if data.strip() and (missing := [key for key in REQUIRED_COLUMNS if key not in header]):
        cause = f"{name} has no column `{missing[0]}`."
        raise GateError("invalid-log", cause, "Restore its header.")
    get_keys, get_numbers, get_texts = (
        itemgetter(*(header.index(key) if key in header else -1 for key in columns))
        for columns in (KEY_COLUMNS, NUMERIC_COLUMNS, TEXT_COLUMNS)
    )
    rows = []
    for line_number, _, cells in islice(reader.iter_records(), 1, None):
        cells += [""] * max(len(header) - len(cells), 1)  # index -1 is an absent column's cell
        time_cell, sha256, decision, directory, target, role = map(str.strip, get_keys(cells))
        if not (decision := _normalize_decision(decision)):
            continue
        if not (timestamp := parse_timestamp(time_cell)):
            cause = f"{name}, line {line_number}: {time_cell[:40]!r} is not an ISO time."
            raise GateError("invalid-log", cause, "Write it as 2027-01-31T12:00:00Z.")
        if not role or target == "compare":
            kind = MeasurementKind.TIMING
        elif role.lower() == PUBLISHED:
            kind = MeasurementKind.RECHECK
        elif decision == KEPT:
            kind = MeasurementKind.WIN
        else:
            continue
        keys = (
            log_directory or _unescape_cell(directory),
            _unescape_cell(target),
            intern(sha256.lower()),
        )
        values = name, reader.delimiter, get_numbers(cells), tuple(map(intern, get_texts(cells)))
        rows.append(
            HistoryRow._make((timestamp, index, line_number, kind, *keys, decision, *values))
        )
    # In a run with a winner, the published ACF's row rests on too few processes to count.
    wins = {(row.target, row.timestamp) for row in rows if row.kind is MeasurementKind.WIN}
    return [
        row
        for row in rows
        if row.kind is not MeasurementKind.RECHECK or (row.target, row.timestamp) not in wins
    ]


@lru_cache(maxsize=1024)
def parse_timestamp(text: str) -> datetime | None:
    """Return the ISO 8601 time `text` in UTC, or None if it is invalid."""
    # A spreadsheet may save 2027-01-31T09:00 as 2027/1/31 9:00.
    padded = re.sub(r"(?<![\d.,])\d(?!\d)", r"0\g<0>", text.replace("/", "-"))
    try:
        timestamp = datetime.fromisoformat(padded)
        return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).astimezone(UTC)
    except ValueError, OverflowError:
        return None


@lru_cache(maxsize=4096)  # which also makes rows share their strings
def _unescape_cell(cell: str) -> str:
    return ESCAPED_FORMULA.sub(r"\1", cell)


@lru_cache(maxsize=1024)
def _normalize_decision(cell: str) -> str:
    """Return the decision without the figures that welch_validate.py puts after `KEPT:`."""
    word, _, reason = cell.upper().partition(":")
    if word in ("REJECTED", OUTDATED):
        return f"{word}:{reason.strip().lower()}"
    return word if word in (KEPT, NO_VERDICT) else ""


def parse_measurement(row: HistoryRow) -> Measurement:
    """Return the measurement in `row`. Raise if one of its numbers is malformed."""
    knobs, gpu_driver, ptxas_version, ptxas_release, error, run_url = map(str.strip, row.texts)
    cells = dict(zip(NUMERIC_COLUMNS, map(str.strip, row.numbers), strict=True))
    # Per row, because merged logs can mix decimal marks.
    numbers = (cell.removesuffix("%") for cell in cells.values())
    number_format = NumberFormat.detect(numbers, row.delimiter)

    def parse_number(column: str) -> float | None:
        if (cell := cells[column]).lower() in MISSING_VALUES:
            return None
        try:
            value = number_format.parse_number(cell.removesuffix("%"))
        except ValueError as reason:
            location = f"{row.log_name}, line {row.line_number}"
            cause = f"{location}: `{column}` is {cell[:40]!r}, which {reason}."
            raise GateError("invalid-log", cause, "Correct that cell.") from None
        value = value / 100 if cell.endswith("%") else value
        return value if math.isfinite(value) else None

    gain = parse_number("gain")
    if gain is None and row.kind is MeasurementKind.TIMING:
        gain = ratio - 1 if (ratio := parse_number("speedup_mean")) else None
    # A spreadsheet saves the release 13.0 as 13, and 13.3 as 13,3. Logs without `ptxas_release`
    # have the whole output of `ptxas --version`.
    release = re.fullmatch(r"(\d+)(?:[.,](\d+))?", ptxas_release)
    release = release or re.search(r"release (\d+)\.(\d+)", ptxas_version)
    return Measurement(
        timestamp=row.timestamp,
        kind=row.kind,
        decision=row.decision,
        gain=gain,
        low=parse_number("gain_low"),
        high=parse_number("gain_high"),
        gpu=" ".join(gpu_driver.partition(",")[0].split()),
        compiler=f"{release[1]}.{release[2] or 0}" if release else "",
        sha256=row.sha256,
        knobs=normalize_knobs(knobs),
        error=error,
        run_url=run_url,
    )


def normalize_knobs(cell: str) -> str:
    """Return the JSON in `cell` with sorted keys, or `cell` itself if it is not JSON."""
    with suppress(ValueError):
        return cell and json.dumps(json.loads(cell), sort_keys=True)
    return cell

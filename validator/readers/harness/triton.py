"""Read the table of `triton.testing.perf_report`, or any like it: inputs, then labelled series."""

import math
import re
from itertools import pairwise

from validator.readers.errors import BadOutputError, CorruptOutputError
from validator.readers.harness.table import Table
from validator.readers.reading import Reading, Source, add_name_prefix, read_cell
from validator.readers.units import is_time_or_rate, parse_unit
from validator.readers.workloads import OUTCOME_COLUMN

# A series and its axis title, either of which may hold brackets: `Ours (fp16) (Time (ms))`.
LABELLED_COLUMN = re.compile(r"(.*) \(((?:[^()]|\([^()]*\))*)\)")
# A plot's name, a header that leaves room for the index, and rows that count from 0.
PRINTED_TABLE = re.compile(r"^(.*):\n( +\S.*\n0 .*(?:\n\d+  .*)*)", re.MULTILINE)
ROW_INDEX = re.compile(r"^\d+", re.MULTILINE)
# Columns that have the unit of the score, but are no score.
SECONDARY_COLUMN = re.compile(
    r"(?<![a-z])(?:std(?:.?dev)?|stdev|iqr|sem|ci|spread|jitter|noise|err(?:or)?|warm.?up"
    r"|(?<!torch.)compile|compilation|(?:auto)?tuning)(?![a-z])",
    re.IGNORECASE,
)
TIMING_COLUMN = re.compile(r"time\b|latency|elapsed|mean|median|avg", re.IGNORECASE)
# A number that may have lost digits: an integer, or one with under four significant digits.
SHORT_NUMBER = re.compile(r"\d*|[0.]*(?:\d\.?){0,3}|.*[eE][-+]?\d?")


def read_cases(table: Table, source: Source) -> list[Reading]:
    """Return a case for each row of each series."""
    header = table.header
    matches = [None, *map(LABELLED_COLUMN.fullmatch, header[1:])]  # the first column is an input
    labels = {index: match[2] for index, match in enumerate(matches) if match}
    names = [match[1] if match else cell for match, cell in zip(matches, header, strict=True)]
    series = _select_series(header, names, labels, source)
    units = {index: labels.get(index, source.unit) for index in series}
    if not all(units.values()):
        raise BadOutputError("The table does not state a unit. Set `result-unit`, such as ms.")
    rows = table.get_rows(series)
    if not table.has_final_newline and series[-1] == len(header) - 1:
        _require_complete_cell([row[-1] for row in rows])
    # All series share one axis title, and follow the inputs. An input may have a unit too.
    first_series = next((index for index in labels if labels[index] == units[series[0]]), None)
    input_count = first_series or _count_inputs(rows, series[0])
    inputs = [index for index in range(input_count) if not _is_outcome_column(header[index])]
    readings = []
    for row in rows:
        fields = [
            f"{header[index]}={_strip_zero_decimals(row[index])}" for index in range(input_count)
        ]
        description, workload = " ".join(fields), " ".join(fields[index] for index in inputs)
        for index in series:
            reading = read_cell(f"{names[index]} {description}", units[index], row[index])
            if len(inputs) < input_count:
                reading = reading._replace(workload=f"{names[index]} {workload}")
            readings.append(reading)
    ignored = [header[index] for index in range(input_count, len(header)) if index not in series]
    if ignored:
        note = f"Columns that are left out: {', '.join(ignored)}."
        readings.append(Reading(ignored[0], is_auxiliary=True, note=note))
    return readings


def _is_outcome_column(column: str) -> bool:
    """Return whether the process measured or chose `column`. `delay (ms)` is an input."""
    match = LABELLED_COLUMN.fullmatch(column)
    if match and is_time_or_rate(match[2]):
        is_timing = TIMING_COLUMN.search(column) or SECONDARY_COLUMN.search(column)
        return bool(is_timing or parse_unit(match[2]).higher_is_better)
    return bool(OUTCOME_COLUMN.fullmatch(column))


def _select_series(
    header: list[str], names: list[str], labels: dict[int, str], source: Source
) -> list[int]:
    """Return the indices of `result-columns`, or else of the columns with the last one's label."""
    spellings = {
        index: {header[index].lower(), names[index].lower()} for index in range(1, len(header))
    }
    requested = {column.lower(): column for column in source.columns}
    if unknown := set(requested).difference(*spellings.values()):
        raise BadOutputError(
            f"`result-columns` names {requested[min(unknown)]}; the table has {', '.join(header)}."
        )
    if requested:
        return [index for index, spelling in spellings.items() if spelling & requested.keys()]
    last_label = labels.get(len(header) - 1)
    if last_label is None and not _is_outcome_column(header[0]):  # remarks may follow the series
        last_label = next(filter(is_time_or_rate, reversed(labels.values())), None)
    series = [index for index, label in labels.items() if label == last_label]
    series = [index for index in series if not SECONDARY_COLUMN.search(names[index])]
    has_timings = any(map(is_time_or_rate, labels.values()))
    if not series or (has_timings and not is_time_or_rate(last_label or "")):
        raise BadOutputError(
            f"The table does not say which of {', '.join(header)} are results. "
            "Set `result-columns`, and `result-unit` if they have no unit."
        )
    return series


def read_printed_cases(text: str, source: Source) -> list[Reading]:
    """Return the cases that `print_data=True` printed, prefixed by the plot name if several."""
    blocks, readings = PRINTED_TABLE.findall(text), []
    for plot_name, block in blocks:
        lines = ROW_INDEX.sub(lambda index: " " * len(index[0]), block).split("\n")
        # pandas right-aligns each column, so a column ends where every line ends a word.
        ends = [{word.end() for word in re.finditer(r"\S+", line)} for line in lines]
        spans = list(pairwise([0, *sorted(set.intersection(*ends))]))
        header, *rows = ([line[start:end].strip() for start, end in spans] for line in lines)
        if len(header) > 1:
            cases = read_cases(Table(header, rows), source)
            readings += add_name_prefix(plot_name, cases) if len(blocks) > 1 else cases
    return readings


def _require_complete_cell(column: list[str]) -> None:
    """Raise BadOutputError if the last cell of a file without a final newline may be truncated."""
    *others, last = column or [""]
    decimal_count = max((len(cell.partition(".")[2]) for cell in others), default=math.inf)
    has_usual_precision = "." in last and len(last.partition(".")[2]) >= decimal_count
    if SHORT_NUMBER.fullmatch(last) and not has_usual_precision:
        raise CorruptOutputError(f"the last line has no line ending after {last!r}")


def _strip_zero_decimals(cell: str) -> str:
    integer_part, _, decimals = cell.partition(".")
    return integer_part if decimals and not decimals.strip("0") else cell


def _count_inputs(rows: list[list[str]], first_series: int) -> int:
    """Return the input column count. Without labels, other series may precede `first_series`."""
    for index in range(1, first_series):
        cells = (_strip_zero_decimals(row[index]) for row in rows)
        is_measured = any(re.fullmatch(r"\d+\.\d+|NaN|", cell) for cell in cells)
        if is_measured and len({tuple(row[:index]) for row in rows}) == len(rows):
            return index
    return first_series

"""Read tritonbench's table, printed or as a CSV: an input, then a column per backend and metric."""

import re
from dataclasses import replace

from validator.readers.errors import (
    BadOutputError,
    CorruptOutputError,
    HarnessError,
    WrongResultError,
)
from validator.readers.harness.table import Table, parse_table
from validator.readers.reading import Reading, Source, read_cell

UNITS = {
    "latency": "ms",
    "tflops": "TFLOPS",
    "gbps": "GB/s",
}  # the first one present is the default
METRIC_COLUMN = re.compile(rf"\w-(?:{'|'.join(UNITS)}|speedup|accuracy)(?=[\s;]|$)", re.IGNORECASE)
HEADER_RULE = re.compile(r"-+(?:  -+)+\n")
AVERAGE_ROW = re.compile(r"^ *average\b.*", re.MULTILINE)
VARIANCE = re.compile(r" \(±[\d.]+%\)")
# Metrics that hold text. In any other metric, text is the error that stopped the backend.
TEXT_METRIC = re.compile(r".*(config|configs|trace|rep|rep_ir|hash|stage)")


def is_header(cells: list[str]) -> bool:
    """Return whether `cells` are the column names of tritonbench."""
    return any(map(METRIC_COLUMN.search, cells[1:]))


def read_cases(table: Table, source: Source) -> list[Reading]:
    """Return a case for each backend and input."""
    # It ends with a row of averages, which may be a single cell.
    *rows, last_row = table.raw_rows or [["", ""]]
    is_summary = last_row[0].strip().lower() == "average"
    if not is_summary and (any(last_row[1:]) or not table.has_final_newline):
        raise CorruptOutputError("the row of averages is missing")
    return _read_rows(replace(table, raw_rows=rows), source)


def read_printed_cases(text: str, source: Source) -> list[Reading]:
    """Return the cases of each table that it printed, with or without --csv."""
    *sections, _ = AVERAGE_ROW.split(text)
    tables = (_find_last_table(section.splitlines(keepends=True)) for section in sections)
    return [reading for table in tables if table for reading in _read_rows(table, source)]


def _read_rows(table: Table, source: Source) -> list[Reading]:
    backends: dict[str, dict[str, int]] = {}
    for index, column in enumerate(table.header[1:], start=1):
        backend, _, metric = column.rpartition("-")
        if backend:
            backends.setdefault(backend, {})[metric.lower()] = index
    columns = _select_columns(backends, source)
    # tritonbench itself writes decimal points between semicolons.
    rows = [row for row in table.raw_rows if row[0] != "hashes"]
    table = replace(table, raw_rows=rows, delimiter=",")
    value_columns = {index for metrics in backends.values() for index in metrics.values()}
    return [
        _read_case(
            f"{backend} {metric} {table.header[0]}={row[0]}",
            metric,
            {name: VARIANCE.sub("", row[index]) for name, index in backends[backend].items()},
        )
        for row in table.get_rows(value_columns)
        for backend, metric in columns
    ]


def _find_last_table(lines: list[str]) -> Table | None:
    """Return the table that ends `lines`, or None."""
    for index in reversed(range(len(lines) - 1)):
        line, next_line = lines[index : index + 2]
        if not METRIC_COLUMN.search(line):
            continue
        if HEADER_RULE.fullmatch(next_line):
            spans = [rule.span() for rule in re.finditer("-+", next_line)]
            header, *rows = (
                [row_line[start:end].strip() for start, end in spans]
                for row_line in [line, *lines[index + 2 :]]
            )
            # A multi-line error continues in rows that have no input.
            return Table(header, [row for row in rows if row[0]])
        if ";" in line:
            return parse_table("".join(lines[index:]), is_header)
    return None


def _select_columns(backends: dict[str, dict[str, int]], source: Source) -> list[tuple[str, str]]:
    """Return the (backend, metric) pairs to compare."""
    columns = [(backend, metric) for backend, metrics in backends.items() for metric in metrics]
    present = {metric for _, metric in columns}
    requested = set(source.columns or [metric for metric in UNITS if metric in present][:1])
    if not requested or requested - present - {"-".join(column) for column in columns}:
        raise BadOutputError(
            f"tritonbench's metrics are {', '.join(sorted(present))}. "
            "Give it `--metrics latency`, or name one of them in `result-columns`."
        )
    return [column for column in columns if requested & {column[1], "-".join(column)}]


def _read_case(name: str, metric: str, cells: dict[str, str]) -> Reading:
    first_metric, first_cell = next(iter(cells.items()))
    is_text = read_cell(name, "", first_cell).error and first_cell not in ("True", "False")
    if first_cell == "not supported":
        return Reading(name)
    if is_text and not (TEXT_METRIC.fullmatch(first_metric) and cells[metric]):
        return Reading(name, error=HarnessError(f"tritonbench reports for {name}: {first_cell}"))
    if re.fullmatch(r"0(\.0*)?|False", cells.get("accuracy", "")):
        return Reading(
            name, error=WrongResultError(f"tritonbench's accuracy check failed for {name}.")
        )
    return read_cell(name, UNITS.get(metric, metric), cells[metric])

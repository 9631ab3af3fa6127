"""Readers for what benchmark harnesses write and print, one module for each harness."""

from functools import partial

from pydantic_core import from_json

from validator.readers.errors import BadOutputError, CorruptOutputError
from validator.readers.harness import (
    cutlass,
    flashinfer,
    google_benchmark,
    hyperfine,
    liger,
    nvbench,
    pyperf,
    pytest_benchmark,
    torch_benchmark,
    triton,
    tritonbench,
)
from validator.readers.harness.table import has_columns, parse_table
from validator.readers.json_lines import read_json_lines
from validator.readers.reading import Reading, Source, number_duplicate_names

UNKNOWN_FORMAT = "The result file is in none of the formats that the gate reads."


def read_result(data: bytes, source: Source) -> list[Reading]:
    """Return the cases in `data`, a result file of any known format. Raise BadOutputError."""
    text = data.decode("utf-8-sig", errors="replace")
    first_line = text.lstrip().partition("\n")[0]
    if not first_line:
        raise BadOutputError(
            "The result file is empty: the harness ran no benchmark, or was stopped."
        )
    if not first_line.startswith("{"):
        return number_duplicate_names(_read_text(text, source))
    if '"samples"' in first_line and (records := read_json_lines(text)):
        return records
    return number_duplicate_names(_read_json(text, source))


def read_printed_tables(text: str, source: Source) -> list[Reading]:
    """Return the cases in the tables that a harness printed in `text`, if any."""
    for reader in (liger, torch_benchmark, tritonbench, triton):
        if readings := reader.read_printed_cases(text, source):
            return number_duplicate_names(readings)
    return []


def _read_json(text: str, source: Source) -> list[Reading]:
    try:
        document = from_json(text)
    except ValueError as error:
        raise CorruptOutputError(str(error)) from None
    match document:
        case {"benchmarks": benchmarks, "devices": _}:
            return nvbench.read_cases(benchmarks, source)
        case {"benchmarks": runs, "context": _}:
            return google_benchmark.read_cases(runs)
        case {"benchmarks": tests, "machine_info": _}:
            return pytest_benchmark.read_cases(tests)
        case {"results": [{"command": _}, *_] | []}:
            return hyperfine.read_cases(document)
        case {"benchmarks": _, "version": _}:
            return pyperf.read_cases(document)
    raise BadOutputError(UNKNOWN_FORMAT)


def _read_text(text: str, source: Source) -> list[Reading]:
    for reader in (flashinfer, cutlass, liger):
        if table := parse_table(text, partial(has_columns, reader.REQUIRED_COLUMNS)):
            return list(reader.read_cases(table, source))
    if table := parse_table(text, tritonbench.is_header):
        return tritonbench.read_cases(table, source)
    if readings := read_printed_tables(text.replace("\r\n", "\n"), source):
        return readings
    # Nothing identifies Triton's CSV, so any other table is read as one.
    if table := parse_table(text):
        return triton.read_cases(table, source)
    raise BadOutputError(UNKNOWN_FORMAT)

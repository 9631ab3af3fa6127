"""Read the CSV of FlashInfer's benchmark runner: one median per row, in milliseconds."""

import re
from dataclasses import replace

from validator.readers.errors import HarnessError, WrongResultError
from validator.readers.harness.table import Table
from validator.readers.reading import Reading, Source, read_cell
from validator.readers.workloads import OUTCOME_COLUMN

REQUIRED_COLUMNS = {"routine", "median_time", "backend"}
# Values that a process measured or chose. They may differ between arms, so no name includes them.
RESULT_COLUMN = re.compile(
    r".*_(time|std|median)|.*(tflops|tb_per_sec|tb_sec)"
    r"|resolved_backend|kda_variant(_policy)?|refcheck_passed|avg_actual_seq_len"
)
# Columns and flags that control how to run and report, and not what to time.
RUN_OPTIONS = (
    "backends?|refcheck|allow_output_mismatch|generate_repro_command|repro_command|output_path"
)
RUN_FLAG = re.compile(rf" (?:--(?:{RUN_OPTIONS}|verbose)|-v+)(?:=\S+|(?: [^-\s]\S*)*)(?!\S)")
# The runner prints a failed reference check or test, continues, and exits 0.
MISMATCH = re.compile(r"^\[(?:ERROR\] .*mismatch.*|REFCHECK\] .*: FAIL\b.*)", re.MULTILINE)
MISMATCH_BACKEND = re.compile(r"mismatch (?:from|for) backend ([\w-]+)")
FAILED_TEST = re.compile(r"^\[ERROR\] Error running test: (.*)", re.MULTILINE)


def read_cases(table: Table, source: Source) -> list[Reading]:
    """Return a case for each row, named by backend and inputs, and the printed failures."""
    if table.delimiter == ",":
        rows = [_rejoin_cells(row, len(table.header)) for row in table.raw_rows]
        table = replace(table, raw_rows=rows)
    inputs = [
        (index, name)  # the runner repeats some column names
        for index, name in enumerate(table.names)
        if not (RESULT_COLUMN.fullmatch(name) or re.fullmatch(RUN_OPTIONS, name))
    ]
    wrong_backends = set(MISMATCH_BACKEND.findall(source.stdout))
    readings = []
    for row in table.get_rows([table.names.index("median_time")]):
        record = dict(zip(table.names, row, strict=True))
        # A star marks the backend that the autotuner selected in this process.
        backend = record["backend"].removesuffix("*")
        command = RUN_FLAG.sub("", record.get("repro_command", "").partition("--routine ")[2])
        fields = [(key, row[index]) for index, key in inputs if row[index] not in ("", "None")]
        name = f"{backend}: {command or ' '.join(map('='.join, fields))}"
        requested = (field for field in fields if not OUTCOME_COLUMN.fullmatch(field[0]))
        workload = f"{backend}: {command or ' '.join(map('='.join, requested))}"
        if record.get("refcheck_passed", "").lower() in ("false", "0") or backend in wrong_backends:
            error = WrongResultError(f"FlashInfer's reference check failed for {name}.")
            reading = Reading(name, error=error)
        else:
            reading = read_cell(name, "ms", record["median_time"])
        readings.append(reading._replace(workload=workload))
    return readings + _read_printed_failures(source.stdout)


def _rejoin_cells(row: list[str], width: int) -> list[str]:
    """Rejoin the cells of `row` that hold commas: FlashInfer quotes nothing."""
    if len(row) <= width:
        return row
    cells: list[str] = []
    for piece in row:
        is_open = cells and sum(map(cells[-1].count, "[(")) > sum(map(cells[-1].count, "])"))
        if is_open or len(cells) == width:
            cells[-1] += f",{piece}"
        else:
            cells.append(piece)
    return [*cells[:-1], cells[-1].rstrip(",")]


def _read_printed_failures(stdout: str) -> list[Reading]:
    """Return the failures in `stdout`, named without figures so that they match the baseline's."""
    mismatches = [
        Reading(
            re.split(r":| with |,", line)[0],
            error=WrongResultError(f"FlashInfer printed: {line}"),
            is_auxiliary=True,
        )
        for line in MISMATCH.findall(stdout)
    ]
    return mismatches + [
        Reading(test, error=HarnessError(f"FlashInfer could not run {test}."), is_auxiliary=True)
        for test in FAILED_TEST.findall(stdout)
    ]

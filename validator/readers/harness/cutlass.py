"""Read the CSV of the CUTLASS profiler's --output: one mean runtime per row, in milliseconds."""

import re

from validator.readers.errors import HarnessError, WrongResultError
from validator.readers.harness.table import Table
from validator.readers.reading import Reading, Source, read_cell
from validator.readers.workloads import OUTCOME_COLUMN

REQUIRED_COLUMNS = {"provider", "operation", "disposition", "status", "bytes", "runtime"}
NON_INPUT_COLUMN = re.compile(
    r"problem|operationkind|flops(/byte)?|runtime.*|gb/s|gflops"
    r"|op_class|accum|(cta|warps|inst)_[mnk]|stages|m(in|ax)_cc"  # implied by the operation
    r"|cluster_[mnk](_fallback)?|raster_order|swizzle_size"  # the profiler may tune these
)


def read_cases(table: Table, source: Source) -> list[Reading]:
    """Return a case for each operation and problem."""
    start, end = table.names.index("status"), table.names.index("bytes")
    # The arguments lie between these two columns, unless the columns were reordered.
    indices = range(start, end) if start < end else range(len(table.names))
    inputs = {
        table.header[index]: name
        for index in indices
        if (name := table.names[index]) not in REQUIRED_COLUMNS
        and not (NON_INPUT_COLUMN.fullmatch(name) or OUTCOME_COLUMN.fullmatch(name))
    }
    return [_read_case(record, inputs) for record in table.get_records("runtime")]


def _read_case(record: dict[str, str], inputs: dict[str, str]) -> Reading:
    problem = (f"{label}={record[column]}" for label, column in inputs.items() if record[column])
    name = " ".join([record["provider"], record["operation"], *problem])
    disposition, status = record["disposition"].lower(), record["status"].lower()
    if disposition == "incorrect":
        return Reading(
            name, error=WrongResultError(f"The CUTLASS profiler found {name} incorrect.")
        )
    if disposition == "failed" or status == "internal":
        error = HarnessError(f"The CUTLASS profiler failed to run {name} (status {status}).")
        return Reading(name, error=error)
    reading = read_cell(name, "ms", record["runtime"])
    # An operation that is not supported, or not profiled, has a runtime of 0.
    return Reading(name) if status != "success" or reading.values == [0] else reading

"""Detect a change of the baseline's timing since the last comparable run in the log."""

import math

from validator.model.evidence import Evidence
from validator.readers.units import get_conversion_factor
from validator.storage.log_file import LogFile
from validator.system.csv_dialect import NumberFormat

MIN_DRIFT = 0.01
MIN_STANDARD_ERRORS = 3.0  # a false note in about 1 run of 100
NUMERIC_COLUMNS = (
    *("baseline_mean", "baseline_std", "optimized_mean", "optimized_std", "speedup_mean"),
    *("p_value", "cohens_d", "gain", "threshold"),
)


def describe_baseline_drift(log: LogFile, evidence: Evidence) -> tuple[str, ...]:
    """Return a note if the baseline differs, beyond noise, from the last run's on this GPU."""
    current = evidence.largest_summary
    if not (current and (row := _find_reference_row(log, evidence))):
        return ()
    factor = get_conversion_factor(row.get("unit", ""), evidence.unit) or 0.0
    previous_mean = _parse_number(log, row, "baseline_mean") * factor
    if not 0 < previous_mean < math.inf:
        return ()
    # Both runs measured the same program, so the larger deviation is the safer estimate for both.
    deviation = max(_parse_number(log, row, "baseline_std") * factor, current.baseline_std)
    process_count = _parse_number(log, row, "launches") or _parse_number(log, row, "trials")
    standard_error = deviation * math.sqrt(1 / max(process_count, 1) + 1 / current.process_count)
    difference = current.baseline_mean - previous_mean
    if abs(difference) < max(MIN_DRIFT * previous_mean, MIN_STANDARD_ERRORS * standard_error):
        return ()
    return (
        f"The baseline has drifted by {difference / previous_mean:+.1%} since the log's row of "
        f"{row.get('timestamp_utc', '')[:20]}: from {previous_mean:.4g} to "
        f"{f'{current.baseline_mean:.4g} {evidence.unit}'.strip()}.",
    )


def _find_reference_row(log: LogFile, evidence: Evidence) -> dict[str, str] | None:
    """Return the last comparable run's row with the most processes; a loser's has two or three."""
    reference, reference_count = None, 0.0
    for row in log.iter_rows():
        if _is_comparable(row, evidence):
            is_new_run = not reference or row.get("timestamp_utc") != reference.get("timestamp_utc")
            process_count = _parse_number(log, row, "launches")
            if is_new_run or process_count > reference_count:
                reference, reference_count = row, process_count
    return reference


def _parse_number(log: LogFile, row: dict[str, str], column: str) -> float:
    """Return the value of `column` in `row`, or 0 if it is ambiguous or not a number."""
    cell = row.get(column, "")
    if cell.isdecimal():
        return float(cell)
    # Per row, because merged logs can mix decimal marks.
    cells = (row.get(name, "") for name in NUMERIC_COLUMNS)
    try:
        return NumberFormat.detect(cells, log.delimiter).parse_number(cell)
    except ValueError:
        return 0.0


def _is_comparable(row: dict[str, str], evidence: Evidence) -> bool:
    machine = evidence.machine
    if row.get("gpu_uuid"):
        is_same_gpu = row["gpu_uuid"] == machine.gpu_uuid
    else:
        is_same_gpu = row.get("gpu_driver", "").partition(",")[0] == machine.gpu
    is_same_command = row.get("baseline_cmd") == evidence.workload.benchmark
    is_same_workload = is_same_command or row.get("target") == evidence.target
    return is_same_gpu and is_same_workload and bool(row.get("baseline_mean"))

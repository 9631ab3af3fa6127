"""Read the JSON that Liger-Kernel's benchmark scripts print, and the CSV that they update."""

import json
import re
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from validator.readers.errors import BadOutputError, CorruptOutputError
from validator.readers.harness.table import Table
from validator.readers.harness.validation import validate_json
from validator.readers.reading import Reading, Source, read_cell

BANNER = re.compile(r"\*+ Benchmark Data \*+\n\s*")
REQUIRED_COLUMNS = set(
    "kernel_name kernel_provider metric_name metric_unit x_value y_value_50".split()
)


@dataclass
class _Series:
    """One provider, mode and metric, over a range of sizes."""

    kernel_name: str
    kernel_provider: str
    metric_name: str
    metric_unit: str
    x_name: str
    x_values: list[Any]
    y_values_50: list[Any]  # medians; NaN or None where it ran out of memory
    kernel_operation_mode: str | None = None
    extra_benchmark_config_str: str | None = None


def read_cases(table: Table, source: Source) -> list[Reading]:
    """Return a case for each row."""
    rows = table.get_records("y_value_50")
    points = [
        {**row, "x_values": [row["x_value"]], "y_values_50": [row["y_value_50"]]} for row in rows
    ]
    return _read_series(validate_json(list[_Series], points), source)


def read_printed_cases(text: str, source: Source) -> list[Reading]:
    """Return a case for each point of each series that follows a banner."""
    all_series = []
    for banner in BANNER.finditer(text) if "* Benchmark Data *" in text else ():
        try:
            document, _ = json.JSONDecoder().raw_decode(text, banner.end())
        except (ValueError, RecursionError) as error:
            raise CorruptOutputError(str(error)) from None
        all_series += validate_json(list[_Series], document)
    return _read_series(all_series, source)


def _read_series(all_series: list[_Series], source: Source) -> list[Reading]:
    metrics = sorted({series.metric_name for series in all_series})
    if all_series and (unknown := set(source.columns) - set(metrics)):
        raise BadOutputError(
            f"`result-columns` names {min(unknown)}; the metrics are {', '.join(metrics)}."
        )
    selected = source.columns or [metric for metric in metrics if metric != "memory"] or metrics
    readings = []
    for series in all_series:
        metric, mode = series.metric_name, series.kernel_operation_mode
        if metric not in selected:
            note = f"The `{metric}` rows are left out; `result-columns` picks the metrics."
            readings.append(Reading(metric, is_auxiliary=True, note=note))
            continue
        prefix = [series.kernel_name, series.kernel_provider, mode, metric]
        config = re.sub(r'^(null|\{)|\}$|[",]', "", series.extra_benchmark_config_str or "")
        for x, y in zip_longest(series.x_values, series.y_values_50):
            name_parts = [*prefix, f"{series.x_name}={x}", config.replace(": ", "=")]
            reading = read_cell(" ".join(filter(None, name_parts)), series.metric_unit, str(y))
            # The value is exact, however few digits it has.
            readings.append(reading._replace(printed_value=""))
    return readings

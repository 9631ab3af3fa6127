"""Read what `torch.utils.benchmark` prints: the tables of `Compare`, or each `Measurement`."""

import re

from validator.readers.errors import CorruptOutputError
from validator.readers.reading import Reading, Source, read_cell

TABLE = re.compile(
    r"\[-* (?P<label>.*) -*\]\n(?P<lines>(?:.+\n)+)\nTimes are in \w+ \((?P<unit>\w+)\)\."
)
THREADS = re.compile(r"(\d+ threads): -*")
ENVIRONMENT = re.compile(r"  (\(.*?\))  +")
HIGH_VARIANCE = re.compile(r"\(! \d+%\)")
MEASUREMENT_MARKER = "Measurement object at 0x"
MEASUREMENT = re.compile(
    r"\n(?P<title>(?s:.*?))\n  (?:Median: )?(?P<value>[\d.]+) (?P<unit>\w+)\n"
    r"(?:  IQR: .*\n)?  (?P<count>\d+) measurements?, "
)


def read_printed_cases(text: str, source: Source) -> list[Reading]:
    """Return a case for each table cell or, without a table, for each measurement."""
    if (table_count := text.count("\nTimes are in ")) and (tables := list(TABLE.finditer(text))):
        if len(tables) != table_count:
            raise CorruptOutputError("other output is mixed into a table")
        return [reading for table in tables for reading in _read_table(table)]
    return [_read_measurement(part) for part in text.split(MEASUREMENT_MARKER)[1:]]


def _read_table(table: re.Match[str]) -> list[Reading]:
    header, *lines = table["lines"].splitlines()
    columns = [column.strip() for column in header.split("  |  ")[1:]]
    has_thread_groups = sum(bool(THREADS.fullmatch(line)) for line in lines) > 1
    readings, threads, environment = [], "", ""
    for line in lines:
        if heading := THREADS.fullmatch(line):
            threads = heading[1] if has_thread_groups else ""
            continue
        row, *cells = line.rsplit("  |", len(columns))
        if len(cells) != len(columns):
            raise CorruptOutputError(f"the line {line.strip()[:60]!r} is not a row of its table")
        # An environment is printed on the first of its rows only.
        if environment_match := ENVIRONMENT.match(row):
            environment, row = environment_match[1], row[environment_match.end() :]
        for column, cell in zip(columns, cells, strict=True):
            name = " ".join(f"{table['label']} {environment} {row} {column} {threads}".split())
            if cell.strip():
                readings.append(read_cell(name, table["unit"], HIGH_VARIANCE.sub("", cell)))
    return readings


def _read_measurement(text: str) -> Reading:
    match = MEASUREMENT.match(text, max(text.find("\n"), 0))
    if not match:
        raise CorruptOutputError("a measurement has no time")
    name = " ".join(match["title"].partition("\nsetup:")[0].split())
    reading, count = read_cell(name, match["unit"], match["value"]), int(match["count"])
    return reading._replace(trial_count=count if count > 1 else 0)

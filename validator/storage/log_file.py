"""Read and append to a CSV file that users also edit and merge, preserving its existing rows."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from validator.errors import GateError
from validator.system.csv_dialect import (
    CONFLICT_MARKER,
    MAX_HEADER_LINE,
    find_header,
    normalize_column_name,
)

FORMULA_START = r"(?=[\s\"]*[=+@-])"
# Also after a semicolon, where a spreadsheet in many locales starts a new cell.
FORMULA = re.compile(f"(^|;){FORMULA_START}")
ESCAPED_FORMULA = re.compile(f"(^|;)'{FORMULA_START}")
DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


class EscapedCell(str):
    """A cell copied from a log, which `format_cell` must not escape a second time."""


class Record(NamedTuple):
    """One CSV record: the number of its first line, its source text and its cells."""

    line_number: int
    text: str
    cells: list[str]


class LogReader:
    """A log's header and dialect. Records are parsed on demand, one at a time."""

    def __init__(self, data: bytes | None, name: str, columns: Sequence[str]) -> None:
        self._data, self._name = data or b"", name
        if b"\0" in self._data:
            cause = f"{name} is not a UTF-8 CSV file."
            raise GateError("invalid-log", cause, "Save it as CSV, in UTF-8.")
        self._encoding = "utf-8-sig" if self._data.startswith(codecs.BOM_UTF8) else "utf-8"
        lines = [line for _, line in islice(self._iter_lines(), MAX_HEADER_LINE)]
        header = find_header(lines, lambda names: len(set(names) & set(columns)) > 1)
        header = header or find_header(lines, lambda names: len(names) > 1)
        self.delimiter = header.delimiter if header else ","
        self.column_names = header.names if header else []
        self._newline = "\n" if lines and "\r" not in lines[0] else "\r\n"
        self._title_line_count = header.line_number - 1 if header else None  # None: every line
        for number, line in islice(self._iter_lines(), header.line_number if header else None):
            cells = next(csv.reader([line.rstrip("\r\n") + "\n"], delimiter=self.delimiter))
            if "\n" in "".join(cells):
                raise GateError(
                    "invalid-log",
                    f"{name}, line {number}: the header has a line break or an unclosed quote.",
                    "Put all column names on one line.",
                )

    def _open_text(self, content: io.BytesIO) -> io.TextIOWrapper:
        """Return `content` as text. Bytes in another code page pass through unchanged."""
        return io.TextIOWrapper(content, self._encoding, "surrogateescape", newline="")

    def _iter_lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line with its number, except merge conflict markers."""
        text = self._open_text(io.BytesIO(self._data))
        return (entry for entry in enumerate(text, 1) if not CONFLICT_MARKER.match(entry[1]))

    def iter_records(self) -> Iterator[Record]:
        """Yield the header and then each row. Raise at a malformed record."""
        if self._title_line_count is None:
            return
        numbers: list[int] = []
        lines: list[str] = []

        def track_lines() -> Iterator[str]:
            for number, line in islice(self._iter_lines(), self._title_line_count, None):
                numbers.append(number)
                lines.append(line)
                yield line

        header = None
        try:
            for cells in csv.reader(track_lines(), delimiter=self.delimiter, strict=True):
                if cells != header:  # a merge of two new logs can repeat the header
                    header = header or cells.copy()
                    yield Record(numbers[0], "".join(lines), cells)
                numbers.clear()
                lines.clear()
        except csv.Error:
            raise GateError(
                "invalid-log",
                f"{self._name}, line {numbers[0]}: a quote is not closed, or the row is truncated.",
                "Correct or remove that row.",
            ) from None

    def iter_rows(self) -> Iterator[dict[str, str]]:
        """Yield each row's cells by column name."""
        for record in islice(self.iter_records(), 1, None):
            yield dict(zip(self.column_names, record.cells, strict=False))

    @cached_property
    def has_decimal_comma(self) -> bool:
        """Whether a spreadsheet saved the log with decimal commas."""
        cells = (cell for record in self.iter_records() for cell in record.cells)
        return self.delimiter != "," and any(map(DECIMAL_COMMA.fullmatch, cells))


class LogFile(LogReader):
    """A log whose records are all well formed, and to which rows with `columns` can be appended."""

    def __init__(self, data: bytes | None, name: str, columns: Sequence[str]) -> None:
        super().__init__(data, name, columns)
        self._columns, self._record_count, max_width = columns, 0, 0
        for record in self.iter_records():
            self._record_count += 1
            max_width = max(max_width, len(record.cells))
        names = list(self.column_names)
        # Cells beyond the header stay unnamed, unless the header is a prefix of `columns`: then a
        # later release wrote them, on a branch that was merged.
        if names != list(columns[: len(names)]):
            names += [""] * (max_width - len(names))
        names += [column for column in columns if normalize_column_name(column) not in names]
        self._added_names = names[len(self.column_names) :]

    def estimate_size(self) -> int:
        """Return the approximate size in bytes after the missing columns are added."""
        return len(self._data) + self._record_count * len(self._added_names)

    def find_missing_rows(self, rows: Sequence[Mapping[str, object]]) -> list[Mapping[str, object]]:
        """Return those of `rows` that the log does not contain."""
        keys = [tuple(self._format_row(row, self._columns)) for row in rows]
        missing = set(keys)
        for row in self.iter_rows():
            missing.discard(tuple(row.get(name, "") for name in self._columns))
        return [row for row, key in zip(rows, keys, strict=True) if key in missing]

    def render_with_rows(self, rows: Sequence[Mapping[str, object]]) -> bytes:
        """Return the file's content with `rows` and any missing columns appended."""
        names = self.column_names + self._added_names
        output = self._open_text(content := io.BytesIO())
        for _, line in islice(self._iter_lines(), self._title_line_count):
            output.write(line.rstrip("\r\n") + self._newline)
        records = self.iter_records()
        header = [record.text.rstrip("\r\n") for record in islice(records, 1)]
        output.write(self.delimiter.join(header + self._added_names) + self._newline)
        for _, text, cells in records:
            padding = len(names) - len(cells) if cells and self._added_names else 0
            output.write(text.rstrip("\r\n") + self.delimiter * padding + self._newline)
        writer = csv.writer(output, delimiter=self.delimiter, lineterminator=self._newline)
        writer.writerows(self._format_row(row, names) for row in rows)
        output.flush()
        return content.getvalue()

    def _format_row(self, row: Mapping[str, object], names: Sequence[str]) -> list[str]:
        return [format_cell(row.get(name), self.has_decimal_comma) for name in names]


def format_cell(value: object, decimal_comma: bool = False) -> str:
    """Return `value` on one line, so that git merges whole rows, and never as a formula."""
    if isinstance(value, EscapedCell):
        return value
    if isinstance(value, float):
        return f"{value:.7g}".replace(".", "," if decimal_comma else ".")
    text = "" if value is None else re.sub(r"\s*[\x00-\x1f\x7f]+\s*", " ", str(value))
    return FORMULA.sub(r"\1'", text)

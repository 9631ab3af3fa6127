"""A harness's CSV, as the harness wrote it or as a spreadsheet saved it again."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from validator.readers.errors import BadOutputError, CorruptOutputError
from validator.readers.units import is_known_unit
from validator.system.csv_dialect import (
    DELIMITERS,
    MAX_HEADER_LINE,
    NumberFormat,
    normalize_column_name,
)

NUMERIC_CELL = re.compile(r"[-+−]?\d[\d.,'’ \u00a0\u202f]*(?:[eE][-+]?\d+)?")
SPREADSHEET_BOOLEANS = {"TRUE": "True", "FALSE": "False"}


@dataclass(frozen=True)
class Table:
    """A header and the non-empty rows below it. A row may be longer or shorter than the header."""

    header: list[str]
    raw_rows: list[list[str]]
    delimiter: str = ","  # the locale's: "," for a harness that writes points between semicolons
    has_final_newline: bool = True

    @cached_property
    def names(self) -> list[str]:
        """The normalized column names."""
        return list(map(normalize_column_name, self.header))

    def get_rows(self, value_columns: Collection[int]) -> list[list[str]]:
        """Return rows of the header's width, with decimal points in `value_columns`."""
        rows = [self._fit_row(row) for row in self.raw_rows]
        cells = (row[index] for row in rows for index in value_columns)
        number_format = NumberFormat.detect(cells, self.delimiter)
        # In a comma-separated file, an input such as `128,256` is a list and not a number.
        is_localized = self.delimiter != "," or "," in number_format.decimal_marks
        if is_localized:
            cells = (cell for row in rows for cell in row)
            number_format = NumberFormat.detect(cells, self.delimiter)
        for row in rows:
            for index in range(len(row)) if is_localized else value_columns:
                if NUMERIC_CELL.fullmatch(cell := row[index]):
                    try:
                        row[index] = number_format.normalize_number(cell)
                    except ValueError as error:
                        if index in value_columns:
                            raise BadOutputError(
                                f"The column `{self.header[index]}` has {cell!r}, which {error}. "
                                "Write numbers without thousands separators."
                            ) from None
        return rows

    def get_records(self, value_column: str) -> list[dict[str, str]]:
        """Return the rows by normalized column name, with decimal points in `value_column`."""
        rows = self.get_rows([self.names.index(value_column)])
        return [dict(zip(self.names, row, strict=True)) for row in rows]

    def _fit_row(self, row: list[str]) -> list[str]:
        """Return `row` at the header's width. Spreadsheets add or drop trailing empty cells."""
        width = len(self.header)
        is_truncated = len(row) < width and not self.has_final_newline and row is self.raw_rows[-1]
        cells = [SPREADSHEET_BOOLEANS.get(cell, cell) for cell in map(str.strip, row)]
        if is_truncated or any(cells[width:]):
            raise CorruptOutputError(f"a row has {len(row)} cells, and the header {width}")
        return cells[:width] + [""] * (width - len(row))


def has_columns(names: set[str], header: list[str]) -> bool:
    """Return whether `header` has all of the normalized `names`."""
    return names.issubset(map(normalize_column_name, header))


def parse_table(text: str, is_header: Callable[[list[str]], bool] | None = None) -> Table | None:
    """Return the table in `text`, below any title rows, or None.

    Its header is the first row that satisfies `is_header`. By default, that is the first row of
    names above a row with a number.
    """
    lines = io.StringIO(text, newline="").readlines()
    for index, line in enumerate(lines[:MAX_HEADER_LINE]):
        headers = {
            delimiter: [cell.strip() for row in _parse_rows([line], delimiter) for cell in row]
            for delimiter in sorted(DELIMITERS)
            if delimiter in line
        }
        below = lines[index + 1 : index + 4]
        for delimiter, header in sorted(headers.items(), key=lambda item: -len(item[1])):
            if is_header(header) if is_header else _is_generic_header(header, below, delimiter):
                rows = _parse_rows(lines[index + 1 :], delimiter)
                header, rows = _trim_table(header, rows, is_generic=not is_header)
                return Table(header, rows, delimiter, text.endswith(("\n", "\r")))
    return None


def _trim_table(
    header: list[str], rows: list[list[str]], is_generic: bool
) -> tuple[list[str], list[list[str]]]:
    """Return `header` and `rows` without repeated headers, unnamed columns, units and totals."""
    rows = [
        row for row in rows if row[0].strip() != header[0] or list(map(str.strip, row)) != header
    ]
    # An unnamed first column is a row index, or empty.
    named = [index for index, cell in enumerate(header) if cell]
    first, last = named[0], named[-1]
    rows = [row[first:] for row in rows if any(row[first:])]
    if rows and all(map(_is_unit_cell, rows[0])):
        del rows[0]
    has_total = len(rows) > 1 and rows[-1][0].strip().lower() in ("total", "sum")
    # Beside named rows, such as `forward` and `backward`, a generic table's `total` is a case.
    if has_total and (not is_generic or NUMERIC_CELL.fullmatch(rows[-2][0])):
        del rows[-1]
    return header[first : last + 1], rows


def _is_unit_cell(cell: str) -> bool:
    """Return whether `cell` fits a row of units below the header."""
    text = cell.strip(" ()[]")
    return text in ("", "-") or is_known_unit(text)


def _is_generic_header(cells: list[str], next_lines: list[str], delimiter: str) -> bool:
    names = list(filter(None, cells))
    if len(names) < 2 or NUMERIC_CELL.fullmatch(names[0]):
        return False
    rows = _parse_rows(next_lines, delimiter)
    next_row = next((row for row in rows if not all(map(_is_unit_cell, row))), [])
    return any(NUMERIC_CELL.fullmatch(cell.strip()) for cell in next_row[: len(cells)]) or (
        len(next_row) == len(cells) and names[-1].endswith(")")
    )


def _parse_rows(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    try:
        return [row for row in csv.reader(lines, delimiter=delimiter) if any(map(str.strip, row))]
    except csv.Error as error:
        raise CorruptOutputError(str(error)) from None

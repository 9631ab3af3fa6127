"""Read CSV files as spreadsheets save them: any common delimiter, header case and decimal mark."""

import csv
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Self

DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 50  # leaves room for a title or preamble
CONFLICT_MARKER = re.compile(r"(<{7}|\|{7}|>{7})( |\s*$)|={7}\s*$")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{separator}]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, separator in (".,", ",.")
}
_NORMALIZED_CHARACTERS = str.maketrans("−", "-", " \t\r\n\u00a0\u202f\u2009'’")

csv.field_size_limit(2**30)


@dataclass(frozen=True)
class Header:
    """A CSV header: its 1-based line number, its delimiter, and its cells as written."""

    line_number: int
    delimiter: str
    cells: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        """The normalized column names."""
        return [normalize_column_name(cell) for cell in self.cells]


def normalize_column_name(cell: str) -> str:
    """Return `score_1` for ` Score 1`, `score-1` and `SCORE_1`."""
    return re.sub(r"[\s_-]+", "_", cell.strip().strip('"').lower())


def find_header(lines: Iterable[str], is_header: Callable[[list[str]], bool]) -> Header | None:
    """Return the first line whose normalized names satisfy `is_header`, and read no further."""
    for line_number, line in enumerate(islice(lines, MAX_HEADER_LINE), start=1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line.rstrip("\r\n").replace("\r", " ")], delimiter=delimiter))
            header = Header(line_number, delimiter, tuple(cells))
            if is_header(header.names):
                return header
    return None


@dataclass(frozen=True)
class NumberFormat:
    """The decimal mark of one file, which decides cells such as `1.050` and `1,050`."""

    delimiter: str = ","
    decimal_marks: frozenset[str] = frozenset()  # those that its unambiguous cells use

    @classmethod
    def detect(cls, cells: Iterable[str], delimiter: str) -> Self:
        """Return the format of a file, given all of its numeric `cells`."""
        decimal_marks = set()
        for cell in cells:
            if "," in cell or ("." in cell and "." not in decimal_marks):
                marks = _find_valid_marks(cell.translate(_NORMALIZED_CHARACTERS))
                if len(marks) == 1:
                    decimal_marks.update(marks)
        return cls(delimiter, frozenset(decimal_marks))

    def normalize_number(self, cell: str) -> str:
        """Return `cell` with a decimal point and no grouping. Raise ValueError if ambiguous."""
        text = cell.translate(_NORMALIZED_CHARACTERS)
        if ambiguous := _AMBIGUOUS_NUMBER.fullmatch(text):
            mark = self._resolve_decimal_mark(ambiguous[1])
        elif "," in text or text.count(".") > 1:
            mark = next(iter(_find_valid_marks(text)), "")
        else:
            return text
        if not mark:
            return text
        return text.replace("," if mark == "." else ".", "").replace(",", ".")

    def parse_number(self, cell: str) -> float:
        """Return the value of `cell`. Raise ValueError with a clause that gives the reason."""
        text = self.normalize_number(cell)
        try:
            return float(text)
        except ValueError:
            raise ValueError("is not a number") from None

    def _resolve_decimal_mark(self, separator: str) -> str:
        """Return the decimal mark of a cell whose only `separator` precedes three digits."""
        # Spreadsheets delimit with semicolons in the locales that use a decimal comma.
        locale_mark = "," if self.delimiter == ";" else "."
        if self.decimal_marks == {separator} or self.decimal_marks == {locale_mark}:
            return next(iter(self.decimal_marks))
        if not self.decimal_marks and separator == locale_mark:
            return separator
        if self.decimal_marks == {","} and self.delimiter != ",":
            return ","
        reason = "use both marks" if len(self.decimal_marks) > 1 else "do not settle it"
        raise ValueError(
            f"could have a decimal {'point' if separator == '.' else 'comma'} or a thousands "
            f"separator, and the other numbers in the file {reason}"
        )


def _find_valid_marks(text: str) -> list[str]:
    """Return the decimal marks under which `text` is a well-formed number."""
    return [mark for mark, pattern in _NUMBER_BY_DECIMAL_MARK.items() if pattern.fullmatch(text)]

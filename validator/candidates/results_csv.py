"""Read a search's results CSV. One pass keeps the scores; a row's ACF is read on demand."""

import csv
import json
import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched
from typing import BinaryIO

from validator.candidates.params import UnusableParamsError, parse_params
from validator.errors import GateError
from validator.model.arms import MAX_ACF_BYTES, Knobs
from validator.system.csv_dialect import CONFLICT_MARKER, NumberFormat, find_header
from validator.system.files import MIB, reject_lfs_pointer, require_size

# Far above any real search, which tries a few thousand ACFs of a few kilobytes each.
MAX_FILE_SIZE = 8192 * MIB
MAX_ROWS = 1_000_000
MAX_ROW_SIZE = 2 * MAX_ACF_BYTES + MIB
MAX_NUMBER_LENGTH = 400  # longer than any double; bounds the text that is kept for each row
FAILED_SCORES = {"", "*", "-", "na", "n/a", "#n/a", "#num!", "null", "none"}
SCORE_COLUMN = re.compile(r"score(_?\d+)?")
SPREADSHEET_NUMBER = re.compile(r"\d+[.,]\d+(e[-+]?\d+)?|\d+e[-+]\d+|inf|#num!", re.IGNORECASE)
TRUNCATED_PARAMS = "`params` is truncated, by a running search or a spreadsheet"
COMMIT_ORIGINAL = "Commit the file as the search wrote it, after the search has ended."
type Scores = tuple[float, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Row:
    """One candidate of a search, with the file offset of its row."""

    line: int
    offset: int
    generation: float
    scores: Scores  # NaN where the search failed
    normalized_scores: Scores  # each score over the baseline's; NaN where not given
    is_baseline: bool


def is_results_header(names: list[str]) -> bool:
    """Return whether the normalized column `names` are those of a results CSV."""
    return "params" in names and any(SCORE_COLUMN.fullmatch(name) for name in names)


def _get_score_number(column_name: str) -> int:
    return int(column_name.removeprefix("score").removeprefix("_") or 1)


class ResultsCsv:
    """An open results CSV. Its errors name the line."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self._line = self._row_size = 0
        require_size(file.seek(0, 2), MAX_FILE_SIZE, name)
        file.seek(0)
        reject_lfs_pointer(file.read(100), name)
        file.seek(0)
        lines = (line.removeprefix("\ufeff") for line in self._iter_lines())
        # With bare CR line endings, the whole file would be parsed as the header.
        header = find_header(
            (line for line in lines if "\r" not in line.strip()), is_results_header
        )
        if not header:
            raise GateError(
                "invalid-results-csv",
                f"{name} has no header line with `score_1` and `params`.",
                "Give a search's results CSV, saved as UTF-8 with LF or CRLF line ends.",
            )
        self._header, names = header, header.names
        scores = sorted(filter(SCORE_COLUMN.fullmatch, names), key=_get_score_number)
        numbers = list(map(_get_score_number, scores))
        if numbers != list(range(1, len(scores) + 1)) or names.count("params") > 1:
            raise self._build_error(self._line, "the header repeats or skips a column")
        self.objective_count, self._params_index = len(scores), names.index("params")
        self._min_cell_count = max(map(names.index, ["params", *scores])) + 1
        indices = {name: index for index, name in enumerate(names)}
        numeric_names = ["generation", *scores, *(f"norm_{score}" for score in scores)]
        self._numeric_indices = list(map(indices.get, numeric_names))

    def _build_error(self, line: int, cause: str, remedy: str = COMMIT_ORIGINAL) -> GateError:
        return GateError("invalid-results-csv", f"{self._name}, line {line}: {cause}.", remedy)

    def _iter_lines(self) -> Iterator[str]:
        while data := self._file.readline(MAX_ROW_SIZE):
            self._line += 1
            self._row_size += len(data)
            if self._row_size >= MAX_ROW_SIZE:
                cause = f"the row is over the limit of {MAX_ROW_SIZE // MIB} MiB"
                raise self._build_error(self._line, f"{cause}, or a quote is open")
            line = data.decode(errors="replace")
            if CONFLICT_MARKER.match(line):
                remedy = "Resolve it, and commit again."
                raise self._build_error(self._line, "a merge conflict", remedy)
            yield line

    def _iter_records(self) -> Iterator[tuple[int, int, list[str]]]:
        reader = csv.reader(
            self._iter_lines(), delimiter=self._header.delimiter, skipinitialspace=True
        )
        while True:
            line, offset = self._line + 1, self._file.tell()
            self._row_size = 0
            try:
                cells = next(reader, None)
            except csv.Error as error:
                raise self._build_error(line, f"it is not CSV ({error})") from None
            if cells is None:
                return
            yield line, offset, cells

    def iter_rows(self) -> Iterator[Row]:
        """Yield every row below the header. Call it once, before `read_params`."""
        pending_rows = deque(self._read_numeric_cells())
        number_format = NumberFormat.detect(
            (cell for *_, cells in pending_rows for cell in cells), self._header.delimiter
        )
        while pending_rows:
            line, offset, is_baseline, cells = pending_rows.popleft()
            generation, *values = (
                self._parse_number(cell, index, line, number_format)
                for cell, index in zip(cells, self._numeric_indices, strict=True)
            )
            scores, normalized_scores = batched(values, self.objective_count, strict=True)
            yield Row(line, offset, generation, scores, normalized_scores, is_baseline)

    def _read_numeric_cells(self) -> Iterator[tuple[int, int, bool, tuple[str, ...]]]:
        """Yield each row's line, offset, whether it is the baseline, and its numeric cells."""
        for row_count, (line, offset, cells) in enumerate(self._iter_records()):
            if row_count >= MAX_ROWS:
                remedy = "Keep only the best rows."
                raise self._build_error(line, f"over the limit of {MAX_ROWS:,} rows", remedy)
            if not any(map(str.strip, cells)) or cells == list(self._header.cells):
                continue
            if len(cells) < self._min_cell_count:
                raise self._build_error(line, "the row is truncated")
            if any(map(str.strip, cells[len(self._header.cells) :])):
                raise self._build_error(line, "the row has more cells than the header")
            params = cells[self._params_index].strip()
            self._require_intact_params(params, line)
            numeric_cells = tuple(
                "" if column is None or column >= len(cells) else cells[column][:MAX_NUMBER_LENGTH]
                for column in self._numeric_indices
            )
            yield line, offset, params == "{}", numeric_cells

    def _parse_number(
        self, cell: str, column: int | None, line: int, number_format: NumberFormat
    ) -> float:
        if column is None or cell.strip().lower() in FAILED_SCORES:
            return math.nan
        try:
            return number_format.parse_number(cell)
        except ValueError as error:
            cause = f"{self._header.names[column]} is {cell[:40]!r}, which {error}"
            remedy = "Write each number with one decimal mark and no thousands separator."
            raise self._build_error(line, cause, remedy) from None

    def _require_intact_params(self, params: str, line: int) -> None:
        closing_character = {'"': '"', "[": "]", "{": "}"}.get(params[:1])
        if closing_character and (len(params) < 2 or params[-1] != closing_character):
            raise self._build_error(line, TRUNCATED_PARAMS)
        if len(params) < 40 and SPREADSHEET_NUMBER.fullmatch(params):
            raise self._build_error(
                line, f"`params` is {params}: a spreadsheet converted the hex to a number"
            )

    def read_params(self, row: Row) -> tuple[bytes | None, Knobs]:
        """Return the ACF and knobs of `row`. Raise UnusableParamsError if it has none to use."""
        self._file.seek(row.offset)
        _, _, cells = next(self._iter_records())
        cell = cells[self._params_index].strip()
        if len(cell) % 2 and re.fullmatch("[0-9a-fA-F]+", cell):
            raise self._build_error(row.line, TRUNCATED_PARAMS)
        try:
            return parse_params(json.loads(cell) if cell.startswith(('"', "[", "{")) else cell)
        except ValueError, RecursionError:
            raise UnusableParamsError("`params` holds no ACF or knobs") from None

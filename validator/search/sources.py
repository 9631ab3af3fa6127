"""The existing candidates that a search scores before, or in place of, CompileIQ's."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from validator.candidates import load_candidates
from validator.candidates.file_names import is_csv_path
from validator.candidates.params import UnusableParamsError
from validator.candidates.results_csv import ResultsCsv
from validator.errors import GateError
from validator.model.arms import Candidate, CandidateSet
from validator.settings.fields import Settings


def read_leaders(root: Path, path: Path, settings: Settings) -> Sequence[Candidate]:
    """Return the rows that `run` would consider in the CSV that a search writes, if it has any."""
    if not is_csv_path(root / path):
        raise GateError(
            "invalid-argument",
            f"A search writes a results CSV, and {path} is a directory, a pack or an ACF.",
            "Set `candidates` to a CSV, or give `--output CSV`.",
        )
    try:
        if (root / path).exists() and (root / path).stat().st_size:
            return load_candidates(root, replace(settings, candidates=str(path))).candidates
    except GateError as error:
        if error.code != "no-candidates":
            raise
    return ()


def read_all_candidates(root: Path, path: Path, settings: Settings) -> CandidateSet:
    """Return every distinct candidate at `path`. A CSV's are in the order of their scores."""
    if not (root / path).exists():
        raise GateError("candidates-not-found", f"{path} does not exist.", "Check `--from`.")
    if not is_csv_path(root / path):
        return load_candidates(root, replace(settings, candidates=str(path)))
    sign, candidates = -1 if settings.is_higher_better() else 1, {}
    with (root / path).open("rb") as file:
        table = ResultsCsv(file, str(path))
        rows = [row for row in table.iter_rows() if not row.is_baseline]
        rows.sort(key=lambda row: math.inf if math.isnan(row.scores[0]) else sign * row.scores[0])
        for row in rows:
            with suppress(UnusableParamsError):
                candidate = Candidate.create(*table.read_params(row), "")
                candidates[candidate.arm.id] = candidate
    if not candidates:
        raise GateError("no-candidates", f"{path} holds no ACF or knobs.", "Check `--from`.")
    return CandidateSet(tuple(candidates.values()))

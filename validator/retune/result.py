"""The result of retune for one target, and the directory that passes it to the publishing job."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from validator.errors import GateError, describe_error
from validator.model.evidence import Files
from validator.model.names import BEST_NAMES, PROVENANCE_NAME
from validator.retune.record import RetuneRecord, SearchKey, decode_document, encode_document
from validator.settings.fields import Target
from validator.storage.run_directory import RunDirectory
from validator.system.files import (
    MAX_PUBLISHED_BYTES,
    read_bounded,
    require_inside,
    write_atomically,
)

# current   its published files need no search
# recorded  an earlier search was for the same kernel and compiler
# deferred  the budget did not suffice
# missing   its shard did not run, or left no result for this commit
State = Literal["searched", "current", "recorded", "deferred", "missing", "error"]


@dataclass(frozen=True)
class RetuneResult:
    """What retune did for one target."""

    target: str
    commit: str
    state: State
    key: SearchKey | None = None  # None unless the target was found to need a search
    record: RetuneRecord | None = None  # of a new search
    error: str = ""
    error_output: str = ""


class ResultDirectory:
    """The `retune` subdirectory of a target's reports, and the validation's files beside it."""

    def __init__(self, root: Path, target: Target) -> None:
        self._root, self._target = root, target
        self.csv_path = f"{target.report_dir}/retune/results.csv"  # relative to `root`
        self._result_path = f"{target.report_dir}/retune/result.json"

    def clear_files(self) -> None:
        """Remove an earlier retune's files, so that none is mistaken for this one's."""
        for path in (self.csv_path, self._result_path):
            require_inside(self._root, path).unlink(missing_ok=True)
        RunDirectory(self._root, self._target).clear_files()

    def save_result(self, result: RetuneResult) -> None:
        """Write `result`."""
        write_atomically(self._root / self._result_path, encode_document(result))

    def read_result(self, commit: str) -> RetuneResult:
        """Return the result saved for `commit`; an error if it is invalid or lacks its files."""
        name, path = self._target.name, self._result_path
        missing = RetuneResult(name, commit, "missing")
        if not (self._root / path).exists():
            return missing
        try:
            result = decode_document(RetuneResult, self._read_file(path), path)
            if result.record and result.record.outcome == "gain":
                self.read_csv()
                self.read_winner_files()
        except GateError as error:
            return RetuneResult(name, commit, "error", error=describe_error(error)[0])
        return result if (result.target, result.commit) == (name, commit) else missing

    def read_csv(self) -> bytes:
        """Return the search's results CSV."""
        return self._read_file(self.csv_path)

    def read_winner_files(self) -> Files:
        """Return the `best.*` files of the candidate that passed. Raise if it has no provenance."""
        paths = {name: f"{self._target.report_dir}/{name}" for name in BEST_NAMES}
        return dict.fromkeys(BEST_NAMES) | {
            name: self._read_file(path)
            for name, path in paths.items()
            if name == PROVENANCE_NAME or (self._root / path).exists()
        }

    def _read_file(self, path: str) -> bytes:
        if not require_inside(self._root, path).exists():
            raise GateError("file-not-found", f"{path} is missing.", "Upload all of `report-dir`.")
        return read_bounded(self._root / path, MAX_PUBLISHED_BYTES, path)


def owns_results_csv(target: Target, all_targets: Iterable[Target]) -> bool:
    """Return whether a search may replace `candidates`: a CSV that no other target reads."""
    path = target.settings.candidates
    return path.lower().endswith(".csv") and not any(
        other.settings.candidates == path and other.name != target.name for other in all_targets
    )

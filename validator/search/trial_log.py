"""A search's measurements, appended to a file as they are made, from which it resumes."""

import json
import math
import shutil
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from validator.decision.strategy.search import estimate_final_gains
from validator.model.arms import BASELINE


@dataclass(frozen=True)
class Trial:
    """The first measurement of a candidate."""

    arm: str
    params: Any  # in CompileIQ's form
    generation: int
    gain: float | None = None  # the log speedup over the baseline; None after a failure
    reason: str = ""  # the failure's code
    code_id: str = ""
    same_as: str = ""  # the earlier arm with this machine code, whose result it has


class TrialLog:
    """The trials and re-measurement rounds of the search in `directory`. It is thread-safe."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.trials: dict[str, Trial] = {}  # by arm, in the order of measurement
        self.rounds: list[dict[str, float]] = []  # each arm's log cost
        self.arms_by_code = {BASELINE: BASELINE}
        self._path, self._lock = directory / "trials.jsonl", threading.Lock()
        directory.mkdir(exist_ok=True)
        with self._path.open("a") as file:
            file.write("\n")  # a killed process may have left an incomplete line
        for line in self._path.read_bytes().splitlines():
            with suppress(ValueError, TypeError, LookupError):
                self._apply_record(json.loads(line))

    def add_trial(self, trial: Trial) -> None:
        """Store `trial`. It replaces an earlier one of the same arm."""
        self._append_record({"trial": asdict(trial)})

    def add_round(self, costs: dict[str, float]) -> None:
        """Store the log cost of each arm in one re-measurement round."""
        self._append_record({"round": costs})

    def list_trials(self) -> list[Trial]:
        """Return the trials so far."""
        with self._lock:
            return list(self.trials.values())

    def list_remeasured_arms(self) -> list[str]:
        """Return the arm of each process in the rounds."""
        return [arm for costs in list(self.rounds) for arm in costs]

    def get_gains(self) -> dict[str, float]:
        """Return the first gain of each distinct machine code that succeeded."""
        trials = (trial for trial in self.list_trials() if not trial.same_as)
        return {trial.arm: trial.gain for trial in trials if trial.gain is not None}

    def estimate_gains(self) -> dict[str, float]:
        """Return those gains corrected by the rounds, and 0 for the first ACF without effect."""
        gains = self.get_gains()
        rounds = [
            {arm: cost for arm, cost in costs.items() if arm in gains or arm == BASELINE}
            for costs in list(self.rounds)
        ]
        # With that ACF in the CSV, `run` reports that it has no effect, and not an empty file.
        no_effect_arms = [trial.arm for trial in self.list_trials() if trial.same_as == BASELINE]
        return estimate_final_gains(gains, rounds) | dict.fromkeys(no_effect_arms[:1], 0.0)

    def estimate_best_gain(self) -> float | None:
        """Return the best speedup minus 1, as `threshold` is; None if no candidate has a score."""
        return max(map(math.expm1, self.estimate_gains().values()), default=None)

    def count_failures(self) -> dict[str, int]:
        """Return the number of failed candidates by reason code."""
        return Counter(trial.reason for trial in self.list_trials() if trial.reason)

    def remove_files(self) -> None:
        """Delete this log and any abandoned one, so that the next search starts anew."""
        for path in self.directory.parent.glob(f"*/{self._path.name}"):
            shutil.rmtree(path.parent, ignore_errors=True)

    def _append_record(self, record: dict[str, Any]) -> None:
        with self._lock, self._path.open("a") as file:
            file.write(json.dumps(record) + "\n")
            self._apply_record(record)

    def _apply_record(self, record: dict[str, Any]) -> None:
        if "round" in record:
            self.rounds.append(record["round"])
            return
        trial = Trial(**record["trial"])
        self.trials[trial.arm] = trial
        if trial.code_id:
            self.arms_by_code.setdefault(trial.code_id, trial.arm)

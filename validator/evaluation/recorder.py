"""Recording a run's evidence, and the time that it has spent of its budget."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from validator.model.evidence import Evidence
from validator.model.progress import Progress, ProgressCallback
from validator.model.samples import ProcessResult, Round, RoundRequest

MIN_CHECKPOINT_INTERVAL_SECONDS = 10
MAX_CHECKPOINT_TIME_FRACTION = 0.01  # large evidence is saved less often


class EvidenceRecorder:
    """Records rounds, and passes the evidence to `save` periodically, in case of SIGKILL."""

    def __init__(
        self,
        evidence: Evidence,
        progress_callback: ProgressCallback,
        save: Callable[[Evidence], None] = lambda _: None,
    ) -> None:
        self._evidence, self._progress_callback, self._save = evidence, progress_callback, save
        self._rounds: list[Round] = []
        self._process_count = 0
        self._start_time: float | None = None
        self._save_checkpoint()

    @property
    def evidence(self) -> Evidence:
        """Everything recorded so far."""
        return replace(self._evidence, rounds=tuple(self._rounds))

    @property
    def elapsed_seconds(self) -> float:
        """The time spent of the budget."""
        return 0.0 if self._start_time is None else time.monotonic() - self._start_time

    def start_clock(self) -> None:
        """Start counting the budget, unless it is counted already."""
        self._start_time = self._start_time or time.monotonic()

    def discard_rounds(self) -> None:
        """Discard all rounds. If they spent any error rate, they count as an attempt."""
        rules = self._evidence.rules
        if self._evidence.plans:
            self.update_evidence(rules=replace(rules, attempt=rules.attempt + 1))
        self.update_evidence(plans=(), kernel_coverage={}, kernels={})
        self._rounds = []

    def update_evidence(self, **fields: Any) -> None:
        """Set `fields` of the evidence."""
        self._evidence = replace(self._evidence, **fields)

    def add_notes(self, *notes: str) -> None:
        """Add `notes` for the report, without duplicates."""
        self.update_evidence(notes=tuple(dict.fromkeys((*self._evidence.notes, *notes))))

    def record_round(self, request: RoundRequest, results: Iterable[ProcessResult]) -> Round:
        """Consume the lazy `results` of `request`. Those before an exception are recorded too."""
        plans = self._evidence.plans
        if request.plan and request.plan not in plans[-1:]:
            self.update_evidence(plans=(*plans, request.plan))
            self._save_checkpoint()  # a plan is on disk before its first process starts
        elif time.monotonic() > self._next_checkpoint_time:
            self._save_checkpoint()
        completed: list[ProcessResult] = []
        try:
            self._report_progress(request, 0)
            for result in results:
                completed.append(result)
                self._process_count += 1
                self._report_progress(request, len(completed))
        finally:
            self._rounds.append(Round(request.phase, tuple(completed), self.elapsed_seconds))
        return self._rounds[-1]

    def _report_progress(self, request: RoundRequest, completed_count: int) -> None:
        remaining_count = max(request.remaining_process_count - completed_count, 0)
        step = "soak" if request.phase == "check" else request.phase
        self._progress_callback(
            Progress(self._evidence.target, step, self._process_count, remaining_count)
        )

    def _save_checkpoint(self) -> None:
        start_time = time.monotonic()
        self._save(self.evidence)
        end_time = time.monotonic()
        self._next_checkpoint_time = end_time + max(
            MIN_CHECKPOINT_INTERVAL_SECONDS, (end_time - start_time) / MAX_CHECKPOINT_TIME_FRACTION
        )

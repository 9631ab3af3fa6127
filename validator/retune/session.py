"""Inspect targets on this machine, then search and validate those that need it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from validator.candidates import load_candidates
from validator.errors import GateError, describe_error
from validator.evaluation.setup import register_target_secrets
from validator.model.arms import Candidate, CandidateSet
from validator.model.evidence import Evidence, TargetResult
from validator.model.names import RETUNE_NAME
from validator.model.observation import OutdatedAcf
from validator.model.progress import ProgressCallback
from validator.pipeline.published_state import inspect_published
from validator.pipeline.target_run import TargetRun
from validator.pipeline.validation import validate_target
from validator.reports import terminal
from validator.retune.budget import Deadline
from validator.retune.record import RetuneRecord, SearchKey, decode_document
from validator.retune.result import ResultDirectory, RetuneResult, State
from validator.retune.selection import SearchNeed, Statuses, find_search_need, sort_by_expected_loss
from validator.search.engine import open_engine
from validator.search.result import SearchResult, format_failures
from validator.search.target_search import SearchOptions, search_target
from validator.settings.fields import Target
from validator.storage.published import PublishedArtifacts
from validator.system import process
from validator.system.files import create_directory_reader

ENGINE_ERROR_CODES = ("compileiq-missing", "search-space-missing")


@dataclass(frozen=True)
class RetuneSession:
    """One machine's part of a retune. It writes only to `report-dir`."""

    root: Path
    commit: str
    all_targets: Sequence[Target]
    statuses: Statuses
    deadline: Deadline
    compute_sources_digest: Callable[[Target], str]  # for code that is not in a cubin
    start: process.CommandRunner
    unmerged_records: Mapping[str, RetuneRecord] = field(default_factory=dict)  # by target

    def retune_targets(self, targets: Sequence[Target]) -> Iterator[TargetRetune]:
        """Inspect all `targets`, then search those that need it. Yield each when it has ended."""
        due = []
        for target in sort_by_expected_loss(targets, self.statuses):
            retune = TargetRetune(self, target)
            retune.directory.clear_files()
            register_target_secrets(target)
            retune.run_step(retune.inspect_target)
            if retune.is_due:
                due.append(retune)
            else:
                yield retune
        due.sort(key=lambda retune: retune.need.sort_key)
        while due:  # so that only one validation's samples are in memory
            retune = due.pop(0)
            retune.run_step(retune.search_and_validate)
            yield retune


class _SearchResultRun(TargetRun):
    """A run on the search's CSV. Its evidence has the settings of the run in the pull request."""

    def load_candidates(self, outdated: OutdatedAcf | None = None) -> CandidateSet:
        """Return the leaders of the search's CSV, with the published candidate."""
        csv_path = ResultDirectory(self.root, self.target).csv_path
        target = replace(self.target, settings=replace(self.target.settings, candidates=csv_path))
        return TargetRun.load_candidates(replace(self, target=target), outdated)


class TargetRetune:
    """The retune of one target. Each step updates `result`."""

    def __init__(self, session: RetuneSession, target: Target) -> None:
        self._session, self._root, self.target = session, session.root, target
        self._published = PublishedArtifacts(
            target.settings.published_directory, create_directory_reader(session.root)
        )
        self.directory = ResultDirectory(session.root, target)
        self.result = RetuneResult(target.name, session.commit, "deferred")
        self.validation: TargetResult | None = None  # set only with a new record

    @property
    def is_due(self) -> bool:
        """Whether it needs a search that it has not had."""
        return self.result.state == "deferred" and self.result.key is not None

    def run_step(self, step: Callable[[ProgressCallback], None]) -> None:
        """Run `step` and save the result. An error ends only this target."""
        try:
            with terminal.display_progress() as progress_callback:
                step(progress_callback)
        except Exception as error:
            message, output = describe_error(error)
            self._update_result("error", error=message, error_output=output)
        self.directory.save_result(self.result)

    def inspect_target(self, progress_callback: ProgressCallback) -> None:
        """Find whether the target needs a search, and set `need` if it does."""
        session, target, published = self._session, self.target, self._published
        if session.deadline.remaining_seconds <= 0:
            return
        state = inspect_published(self._root, target, published, progress_callback, session.start)
        status, provenance = session.statuses[target.name], published.read_provenance()
        if need := find_search_need(state, status, provenance):
            release = self._find_space_release() or state.new_release or state.machine.ptxas_release
            if provenance and provenance.ptxas_release == release and not state.outdated:
                # A newer ptxas has no search space yet.
                need = find_search_need(replace(state, new_release=""), status, provenance)
        if not need:
            self._update_result("current")
            return
        self.need, self._gpu = need, state.machine.gpu
        code_digest = state.observation.code_digest or session.compute_sources_digest(target)
        key = SearchKey(code_digest, state.observation.compilers, release)
        is_recorded = any(record.covers_key(key) for record in self._iter_records())
        self._update_result("recorded" if is_recorded else "deferred", key=key)

    def search_and_validate(self, progress_callback: ProgressCallback) -> None:
        """Search if the budget allows it, validate any gain, and record the outcome."""
        assert self.result.key
        if not (seconds := self._session.deadline.allocate_search(self.target.settings.budget)):
            return
        search, engine_error = self._search_candidates(seconds, progress_callback)
        validation = self._validate_candidates(progress_callback) if search.has_gain else None
        gain = _get_new_gain(validation.evidence, self.need) if validation else None
        if gain is None and engine_error:
            raise engine_error
        if search.best_gain is None:
            failures = format_failures(search.failure_counts) or "none tried"
            raise GateError(
                "no-scores",
                f"The search scored no candidate in {seconds:.0f} s ({failures}).",
                "Raise `budget`, or run `acf-gate search` to see the failures.",
            )
        if validation and (evidence := validation.evidence).error:
            self._update_result("error", error=evidence.error, error_output=evidence.error_output)
            return
        record = RetuneRecord(
            key=self.result.key,
            cause=self.need.cause,
            outcome="no-gain" if gain is None else "gain",
            lost_gain=round(self.need.lost_gain, 6),
            gain=gain,
            removed_acf=self.need.removes_acf,
            candidate_count=search.candidate_count,
            gpu=self._gpu,
            commit=self._session.commit,
            searched_at=f"{datetime.now(UTC):%FT%TZ}",
        )
        self._update_result("searched", record=record)
        self.validation = validation

    def _update_result(self, state: State, **fields: Any) -> None:
        self.result = replace(self.result, state=state, **fields)

    def _find_space_release(self) -> str:
        """Return the CUDA release of the space that a search would use, or "" if it is unknown."""
        with suppress(GateError), open_engine(self._root) as engine:  # the search reports it
            return engine.resolve_space(self._root, self.target.settings, None)
        return ""

    def _iter_records(self) -> Iterator[RetuneRecord]:
        """Yield the records that can make a search unnecessary."""
        if record := self._session.unmerged_records.get(self.target.name):
            yield record
        path = self._published.get_path(RETUNE_NAME)
        if (data := self._published.read(path)) is not None:
            record = decode_document(RetuneRecord, data, path)
            # The need shows that a recorded gain is lost, or a removed ACF is back.
            if record.outcome != "gain" and not self.need.removes_acf:
                yield record

    def _search_candidates(
        self, seconds: float, progress_callback: ProgressCallback
    ) -> tuple[SearchResult, GateError | None]:
        """Score the previous candidates, then the engine's. Also return why it is unavailable."""
        previous: list[Candidate] = []
        with suppress(GateError):  # a search can replace files that are unreadable
            previous += filter(None, [self._published.read_candidate("candidate")])
        with suppress(GateError):
            previous += load_candidates(self._root, self.target.settings).candidates
        target, output = _replace_budget(self.target, seconds), Path(self.directory.csv_path)

        def run_search(uses_engine: bool) -> SearchResult:
            options = SearchOptions(previous=previous, uses_engine=uses_engine, output=output)
            return search_target(
                self._root, target, options, progress_callback, self._session.start
            )

        try:
            return run_search(uses_engine=True), None
        except GateError as error:
            if error.code not in ENGINE_ERROR_CODES or not previous:
                raise
            return run_search(uses_engine=False), error

    def _validate_candidates(self, progress_callback: ProgressCallback) -> TargetResult:
        """Run the gate on the search's CSV, as it would run in the pull request."""
        session, target, read = self._session, self.target, self._published.read
        removed = self._published.best_paths if self.need.removes_acf else []
        budget = min(target.settings.budget, max(session.deadline.remaining_seconds, 1))
        run = _SearchResultRun(
            self._root,
            _replace_budget(target, budget),
            replace(self._published, read=lambda path: None if path in removed else read(path)),
            all_targets=tuple(session.all_targets),
        )
        return validate_target(run, progress_callback, session.start)


def _replace_budget(target: Target, seconds: float) -> Target:
    return replace(target, settings=replace(target.settings, budget=seconds))


def _get_new_gain(evidence: Evidence, need: SearchNeed) -> float | None:
    """Return the winner's gain, or None if it does not improve on what production runs."""
    winner = evidence.winner_outcome
    if not (winner and winner.interval and winner.interval.gain > need.min_gain):
        return None
    # An outdated ACF that wins again is bound to the new kernels.
    is_unchanged = evidence.get_arm(winner.arm).is_published and need.cause != "outdated"
    return None if is_unchanged else round(winner.interval.gain, 6)

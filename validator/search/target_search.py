"""Searching one target within its `budget`, for `acf-gate search` and `retune`."""

import math
import shutil
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from validator.decision.strategy.search import should_stop_search
from validator.errors import GateError
from validator.evaluation.evaluator import Evaluator
from validator.gpu.devices import list_visible_devices
from validator.gpu.monitor import Gpu, acquire_gpu
from validator.model.arms import Candidate, compute_sha256
from validator.model.progress import Progress, ProgressCallback
from validator.reports.numbers import format_time
from validator.search.engine import Engine, open_engine
from validator.search.fingerprint import compute_fingerprint
from validator.search.output import format_results, render_plot
from validator.search.preparation import prepare_target
from validator.search.result import SearchResult, StopReason, format_failures
from validator.search.scorer import Scorer
from validator.search.sources import read_all_candidates, read_leaders
from validator.search.trial_log import TrialLog
from validator.settings.fields import Target
from validator.storage.run_directory import RunDirectory
from validator.system import process
from validator.system.commands import ACF_REJECTION
from validator.system.files import lock_directory, write_atomically

MIN_POOL_SIZE = 6  # CompileIQ's
PREVIOUS_BUDGET_SHARE = 0.3  # the most that earlier candidates take from a search with an engine
# CompileIQ replaces each failed candidate, without limit.
MAX_FAILED_POOLS = 3
SAVE_INTERVAL_SECONDS = 2.0


@dataclass(frozen=True)
class SearchOptions:
    """What to score, and where to write the results."""

    sources: Sequence[Path] = ()  # results CSVs, directories or packs, to score without CompileIQ
    previous: Sequence[Candidate] = ()  # scored first
    uses_engine: bool = True  # false scores only those two
    space: Path | None = None  # a search-space file; None selects CompileIQ's for the ptxas
    generations: int = 20
    pool_size: int = 32
    output: Path | None = None  # the CSV to write; None means the target's `candidates`


def search_target(
    root: Path,
    target: Target,
    options: SearchOptions,
    progress_callback: ProgressCallback = lambda _: None,
    start: process.CommandRunner = process.run_command,
) -> SearchResult:
    """Score candidates for `target`, and write them to a results CSV. It locks the GPUs itself.

    Raise GateError if CompileIQ or its search space is missing, or the baseline or machine fails.
    """
    if options.generations < 1 or options.pool_size < MIN_POOL_SIZE:
        raise GateError(
            "invalid-argument",
            f"--generations is {options.generations}, and --pool-size is {options.pool_size}.",
            f"Give at least 1 and {MIN_POOL_SIZE}.",
        )
    with ExitStack() as resources:
        search = _Search(root, target, options, progress_callback)
        search.prepare_search(resources, start)
        return search.run_search()


class _Search:
    """One invocation of a search."""

    def __init__(
        self, root: Path, target: Target, options: SearchOptions, callback: ProgressCallback
    ) -> None:
        self._root, self._target, self._settings = root, target, target.settings
        self._options, self._progress_callback = options, callback
        self._csv_name = options.output or Path(target.settings.candidates)
        self._directory = root / target.report_dir / "search"
        self._start_time = time.monotonic()
        self._deadline = self._start_time + target.settings.budget
        self._engine: Engine | None = None
        self._is_searching, self._lock = True, threading.Lock()
        self._next_save_time = 0.0

    def prepare_search(self, resources: ExitStack, start: process.CommandRunner) -> None:
        """Read the inputs, prepare the baseline and lock the GPUs, until `resources` is closed."""
        root, settings, options = self._root, self._settings, self._options
        if options.uses_engine:
            self._report_step("loading the search space")
            self._engine = resources.enter_context(open_engine(root))
            release = self._engine.resolve_space(root, settings, options.space)
            self._engine.start_search(options.generations, options.pool_size, None)
            samples = list(self._engine.ask()[1].values())
        RunDirectory(root, self._target).create_report_root()
        self._directory.mkdir(parents=True, exist_ok=True)
        on_wait = partial(self._report_step, "waiting for another search")
        resources.enter_context(lock_directory(self._directory, on_wait))

        self._leaders = read_leaders(root, self._csv_name, settings)
        # The CSV stays as it is until these are measured.
        self._incumbents = [item for item in self._leaders if not item.arm.is_deferred]
        sources = [read_all_candidates(root, path, settings) for path in options.sources]
        self._given = [item for source in sources for item in source.candidates]
        self._given += options.previous
        self._existing_arms = {item.arm.id for item in (*self._given, *self._leaders)}
        if not options.uses_engine:
            release = next(filter(None, (source.cuda_version for source in sources)), "")
            samples = self._given

        gpu = Gpu(list_visible_devices())
        evaluator = Evaluator(root.resolve(), self._target, self._progress_callback, start, gpu)
        acfs = [candidate.acf for candidate in samples if candidate.acf is not None]
        has_knobs = any(item.arm.knobs for item in (*samples, *self._given, *self._leaders))
        prepared = prepare_target(resources.enter_context(evaluator), acfs, release, has_knobs)
        prepared.require_matching_direction()
        self._compiler_name = evaluator.toolchain.name
        self._log = TrialLog(self._directory / compute_fingerprint(evaluator))
        self._resumed_count = len(self._log.trials)

        on_wait = partial(self._report_step, "waiting for the GPU")
        gpus = [
            resources.enter_context(acquire_gpu([group], settings.lock_clocks, on_wait))
            for group in prepared.gpu_groups
        ]
        self._report_step("warming the caches")
        self._scorer = Scorer(prepared, gpus, self._log, self._deadline, self._handle_trial)
        self._scoring_start_time = time.monotonic()

    def run_search(self) -> SearchResult:
        """Score the existing candidates, then those of the engine, then the leaders again."""
        log = self._log
        try:
            stop_reason = self._score_candidates()
            self._is_searching = False
            self._scorer.remeasure_leaders(self._settings.seed or 0)
        except BaseException:
            with suppress(OSError):  # the disk may be full, or the log removed
                self._save_results()
            raise
        written_paths, best_gain = self._save_results(), log.estimate_best_gain()
        if stop_reason != "budget":
            log.remove_files()
        return SearchResult(
            best_gain=best_gain,
            has_gain=best_gain is not None and best_gain > self._settings.threshold,
            written_paths=written_paths,
            stop_reason=stop_reason,
            seconds=time.monotonic() - self._start_time,
            candidate_count=len(log.trials),
            duplicate_count=sum(bool(trial.same_as) for trial in log.list_trials()),
            resumed_count=self._resumed_count,
            failure_counts=log.count_failures(),
            last_failure=next(reversed(self._scorer.failures.values()), None),
        )

    def _score_candidates(self) -> StopReason:
        scorer, existing = self._scorer, [*self._given, *self._leaders]
        if not scorer.score_candidates(self._incumbents):
            return "budget"
        if self._engine:
            seconds = PREVIOUS_BUDGET_SHARE * scorer.get_search_seconds()
            scorer.score_candidates(existing, deadline=time.monotonic() + seconds)
            return self._run_engine(self._engine)
        is_complete = scorer.score_candidates(existing)
        if self._options.sources:
            self._require_accepted_acfs(self._given)
        return "completed" if is_complete else "budget"

    def _run_engine(self, engine: Engine) -> StopReason:
        log, pool_size = self._log, self._options.pool_size
        engine.start_search(self._options.generations, pool_size, log.directory / "checkpoint")
        failed_count = 0  # consecutive
        while True:
            generation, batch = engine.ask()
            if not batch:
                return "completed"
            if self._has_converged(generation):
                return "converged"
            if not self._scorer.score_candidates(batch.values(), generation):
                return "budget"
            if generation == 0 and len(batch) == pool_size:
                self._require_accepted_acfs(batch.values())
            gains = {key: log.trials[candidate.arm.id].gain for key, candidate in batch.items()}
            has_success = any(gain is not None for gain in gains.values())
            failed_count = 0 if has_success else failed_count + len(batch)
            if failed_count >= MAX_FAILED_POOLS * pool_size:
                return "failures"
            engine.tell(gains)

    def _has_converged(self, completed_count: int) -> bool:
        # In a resumed search, the CSV's leaders are the engine's own.
        gains, trials = self._log.get_gains(), self._log.trials
        arms = gains.keys() - (set() if self._resumed_count else self._existing_arms)
        generations = [
            [gains[arm] for arm in arms if trials[arm].generation == generation]
            for generation in range(completed_count)
        ]
        remaining_count = (self._options.generations - completed_count) * self._options.pool_size
        return should_stop_search(generations, remaining_count, self._settings.threshold)

    def _require_accepted_acfs(self, candidates: Collection[Candidate]) -> None:
        failures = [self._scorer.failures.get(candidate.arm.id) for candidate in candidates]
        outputs = [failure.output if failure else "" for failure in failures]
        if all(map(ACF_REJECTION.search, outputs)):
            self._log.remove_files()
            raise GateError(
                "acfs-rejected",
                f"{self._compiler_name} rejects every candidate.",
                "An ACF works only with the minor CUDA version of its search space. Install that "
                "ptxas, or set `ptxas` and `stage` to match.",
                outputs[0],
            )

    def _report_step(self, step: str) -> None:
        self._progress_callback(Progress(self._target.name, step))

    def _handle_trial(self) -> None:
        """Save the results if that is due, and report the progress. Any thread may call it."""
        with self._lock:
            if time.monotonic() > self._next_save_time:
                self._save_results()
            self._progress_callback(self._compute_progress())

    def _compute_progress(self) -> Progress:
        log, options, now = self._log, self._options, time.monotonic()
        count, step, remaining_count = len(log.trials), "measuring the leaders again", 0
        seconds_each = (now - self._scoring_start_time) / max(count - self._resumed_count, 1)
        if self._is_searching:
            engine_count = options.generations * options.pool_size if self._engine else 0
            affordable_count = math.ceil(self._scorer.get_search_seconds() / seconds_each)
            pending_count = len(self._existing_arms) + engine_count - count
            step, remaining_count = "searching", max(min(pending_count, affordable_count), 0)
        seconds = remaining_count * seconds_each + self._scorer.reserved_seconds
        best_gain = log.estimate_best_gain()
        parts = [
            f"{count} tried",
            "" if best_gain is None else f"best {best_gain:+.2%}",
            format_failures(log.count_failures()),
            f"{format_time(max(min(seconds, self._deadline - now), 0))} left",
        ]
        detail = ", ".join(filter(None, parts))
        return Progress(self._target.name, step, count, remaining_count, detail)

    def _save_results(self) -> tuple[Path, ...]:
        """Write the CSV and the plot, unless the CSV would then lack a score or an incumbent."""
        log, csv_path = self._log, self._root / self._csv_name
        has_incumbents = all(candidate.arm.id in log.trials for candidate in self._incumbents)
        if not (has_incumbents and log.estimate_gains()):
            return ()
        # If it exists, the CSV is this search's own. An earlier invocation may have had another.
        marker_path = log.directory / f"saved-{compute_sha256(bytes(csv_path.resolve()))}"
        if not marker_path.exists() and csv_path.exists():
            shutil.copyfile(csv_path, self._directory / "previous.csv")
        marker_path.touch()
        # If the CSV is also a source, its rows that are still to be scored must not be lost.
        source_paths = [(self._root / path).resolve() for path in self._options.sources]
        unscored = self._given if csv_path.resolve() in source_paths else ()
        write_atomically(csv_path, format_results(log, self._scorer.compute_score, unscored))
        plot_path = self._directory / "search.svg"
        write_atomically(plot_path, render_plot(log, self._target.name, self._settings.threshold))
        self._next_save_time = time.monotonic() + SAVE_INTERVAL_SECONDS
        return csv_path, plot_path

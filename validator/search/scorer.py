"""Scoring batches of candidates: every core compiles, and only then does every GPU time."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from statistics import median
from typing import Any

from validator.candidates.params import format_params, parse_candidate
from validator.decision.strategy import tuning
from validator.decision.strategy.search import plan_remeasurement
from validator.errors import BaselineUnstableError
from validator.evaluation.baseline import BASELINE_CANDIDATE
from validator.evaluation.restart import retry_on_start_mode_change
from validator.gpu.monitor import Gpu
from validator.model.arms import BASELINE, Candidate
from validator.model.reasons import Failure
from validator.search.preparation import PreparedTarget
from validator.search.trial_log import Trial, TrialLog
from validator.search.worker import Job, Worker, assemble_job

# A candidate is compared with the median of its GPU's latest baseline processes.
BASELINE_WINDOW, INITIAL_BASELINE_COUNT, CANDIDATES_PER_BASELINE = 5, 3, 15
CANDIDATES_PER_CORE = 4  # in each batch: enough to even out their durations


class GpuWorker(Worker):
    """A worker that compares jobs with the baseline on its own GPU, or group of GPUs.

    A cost is a log score, with the sign that makes lower better.
    """

    def __init__(self, prepared: PreparedTarget, gpu: Gpu) -> None:
        super().__init__(prepared, gpu)
        self.sign = 1 if prepared.direction == "min" else -1
        self.baseline = assemble_job(prepared, BASELINE_CANDIDATE)
        self.baseline_costs: list[float] = []
        self.baseline_seconds = 0.0  # of the latest process
        self._recent_costs: deque[float] = deque(maxlen=BASELINE_WINDOW)
        self._candidate_count = 0  # since the last baseline process

    def warm_up(self) -> None:
        """Let the front end fill the caches of both commands, outside any timing that counts."""
        self.build_jobs([self.baseline])
        self.baseline_costs.append(retry_on_start_mode_change(partial(self.measure_baseline, True)))

    def measure_cost(self, job: Job, with_check: bool = False) -> float | Failure:
        """Return the cost of one process of `job`."""
        score = self.score_job(job, with_check)
        return score if isinstance(score, Failure) else self.sign * math.log(score)

    def measure_baseline(self, with_check: bool = False) -> float:
        """Return the cost of one process of the baseline. Raise if it fails."""
        cost = self.measure_cost(self.baseline, with_check)
        if isinstance(cost, Failure):
            raise BaselineUnstableError(cost.message, cost.output)
        return cost

    def measure_gain(self, job: Job) -> float | Failure:
        """Benchmark and check `job`, and return its log speedup over the recent baseline."""
        costs = self._recent_costs

        def compare_job() -> float | Failure:
            while (
                len(costs) < INITIAL_BASELINE_COUNT
                or self._candidate_count >= CANDIDATES_PER_BASELINE
            ):
                start_time = time.monotonic()
                costs.append(self.measure_baseline())
                self.baseline_costs.append(costs[-1])
                self.baseline_seconds, self._candidate_count = time.monotonic() - start_time, 0
            self._candidate_count += 1
            cost = self.measure_cost(job, with_check=True)
            return cost if isinstance(cost, Failure) else median(costs) - cost

        return retry_on_start_mode_change(compare_job, costs.clear)


class Scorer:
    """Measures candidates on `gpus`, which the caller holds, and records them in `log`."""

    def __init__(
        self,
        prepared: PreparedTarget,
        gpus: Sequence[Gpu],
        log: TrialLog,
        deadline: float,
        on_trial: Callable[[], None],
    ) -> None:
        self._prepared, self._log = prepared, log
        self._deadline, self._on_trial = deadline, on_trial
        self._core_count = prepared.target.settings.build_jobs or len(os.sched_getaffinity(0))
        self._workers = [GpuWorker(prepared, gpu) for gpu in gpus]
        self._jobs: dict[str, Job] = {}  # by arm; a measured one stays, for the re-measurement
        self._build_seconds = 0.0  # the latest, for one candidate
        self.failures: dict[str, Failure] = {}  # by arm, since this object was created
        _map_in_threads(len(gpus), GpuWorker.warm_up, self._workers)
        for code_id in filter(None, (worker.baseline.code_id for worker in self._workers)):
            log.arms_by_code[code_id] = BASELINE

    def compute_score(self, gain: float) -> float:
        """Return the score, in the benchmark's unit, of a candidate with the log speedup `gain`."""
        baseline_cost = median(cost for worker in self._workers for cost in worker.baseline_costs)
        return math.exp(self._workers[0].sign * (baseline_cost - gain))

    @property
    def reserved_seconds(self) -> float:
        """The expected duration of the re-measurement."""
        benchmark_seconds = max(worker.baseline_seconds for worker in self._workers)
        seconds = self._build_seconds + benchmark_seconds / len(self._workers)
        return self._count_pending_repeats() * seconds

    def get_search_seconds(self) -> float:
        """Return the time left for new candidates."""
        return self._deadline - time.monotonic() - self.reserved_seconds

    def score_candidates(
        self, candidates: Iterable[Candidate], generation: int = 0, deadline: float = math.inf
    ) -> bool:
        """Measure those of `candidates` that have no trial. Return whether all fitted in time."""
        trials = self._log.trials
        pending = {item.arm.id: item for item in candidates if item.arm.id not in trials}

        def has_time() -> bool:
            return self.get_search_seconds() > 0 and time.monotonic() < deadline

        batch_size = CANDIDATES_PER_CORE * max(self._core_count, len(self._workers))
        for batch in batched(pending.values(), batch_size, strict=False):
            if has_time():
                self._score_batch(batch, generation, has_time)
        return pending.keys() <= trials.keys()

    def remeasure_leaders(self, seed: int) -> None:
        """Measure the leaders again, in rounds with the baseline, while the budget lasts."""
        log, repeated = self._log, self._log.list_remeasured_arms()
        gains = {arm: gain for arm, gain in log.get_gains().items() if arm not in repeated}
        rounds = plan_remeasurement(gains, self._count_pending_repeats(), seed)
        for batch in batched(rounds, len(self._workers), strict=False):
            if time.monotonic() > self._deadline:
                break
            resumed_arms = set().union(*batch) - {BASELINE, *self._jobs}
            self._assemble_jobs(parse_candidate(log.trials[arm].params) for arm in resumed_arms)
            self._run_jobs(batch, self._measure_round)

    def _count_pending_repeats(self) -> int:
        count = len(self._log.get_gains())
        limit = max(math.ceil(tuning.REMEASURED_SHARE * count), min(count, 3) + 1)
        return max(limit - len(self._log.list_remeasured_arms()), 0)

    def _assemble_jobs(self, candidates: Iterable[Candidate]) -> list[str]:
        jobs = _map_in_threads(self._core_count, partial(assemble_job, self._prepared), candidates)
        self._jobs |= {job.candidate.arm.id: job for job in jobs}
        return [job.candidate.arm.id for job in jobs]

    def _score_batch(
        self, batch: Sequence[Candidate], generation: int, has_time: Callable[[], bool]
    ) -> None:
        log, worker_count = self._log, len(self._workers)
        arms = self._assemble_jobs(batch)
        new_arms = self._select_new_code(arms)

        def measure_arms(worker: GpuWorker, worker_arms: Sequence[str]) -> None:
            for arm in worker_arms:
                # A build may have revealed the code.
                if arm in self._select_new_code(new_arms) and has_time():
                    self._record_outcome(arm, generation, worker.measure_gain(self._jobs[arm]))

        arm_lists = [new_arms[start::worker_count] for start in range(worker_count)]
        self._run_jobs(arm_lists, measure_arms)
        for arm in (arm for arm in arms if arm not in log.trials):
            job = self._jobs[arm]
            if job.failure:
                self._record_outcome(arm, generation, job.failure)
            elif original := log.arms_by_code.get(job.code_id):
                known = log.trials.get(original) or Trial(BASELINE, {}, 0, gain=0.0)
                self._add_trial(
                    arm, generation, gain=known.gain, reason=known.reason, same_as=original
                )
            if assembly := self._jobs.pop(arm).assembly:
                assembly.remove_files()

    def _select_new_code(self, arms: Sequence[str]) -> list[str]:
        """Return the first of `arms` for each machine code that has not been measured."""
        distinct: dict[str, str] = {}
        for arm in arms:
            job = self._jobs[arm]
            if not job.failure and job.code_id not in self._log.arms_by_code:
                distinct.setdefault(job.code_id or arm, arm)
        return list(distinct.values())

    def _run_jobs(
        self,
        arm_lists: Sequence[Sequence[str]],
        measure: Callable[[GpuWorker, Sequence[str]], None],
    ) -> None:
        """Give each worker one of `arm_lists`. No worker measures until all have built theirs."""
        job_lists = [[self._jobs[arm] for arm in arms if arm != BASELINE] for arms in arm_lists]
        worker_count, workers = len(self._workers), self._workers
        _map_in_threads(worker_count, Worker.select_kernels, workers, job_lists)
        start_time = time.monotonic()
        _map_in_threads(worker_count, Worker.build_jobs, workers, job_lists)
        if job_count := sum(map(len, job_lists)):
            self._build_seconds = (time.monotonic() - start_time) / job_count
        _map_in_threads(worker_count, measure, workers, arm_lists)
        _map_in_threads(1, Worker.release_builds, workers, job_lists)

    def _record_outcome(self, arm: str, generation: int, outcome: float | Failure) -> None:
        if isinstance(outcome, Failure):
            self.failures[arm] = outcome
            self._add_trial(arm, generation, reason=outcome.reason)
        else:
            self._add_trial(arm, generation, gain=outcome)

    def _add_trial(self, arm: str, generation: int, **fields: Any) -> None:
        params, code_id = format_params(self._jobs[arm].candidate), self._jobs[arm].code_id
        self._log.add_trial(Trial(arm, params, generation, code_id=code_id, **fields))
        self._on_trial()

    def _measure_round(self, worker: GpuWorker, arms: Sequence[str]) -> None:
        def measure_costs() -> dict[str, float]:
            costs: dict[str, float] = {}
            for arm in arms:
                if time.monotonic() > self._deadline and (arm != BASELINE or not costs):
                    continue
                job = self._jobs.get(arm)
                cost = worker.measure_cost(job) if job else worker.measure_baseline()
                if isinstance(cost, Failure):  # it fails intermittently
                    self._record_outcome(arm, self._log.trials[arm].generation, cost)
                else:
                    costs[arm] = cost
                    self._on_trial()
            return costs

        if costs := retry_on_start_mode_change(measure_costs):
            self._log.add_round(costs)


def _map_in_threads[R](count: int, function: Callable[..., R], *items: Iterable[Any]) -> list[R]:
    if count == 1:
        return list(map(function, *items, strict=False))
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, *items))

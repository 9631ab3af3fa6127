"""The state that screening and confirmation share: rounds, elapsed time and outcomes."""

import math
import statistics
from collections.abc import Callable, Collection, Iterable, Sequence

from validator.decision.stats.estimate import PooledSpread
from validator.decision.stats.order import shuffle_arms
from validator.decision.stats.series import Series, compute_skew
from validator.decision.strategy import forecast, tuning
from validator.errors import (
    BaselineUnstableError,
    BudgetTooSmallError,
    GateError,
    GpuInterferenceError,
    OutlierDominatedError,
)
from validator.model.arms import BASELINE, Arm
from validator.model.reasons import Reason
from validator.model.rules import Plan, Rules
from validator.model.samples import Case, Phase, ProcessResult, Round, RoundRequest
from validator.model.verdict import Outcome

UNREPRESENTATIVE_PHASES = ("prepare", "rebuild", "soak", "check")


class Session:
    """The strategy's state in one run. `measure` runs each round after `prepared`."""

    def __init__(
        self,
        rules: Rules,
        arms: Sequence[Arm],
        cases: Sequence[Case],
        prepared: Round,
        measure: Callable[[RoundRequest], Round],
    ) -> None:
        self.rules, self.cases, self._measure = rules, cases, measure
        self.arms = {arm.id: arm for arm in sorted(arms, key=lambda arm: arm.id)}
        self.published_arm = next((arm.id for arm in arms if arm.is_published), None)
        self.deferred = [arm.id for arm in arms if arm.is_deferred]  # not yet activated; best first
        self.screening_series = Series(cases)
        self.ranking_series = Series(cases)  # also has the pairs of a finalist that was switched
        self.eliminated: set[str] = set()  # active, but not screened while a survivor remains
        self._pooled_spread: PooledSpread | None = None
        self.outcomes: dict[str, Outcome] = {}
        self.rebuilt: set[str] = set()
        self.failures: dict[str, Outcome] = {}  # a failure overrides any other outcome
        self.truncated_soaks: set[str] = set()
        self._skewed_processes: list[ProcessResult] = []
        self._timed_count = 0
        self.rounds: list[Round] = []
        self.budget_spent = False
        self._seconds_per_process = 0.0
        self._seconds_per_build = prepared.end_seconds / (len(prepared.processes) + 1)
        self._record_round(prepared)
        self.has_check_command = prepared.processes[0].check_count > 0
        self.trials_per_process = min(
            process.trial_count for process in prepared.processes if not process.failure
        )
        self.min_pair_count = forecast.compute_min_pair_count(rules, self.trials_per_process)
        if self.min_pair_count > tuning.MAX_FIRST_ANALYSIS_PAIRS:
            raise GateError(
                "limit-exceeded",
                f"`trials` = {rules.trials} needs {self.min_pair_count} benchmark processes per "
                f"arm; the limit is {tuning.MAX_FIRST_ANALYSIS_PAIRS}.",
                "Report more trials from each process, or lower `trials`.",
            )

    @property
    def elapsed(self) -> float:
        """The seconds of the budget that are spent."""
        return self.rounds[-1].end_seconds if self.rounds else 0.0

    def get_active_candidates(self) -> list[str]:
        """Return the candidates that have no outcome and are not deferred."""
        excluded = {BASELINE, *self.outcomes, *self.deferred}
        return [arm for arm in self.arms if arm not in excluded]

    def is_new_candidate(self, arm: str) -> bool:
        """Return whether the candidate `arm` is not the published ACF."""
        return arm != self.published_arm

    def get_new_candidates(self) -> list[str]:
        """Return the active candidates other than the published ACF."""
        return list(filter(self.is_new_candidate, self.get_active_candidates()))

    def get_surviving_candidates(self) -> list[str]:
        """Return the new candidates that are not eliminated, or all if none of those is active."""
        arms = self.get_new_candidates()
        return [arm for arm in arms if arm not in self.eliminated] or arms

    def record_outcome(self, outcome: Outcome) -> None:
        """Deactivate an arm with `outcome`, or with its failure if it had one."""
        self.outcomes[outcome.arm] = self.failures.get(outcome.arm, outcome)

    def reinstate_arms(self, reason: Reason) -> bool:
        """Reactivate the arms rejected for `reason`, and return whether there were any."""
        reinstated = [arm for arm, outcome in self.outcomes.items() if outcome.reason == reason]
        for arm in reinstated:
            del self.outcomes[arm]
        return bool(reinstated)

    def get_margins(self, arm: str) -> dict[str, float]:
        """Return the gain that `arm` must exceed over each of its references."""
        margins, published = {BASELINE: self.rules.threshold}, self.published_arm
        if published and published != arm and published not in self.outcomes:
            margins[published] = self.rules.tie
        return margins

    def estimate_pooled_spread(self) -> PooledSpread:
        """Return the spread of a paired difference in the screening rounds."""
        if self._pooled_spread is None:
            series = self.screening_series
            self._pooled_spread = series.estimate_pooled_spread(tuning.POOLED_CEILING)
        return self._pooled_spread

    def compute_pair_limit(self, arm: str) -> int:
        """Return the pair limit of `arm`. New candidates share one, since later ones rarely win."""
        limit = forecast.compute_max_pair_count(self.min_pair_count)
        if self.is_new_candidate(arm):
            limit -= sum(
                round_.phase == "confirm" and not round_.is_invalid for round_ in self.rounds
            )
        return max(limit, self.min_pair_count + tuning.MIN_EXTRA_PAIRS)

    def estimate_seconds(self, process_count: int, build_count: int = 0) -> float:
        """Return the expected duration of that many processes and builds."""
        return process_count * self._seconds_per_process + build_count * self._seconds_per_build

    def estimate_end_time(self, process_count: int, build_count: int = 0) -> float:
        """Return the expected `elapsed` after that many more processes and builds."""
        return self.elapsed + self.estimate_seconds(process_count, build_count)

    def estimate_confirmation_seconds(self) -> float:
        """Return the minimum duration of one more finalist's confirmation."""
        return self.estimate_seconds(2 * self.min_pair_count, build_count=2)

    def estimate_soak_seconds(self) -> float:
        """Return the time to reserve for a soak, assuming that a check lasts as a process does."""
        command_count = 2 * self.rules.soak if self.has_check_command else self.rules.soak
        return min(self.estimate_seconds(command_count), tuning.SOAK_TIME_SHARE * self.rules.budget)

    def measure_round(
        self, phase: Phase, arms: Iterable[str], remaining_count: int = 0, plan: Plan | None = None
    ) -> Round:
        """Return a round of `arms` in random order, repeated while telemetry invalidates it.

        `remaining_count` is the expected number of further processes, for progress reports.
        """
        arms = list(arms)
        for _ in range(tuning.MAX_INVALID_ROUNDS):
            order = shuffle_arms(arms, self.rules.seed, len(self.rounds))
            round_ = self._measure(RoundRequest(phase, order, remaining_count, plan))
            self._record_round(round_)
            if not round_.is_invalid:
                return round_
            arms = [process.arm for process in round_.processes if not process.failure]
            if self.elapsed > self.rules.budget:
                break
        raise GpuInterferenceError(round_.interference)

    def measure_screening_round(self, arms: Collection[str]) -> None:
        """Measure one screening round of `arms`, and add it to both series."""
        round_ = self.measure_round("screen", arms, len(arms) + 2 * self.min_pair_count)
        self.screening_series.add_round(round_)
        self.ranking_series.add_round(round_)
        self._pooled_spread = None

    def rebuild_arms(self, arms: Iterable[str]) -> Round | None:
        """Build each of `arms` on empty caches and check it, unless this run has already."""
        pending = [arm for arm in arms if arm not in self.rebuilt]
        self.rebuilt.update(pending)
        if not pending:
            return None
        remaining_count = len(pending) + 2 * self.min_pair_count
        return self.measure_round("rebuild", pending, remaining_count)

    def _record_round(self, round_: Round) -> None:
        start_time = self.elapsed
        self.rounds.append(round_)
        failures = {process.arm: process.failure for process in round_.processes if process.failure}
        if failure := failures.get(BASELINE):
            raise BaselineUnstableError(failure.message, failure.output)
        for arm, failure in failures.items():
            if arm in self.get_active_candidates():
                outcome = Outcome(arm, failure.reason, round_.phase, failure=failure)
                self.failures[arm] = self.outcomes[arm] = outcome
        if round_.is_timed and self.trials_per_process > 1:
            self._require_usable_means(round_)
        # A first process may compile, and a failed one may hang: neither predicts the others.
        if round_.phase in UNREPRESENTATIVE_PHASES or failures:
            return
        is_first_timing = not self._seconds_per_process
        self._seconds_per_process = (self.elapsed - start_time) / len(round_.processes)
        if is_first_timing:
            build_count = 0 if self.rebuilt else 2
            required = start_time + self.estimate_seconds(2 * self.min_pair_count, build_count)
            if required > self.rules.budget:
                raise BudgetTooSmallError(
                    self.rules.budget, self.min_pair_count, math.ceil(required)
                )

    def _require_usable_means(self, round_: Round) -> None:
        """Raise if outlier trials dominate the means of many processes, the baseline's included."""
        processes = [process for process in round_.processes if not process.failure]
        self._timed_count += len(processes)
        skewed = self._skewed_processes
        skewed += [process for process in processes if compute_skew(process) > tuning.MAX_SKEW]
        limit = max(tuning.SKEWED_PROCESS_LIMIT, tuning.SKEWED_SHARE_LIMIT * self._timed_count)
        # Outliers in a candidate alone count against that candidate.
        samples = next((process.samples for process in skewed if process.arm == BASELINE), None)
        if samples and len(skewed) >= limit:
            raise OutlierDominatedError(max(samples) / statistics.median(samples))

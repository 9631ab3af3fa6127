"""The benchmark processes of one phase, grouped by arm and paired by round."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from validator.decision.stats.estimate import PooledSpread
from validator.decision.stats.ranks import Vector
from validator.model.arms import BASELINE
from validator.model.samples import Case, ProcessResult, Round, is_higher_better
from validator.model.verdict import Summary


@dataclass(frozen=True)
class Observation:
    """One benchmark process, reduced to the log mean of each case."""

    process: ProcessResult
    log_means: Vector
    cost: float  # the mean of `log_means` without held-out cases, signed so that lower is better

    @property
    def spread(self) -> float:
        """The mean absolute deviation of a trial from its case's mean, in log units."""
        log_means = np.repeat(self.log_means, self.process.sample_counts)
        return float(np.abs(np.log(np.frombuffer(self.process.samples)) - log_means).mean())


def compute_skew(process: ProcessResult) -> float:
    """Return the arithmetic over the geometric mean of the trials, averaged over the cases."""
    counts = np.array(process.sample_counts)
    log_sums = np.add.reduceat(np.log(np.frombuffer(process.samples)), counts.cumsum() - counts)
    return math.exp((np.log(process.compute_case_means()) - log_sums / counts).sum() / len(counts))


class Series:
    """Observations by arm and round index. If `arms` is given, other arms are ignored."""

    def __init__(self, cases: Sequence[Case], arms: Collection[str] | None = None) -> None:
        self.cases, self._arms = cases, arms
        self.signs = np.array([-1.0 if case.higher_is_better else 1.0 for case in cases])
        self.is_scored = np.array([not case.held_out for case in cases])
        self._weights = np.where(self.is_scored, self.signs, 0) / self.is_scored.sum()
        self.higher_is_better = is_higher_better(cases)
        self.round_count = 0
        self.observations: dict[str, dict[int, Observation]] = defaultdict(dict)

    def add_round(self, round_: Round) -> None:
        """Append the processes of `round_` that succeeded."""
        for process in round_.processes:
            if not process.failure and (self._arms is None or process.arm in self._arms):
                self.observations[process.arm][self.round_count] = self._make_observation(process)
        self.round_count += 1

    def _make_observation(self, process: ProcessResult) -> Observation:
        log_means = np.log(process.compute_case_means())
        return Observation(process, log_means, float(log_means.dot(self._weights)))

    def get_pairs(
        self, arm: str, reference: str = BASELINE
    ) -> list[tuple[Observation, Observation]]:
        """Return the observations of `arm` and `reference` in each round that has both."""
        references = self.observations[reference]
        return [
            (observation, references[index])
            for index, observation in self.observations[arm].items()
            if index in references
        ]

    def compute_gains(self, arm: str, reference: str = BASELINE) -> list[float]:
        """Return the log speedup of `arm` over `reference` in each round that has both."""
        return [other.cost - own.cost for own, other in self.get_pairs(arm, reference)]

    def compute_case_gains(self, arm: str, reference: str = BASELINE) -> Vector:
        """Return log gains over `reference`, with a row for each pair and a column per case."""
        rows = [other.log_means - own.log_means for own, other in self.get_pairs(arm, reference)]
        gains: Vector = np.array(rows) * self.signs
        return gains

    def estimate_pooled_spread(self, ceiling: float) -> PooledSpread:
        """Return the spread of a paired difference, from each arm's change between rounds.

        Residuals are clipped at `ceiling` times their median.
        """
        residuals, degrees = [], 0
        for index in range(1, self.round_count):
            steps = [
                by_round[index].cost - by_round[index - 1].cost
                for by_round in self.observations.values()
                if index in by_round and index - 1 in by_round
            ]
            if len(steps) > 1:
                drift = sum(steps) / len(steps)
                residuals += [abs(step - drift) for step in steps]
                degrees += len(steps) - 1
        if not degrees:
            return PooledSpread()
        limit = ceiling * sorted(residuals)[len(residuals) // 2]
        squares = sum(min(residual, limit) ** 2 for residual in residuals)
        return PooledSpread(math.sqrt(squares / degrees), degrees)

    def compute_slowdowns(self, arm: str) -> list[float]:
        """Return the slowdown relative to the median for the slower half of `arm`'s processes."""
        costs = sorted(observation.cost for observation in self.observations.get(arm, {}).values())
        middle = (len(costs) - 1) // 2
        return [math.expm1(cost - costs[middle]) for cost in costs[middle:]]

    def compute_score(self, process: ProcessResult) -> float:
        """Return the geometric mean of the cases that are not held out, in the benchmark's unit."""
        cost = self._make_observation(process).cost
        return math.exp(-cost if self.higher_is_better else cost)

    def summarize_arm(self, arm: str) -> Summary:
        """Return Welch's two-sided p and Cohen's d on process means, in the benchmark's unit."""
        sign, pairs = -1 if self.higher_is_better else 1, self.get_pairs(arm)
        means = np.exp([(sign * own.cost, sign * baseline.cost) for own, baseline in pairs])
        mean, baseline_mean = map(float, means.mean(axis=0))
        # The shift gives constant scores a deviation of exactly 0.
        std, baseline_std = map(float, (means - means[0]).std(axis=0, ddof=1))
        difference, variance = sign * (baseline_mean - mean), std**2 + baseline_std**2
        # The floor gives constant scores a finite d, and a p of 0 or 1.
        cohens_d = difference / max(math.sqrt(variance / 2), 1e-9 * baseline_mean)
        balance = variance**2 / (std**4 + baseline_std**4) if variance else 2
        t_statistic = abs(cohens_d) * math.sqrt(len(pairs) / 2)
        p_value = 2 * float(special.stdtr((len(pairs) - 1) * balance, -t_statistic))
        trial_count = min(sum(pair[side].process.trial_count for pair in pairs) for side in (0, 1))
        return Summary(
            baseline_mean, baseline_std, mean, std, p_value, cohens_d, len(pairs), trial_count
        )

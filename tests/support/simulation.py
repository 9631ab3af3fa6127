"""The decision strategy on modelled benchmark processes with known speedups."""

from collections import Counter
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

from validator.decision import verifier
from validator.decision.strategy.selection import select_winner
from validator.model.arms import BASELINE, Arm
from validator.model.evidence import Evidence
from validator.model.reasons import Failure, Reason
from validator.model.rules import Rules
from validator.model.samples import Case, Floats, ProcessResult, Round, RoundRequest, Telemetry

SINGLE_CASE = (Case("only"),)
THREE_CASES = tuple(map(Case, "abc"))


@dataclass
class SimulatedCandidate:
    speedup: object = 1.0  # a number, or one for each case
    transform: object = None  # (times, index among the arm's processes) -> times
    fields: dict = field(default_factory=dict)  # of its `Arm`
    failure_index: int | None = None  # the arm's process that gives a wrong result
    is_part: bool = False  # measured only in an ablation


def make_row(index, speedup, deferred=False, failure_index=None, claimed_gain=None):
    """Return a row of a search in which all scores are nearly equal."""
    fields = {"scores": (1 + index / 1e4,), "is_deferred": deferred, "claimed_gain": claimed_gain}
    return SimulatedCandidate(speedup, fields=fields, failure_index=failure_index)


class Simulation:
    """A verified run on `candidates`. Each process takes one second of the budget.

    `load` and `disturbance` map a process's index in the run to a time factor and to telemetry.
    """

    def __init__(
        self,
        candidates,
        cases=SINGLE_CASE,
        seed=0,
        noise=0.003,
        *,
        trials_per_process=100,
        jitter=0.005,
        load=lambda index: 1.0,
        disturbance=lambda index: "",
        **rules,
    ):
        self.candidates = {
            arm: value if isinstance(value, SimulatedCandidate) else SimulatedCandidate(value)
            for arm, value in ({BASELINE: 1.0} | candidates).items()
        }
        self.cases, self.noise, self.rng = cases, noise, np.random.default_rng(seed)
        self.trial_count, self.jitter = trials_per_process, jitter
        self.load, self.disturbance = load, disturbance
        self.rules = Rules(**{"seed": seed, "soak": 0} | rules)
        self.process_counts, self.rounds, self.plans = Counter(), [], []
        roles = {BASELINE: "baseline", "shipped": "shipped"}
        arms = tuple(
            Arm(arm, arm, roles.get(arm, "candidate"), **candidate.fields)
            for arm, candidate in self.candidates.items()
            if not candidate.is_part
        )
        request = RoundRequest("prepare", tuple(arm.id for arm in arms if not arm.is_deferred))
        prepared = self.measure_round(request)
        self.verdict = select_winner(self.rules, arms, cases, prepared, self.measure_round)
        fields = {"arms": arms, "cases": cases, "verdict": self.verdict}
        fields |= {"plans": tuple(self.plans), "rounds": tuple(self.rounds)}
        with mock.patch.object(verifier, "_check_arms", return_value=()):  # they have no hashes
            verifier.verify_evidence(Evidence(2, "", "", "", {}, self.rules, **fields))
        self.outcomes = {outcome.arm: outcome for outcome in self.verdict.outcomes}
        self.reasons = {arm: outcome.reason or "KEPT" for arm, outcome in self.outcomes.items()}

    def run_process(self, arm):
        candidate = self.candidates[arm]
        run_index, arm_index = self.process_counts.total(), self.process_counts[arm]
        self.process_counts[arm] += 1
        level = self.load(run_index) * np.exp(self.rng.normal(0, self.noise))
        times = level * np.exp(self.rng.normal(0, self.jitter, (len(self.cases), self.trial_count)))
        times /= np.reshape(candidate.speedup, (-1, 1))
        times = candidate.transform(times, arm_index) if candidate.transform else times
        if arm_index == candidate.failure_index:
            return ProcessResult(arm, failure=Failure(Reason.WRONG_RESULT, "simulated"))
        is_rate = np.array([[case.higher_is_better] for case in self.cases])
        samples = Floats(np.where(is_rate, 1 / times, times).ravel())
        counts = (self.trial_count,) * len(self.cases)
        telemetry = Telemetry(interference=self.disturbance(run_index))
        return ProcessResult(arm, 1.0, self.trial_count, counts, samples, telemetry)

    def measure_round(self, request):
        if request.plan and request.plan not in self.plans:
            self.plans.append(request.plan)
        processes = tuple(map(self.run_process, request.arms))
        self.rounds.append(Round(request.phase, processes, self.process_counts.total()))
        return self.rounds[-1]

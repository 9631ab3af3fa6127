"""The complete record of one target's run."""

from dataclasses import dataclass, field
from typing import Any

from validator.model.arms import Arm
from validator.model.base_comparison import BaseComparison
from validator.model.kernels import ArmKernels, UnboundReason
from validator.model.machine import Machine
from validator.model.observation import CarryOver, CodeObservation, OutdatedAcf
from validator.model.rules import Plan, Rules
from validator.model.samples import Case, ProcessResult, Round, is_higher_better
from validator.model.status import ERRORED, FAILED, PASSED
from validator.model.verdict import Outcome, Summary, Verdict

Files = dict[str, bytes | None]  # new content by name; None removes the file


@dataclass(frozen=True)
class Workload:
    """The settings that reports and the log show. `Evidence.settings` is only a record."""

    candidates: str = ""
    benchmark: str = ""
    check: str = ""
    stage: str = "ptxas"
    manifest: str = ""
    framework: str = ""
    input_shape: str = ""
    notes: str = ""
    gpus: tuple[str, ...] = ()
    reproduce_command: str = ""  # the command that repeats the run


@dataclass(frozen=True)
class KernelCoverage:
    """The names of the kernels whose cubins record one arm's ACF."""

    applied_kernels: tuple[str, ...]
    changed_kernels: tuple[str, ...]  # those whose machine code differs from the baseline's
    jit_kernels: tuple[str, ...]  # others, built only for other GPUs; the driver compiles their PTX


@dataclass(frozen=True)
class Evidence:
    """The settings, platform, samples and verdict of one target's run."""

    version: int
    gate_version: str
    target: str
    started_at: str
    settings: dict[str, Any]
    rules: Rules
    workload: Workload = Workload()
    commit: str = ""
    inputs_digest: str = ""
    settings_digest: str = ""  # of `check` and the other settings that affect a verdict
    machine: Machine = field(default_factory=Machine)
    arms: tuple[Arm, ...] = ()
    pareto_front: tuple[tuple[float, ...], ...] = ()
    cases: tuple[Case, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # notes that reports show prominently
    compiler_variables: bool | None = None  # whether the ACF needed them; None if not tried
    kernel_coverage: dict[str, KernelCoverage] = field(default_factory=dict)
    kernels: dict[str, ArmKernels] = field(default_factory=dict)  # by arm
    unbound_reason: UnboundReason | None = None  # None if ACFs are bound, and before version 3
    observation: CodeObservation | None = None  # of the head, with the files that the run leaves
    carry_over: CarryOver | None = None
    outdated: OutdatedAcf | None = None
    base_comparison: BaseComparison | None = None
    plans: tuple[Plan, ...] = ()
    verdict: Verdict | None = None
    error: str = ""
    error_output: str = ""
    rounds: tuple[Round, ...] = ()

    @property
    def exit_status(self) -> int:
        """The exit status for this run."""
        if self.verdict is None:
            return ERRORED
        is_blocked = self.base_comparison and self.base_comparison.is_blocking
        return PASSED if self.verdict.passed and not is_blocked else FAILED

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        """The verdict's outcomes, best first, or none without a verdict."""
        return self.verdict.outcomes if self.verdict else ()

    @property
    def winner_outcome(self) -> Outcome | None:
        """The winner's outcome, if there is one."""
        winner = self.verdict and self.verdict.winner
        return next((outcome for outcome in self.outcomes if outcome.arm == winner), None)

    @property
    def is_publishable(self) -> bool:
        """Whether the run writes a winner's files to `output-dir`."""
        return self.winner_outcome is not None and not self.rules.recheck

    @property
    def has_active_files(self) -> bool:
        """Whether the run has a candidate, or published files that production applies."""
        if self.rules.recheck and self.outdated and not self.outdated.is_partial:
            return self.outdated.cause == "kernel-changed" and any(arm.knobs for arm in self.arms)
        return len(self.arms) > 1

    @property
    def processes(self) -> list[ProcessResult]:
        """Every benchmark process, in order."""
        rounds = (round_ for round_ in self.rounds if round_.phase != "check")
        return [process for round_ in rounds for process in round_.processes]

    @property
    def clock_range(self) -> tuple[int, int] | None:
        """The lowest and highest observed GPU clock, in MHz."""
        readings = [process.telemetry for process in self.processes if process.telemetry]
        ranges = [(reading.min_clock_mhz, reading.max_clock_mhz) for reading in readings]
        clocks = [mhz for bounds in ranges for mhz in bounds if mhz]
        return (min(clocks), max(clocks)) if clocks else None

    @property
    def unit(self) -> str:
        """The unit of a process mean: empty unless all cases that are not held out share one."""
        units = {case.unit for case in self.cases if not case.held_out}
        return units.pop() if len(units) == 1 else ""

    @property
    def largest_summary(self) -> Summary | None:
        """The summary with the most benchmark processes."""
        summaries = [outcome.summary for outcome in self.outcomes if outcome.summary]
        return max(summaries, key=lambda summary: summary.process_count, default=None)

    @property
    def higher_is_better(self) -> bool:
        """Whether a higher process score is better."""
        return is_higher_better(self.cases)

    def compute_speedup(self, summary: Summary) -> float:
        """Return the ratio of the means in `summary`, above 1 if the candidate is better."""
        ratio = summary.baseline_mean / summary.mean
        return 1 / ratio if self.higher_is_better else ratio

    def get_arm(self, arm_id: str) -> Arm:
        """Return the arm with the id `arm_id`."""
        return next(arm for arm in self.arms if arm.id == arm_id)

    def get_plan_rounds(self, plan: Plan) -> list[Round]:
        """Return the confirmation rounds that were measured under `plan`."""
        starts = [other.first_round for other in self.plans if other.first_round > plan.first_round]
        rounds = self.rounds[plan.first_round : min(starts, default=None)]
        return [round_ for round_ in rounds if round_.phase == "confirm"]


@dataclass(frozen=True)
class TargetResult:
    """One target's evidence, and the files that it changes in `output-dir`."""

    evidence: Evidence
    files: Files = field(default_factory=dict)
    delivery: str = "not committed"  # where a winner's files were saved or committed

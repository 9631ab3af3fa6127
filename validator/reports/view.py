"""One target's result, as the tables and fields that all reports show."""

import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from validator.model.arms import Arm
from validator.model.base_comparison import BaseComparison
from validator.model.evidence import Evidence, TargetResult
from validator.model.samples import Floats, count_soak_executions
from validator.model.status import VERDICTS
from validator.model.verdict import CaseResult, Interval, Outcome
from validator.readers.case_names import abbreviate_names, format_name_list
from validator.reports import changes, sentences
from validator.reports.escape import truncate_text
from validator.reports.kernels import KernelReport
from validator.reports.numbers import (
    format_count,
    format_interval,
    format_percent,
    format_setting,
    serialize_gain,
)

if TYPE_CHECKING:
    from validator.reports.sensitivity import Sensitivity

ERROR_CODE = re.compile(r" \[([a-z][a-z0-9-]*)]\Z")  # absent from evidence before 0.3.0
BAR_WIDTH = 17  # characters; with the other columns, it fits the width of a comment


@dataclass(frozen=True)
class Row:
    """One candidate's line in the verdict's table."""

    arm: Arm
    outcome: Outcome
    claimed: str
    measured: str
    bar: str
    explanation: str
    cases: list[CaseResult]  # in ascending order of their lower bounds; only a finalist has any


@dataclass(frozen=True, kw_only=True)
class CompactResult(TargetResult):
    """A result without samples, and the diagnosis that was computed from them."""

    sensitivity: Sensitivity


def discard_samples(result: TargetResult) -> TargetResult:
    """Return `result` without samples. Every report but `report.html` stays the same."""
    evidence, sensitivity = _clear_samples(result.evidence), View(result).sensitivity
    if evidence.base_comparison:
        evidence = replace(evidence, base_comparison=_clear_samples(evidence.base_comparison))
    return CompactResult(evidence, result.files, result.delivery, sensitivity=sensitivity)


def _clear_samples[Record: (Evidence, BaseComparison)](record: Record) -> Record:
    empty, rounds = Floats(), []
    for round_ in record.rounds:
        processes = (replace(process, samples=empty) for process in round_.processes)
        rounds.append(replace(round_, processes=tuple(processes)))
    return replace(record, rounds=tuple(rounds))


class View:
    """The data that the templates and the terminal show for `result`."""

    def __init__(self, result: TargetResult) -> None:
        self._result = result
        self.evidence = evidence = result.evidence
        self.comparison = comparison = evidence.base_comparison
        self.headline = sentences.format_headline(result)
        self.summary = sentences.format_verdict(result)
        self.verdict = VERDICTS[evidence.exit_status]
        self.warnings = sentences.list_warnings(evidence)
        self.threshold = format_setting(evidence.rules.threshold)
        self.direction = "higher" if evidence.higher_is_better else "lower"
        self.case_confidence = format_setting(1 - evidence.rules.acceptance_limits.case_error_rate)
        self.cases = {case.name: case for case in evidence.cases}
        self.kernels = KernelReport(evidence)
        self.paragraphs = changes.build_paragraphs(evidence)
        self.case_changes = changes.group_case_changes(comparison) if comparison else {}
        self.is_slower = comparison is not None and comparison.result == "slower"
        self.has_lost_gain = evidence.outdated is not None and not evidence.is_publishable
        is_warning = self.verdict == "pass" and (self.is_slower or self.has_lost_gain)
        self.severity = "warning" if is_warning else self.verdict

    @cached_property
    def sensitivity(self) -> Sensitivity:
        """The diagnosis of the benchmark's samples."""
        from validator.reports.sensitivity import compute_sensitivity  # deferred: it imports NumPy

        if isinstance(self._result, CompactResult):
            return self._result.sensitivity
        return compute_sensitivity(self.evidence)

    @cached_property
    def notes(self) -> list[str]:
        """The notes that follow the verdict table."""
        return sentences.list_notes(self.evidence, self.sensitivity)

    @cached_property
    def short_names(self) -> dict[str, str]:
        """A unique abbreviation of each case's name."""
        compared = (case.name for case in self.comparison.cases) if self.comparison else ()
        return abbreviate_names(list(dict.fromkeys((*self.cases, *compared))))

    @property
    def base_cases(self) -> list[tuple[str, str, str]]:
        """Each compared case's name, change and median in the base, the slowest first."""
        if not self.comparison:
            return []
        units = {case.name: case.unit for case in self.comparison.cases}
        rows = []
        for case in sorted(self.comparison.case_results, key=lambda case: case.gain):
            median = f"{case.baseline_median:.4g} {units[case.name]}"
            rows.append((case.name, changes.format_speed(case), median))
        return rows

    @cached_property
    def rows(self) -> list[Row]:
        """A row for each candidate, best first."""
        evidence, rows = self.evidence, []
        gains = [outcome.interval.gain for outcome in evidence.outcomes if outcome.interval]
        for outcome in evidence.outcomes:
            arm, interval = evidence.get_arm(outcome.arm), outcome.interval
            claimed, measured = format_percent(arm.claimed_gain), format_interval(interval)
            if arm.claimed_gain is None and arm.scores:  # the search has no baseline row
                claimed = f"score {arm.scores[0]:.4g}"
            bar = _format_bar(interval, evidence.rules.threshold, gains) if interval else ""
            text = sentences.explain_outcome(evidence, outcome, self.sensitivity)
            cases = sorted(outcome.cases, key=lambda case: case.low)
            rows.append(Row(arm, outcome, claimed, measured, bar, truncate_text(text, 500), cases))
        return rows

    @property
    def outputs(self) -> list[tuple[str, str]]:
        """Each failed arm's label, and what its command printed."""
        failures = [(row.arm.label, row.outcome.failure) for row in self.rows]
        if comparison := self.comparison:
            failures.append((comparison.result.removesuffix("-failed"), comparison.failure))
        return [(arm, failure.output) for arm, failure in failures if failure and failure.output]

    @property
    def front(self) -> list[tuple[list[str], Row | None]]:
        """Each point's scores, and its candidate if it was measured. Those come first."""
        measured = {row.arm.scores: row for row in reversed(self.rows)}
        points = sorted(self.evidence.pareto_front, key=lambda point: point not in measured)
        return [([f"{score:.6g}" for score in point], measured.get(point)) for point in points]

    @property
    def ablation(self) -> tuple[str, str, dict[str, str]] | None:
        """A mixed winner's summary sentence, the heading of its gains, and each part's gain."""
        if not (parts := self.evidence.verdict and self.evidence.verdict.ablation):
            return None
        rate = parts.both and parts.both.error_rate
        heading = f"Gain ({1 - 2 * rate:.0%} interval)" if rate else "Gain"
        gains = {
            "neither": "baseline",
            "knobs only": format_interval(parts.knobs_only),
            "ACF only": format_interval(parts.acf_only),
            "both": format_interval(parts.both),
            "interaction": format_interval(parts.interaction),
        }
        return sentences.describe_ablation(parts), heading, gains

    @property
    def run_details(self) -> dict[str, str]:
        """The values that describe the machine, the run and its winner, by label."""
        evidence, machine = self.evidence, self.evidence.machine
        gpu = f"{machine.gpu}, driver {machine.driver}, `{machine.gpu_uuid}`"
        clock_range, preloaded = evidence.clock_range, format_name_list(machine.preloaded)
        clocks = "{} to {} MHz".format(*clock_range) if clock_range else "not recorded"
        count = format_count(len(evidence.processes), "process", "processes")
        details = {
            "GPU": gpu if machine.gpu else "none",
            "Clocks": f"{clocks}; {'' if machine.clocks_locked else 'not '}locked by the gate",
            "Compiler": f"ptxas {machine.ptxas_release}" if machine.ptxas_version else "no ptxas",
            "Baseline's ptxas": ", ".join(machine.baseline_ptxas_versions),
            "Cost": f"{count}, {evidence.rounds[-1].end_seconds:.0f} s" if evidence.rounds else "",
            "Run": f"attempt {evidence.rules.attempt}, acf-gate {evidence.gate_version}",
            "Measured commit": evidence.commit and f"`{evidence.commit}`",
            "Processes": preloaded and f"forked, with {preloaded} imported",
        }
        if evidence.winner_outcome:
            details |= _describe_winner(evidence, evidence.winner_outcome.arm)
        return {label: text for label, text in details.items() if text}

    def serialize_result(self) -> dict[str, Any]:
        """Return the object that `--json` prints for this target."""
        evidence, winner = self.evidence, self.evidence.winner_outcome
        return {
            "target": evidence.target,
            "verdict": self.verdict,
            "summary": self.headline,
            "error": evidence.error or None,
            "error_code": next(iter(ERROR_CODE.findall(evidence.error)), None),
            "sha256": evidence.get_arm(winner.arm).sha256 if winner else None,
            **serialize_gain(winner.interval if winner else None),
            "ideal": bool(evidence.verdict and evidence.verdict.ideal),
            "launches": len(evidence.processes),
            "notes": [*self.warnings, *self.notes],
            "unbound_reason": evidence.unbound_reason,
            "kernels": self.kernels.serialize_kernels(),
            **changes.serialize_changes(evidence),
            "candidates": [
                {
                    "label": row.arm.label,
                    "sha256": row.arm.sha256,
                    "decision": row.outcome.decision,
                    "why": row.explanation,
                    "claimed_gain": row.arm.claimed_gain,
                    **serialize_gain(row.outcome.interval),
                }
                for row in self.rows
            ],
        }


def _format_bar(interval: Interval, threshold: float, gains: list[float]) -> str:
    """Return `interval` as a bar, on a scale that includes 0, `threshold` and all `gains`."""
    low, high = min(0, *gains), max(threshold, 0.01, *gains)
    low, high = low - (high - low) / 4, high + (high - low) / 4

    def get_column(gain: float) -> int:
        return round((min(max(gain, low), high) - low) / (high - low) * (BAR_WIDTH - 1))

    covered = range(get_column(interval.low), get_column(interval.high) + 1)
    marks = ["━" if column in covered else "·" for column in range(BAR_WIDTH)]
    marks[get_column(threshold)] = "┿" if get_column(threshold) in covered else "│"
    marks[get_column(interval.gain)] = "●"
    return "".join(marks)


def _describe_winner(evidence: Evidence, arm: str) -> dict[str, str]:
    process_count, check_count = count_soak_executions(evidence.rounds, arm)
    results = f"`{evidence.workload.check}` passed{f' {check_count} times' if check_count else ''}"
    for process in evidence.processes:
        if process.arm == arm and process.check_summary:
            results = f"outputs: {process.check_summary}"
    # The rule of three: a fault with rate 3/n occurs in n processes with probability 0.95.
    timed_count = process_count - 2  # the first process after each build is not timed
    fault_period = max(2, min(timed_count, check_count or timed_count) // 3)
    fault = "a wrong or slow process" if evidence.rules.soak else "a slow process"
    details = {
        "Results": results,
        "Detection limit": f"{fault} rarer than 1 in {fault_period} could be missed",
    }
    if coverage := evidence.kernel_coverage.get(arm):
        details["Kernels compiled with the ACF"] = format_name_list(coverage.applied_kernels)
        details["Kernels that it changed"] = format_name_list(coverage.changed_kernels) or "none"
    if knobs := evidence.get_arm(arm).knobs:
        details["Knobs"] = f"`{truncate_text(json.dumps(knobs), 500)}`"
    return details

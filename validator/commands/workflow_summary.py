"""The outcome of a workflow job, rendered as a comment, outputs, a summary and annotations."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from validator.commands.output import get_worst_status, print_error
from validator.errors import Interrupted, describe_error
from validator.github import runner
from validator.model.evidence import TargetResult
from validator.model.status import ERRORED, PASSED, VERDICTS
from validator.reports import markdown, sentences
from validator.reports.view import View
from validator.system import process

RESULT_KEYS = ("target", "verdict", "sha256", "gain", "gain_low", "gain_high")
CANCELLED = "The job was cancelled. The evidence so far is in the report directory. [interrupted]"


@dataclass(frozen=True)
class JobSummary:
    """The outcome of a job, complete or not."""

    exit_status: int
    headline: str
    results: tuple[TargetResult, ...] = ()
    remarks: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    commit: str = ""
    matrix: str = ""  # printed by `plan`
    error: str = ""
    error_output: str = ""

    def render_markdown(self, max_bytes: int) -> str:
        """Return the comment or job summary, in at most `max_bytes`."""
        remarks = [*filter(None, [self.error]), *self.warnings, *self.remarks]
        if self.results:
            return markdown.render_comment(
                self.results, remarks, max_bytes, exit_status=self.exit_status
            )
        verdict, headline = VERDICTS[self.exit_status], f"acf-gate: {self.headline}"
        return markdown.render_message(verdict, headline, remarks, self.error_output)

    @property
    def winners(self) -> list[TargetResult]:
        """The results that have files to commit."""
        return [result for result in self.results if result.evidence.is_publishable]

    @property
    def has_findings(self) -> bool:
        """Whether there is more to report than that the code, or its speed, is unchanged."""
        return self.exit_status != PASSED or any(map(_has_findings, self.results))

    def add_warnings(self, warnings: tuple[str, ...]) -> JobSummary:
        """Return a copy with `warnings` appended, without duplicates."""
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *warnings))))


def run_reported_job(root: Path, run_job: Callable[[], JobSummary]) -> int:
    """Call `run_job` in the workspace `root`, report to the runner, and return the exit status."""
    with runner.disable_workflow_commands():
        try:
            with process.stop_on_signals(), runner.restore_file_ownership(root):
                summary = run_job()
        except Exception as error:
            summary = report_error(*describe_error(error))
        except Interrupted:
            # The runner kills the process within seconds, so any status is left pending.
            summary = report_error(CANCELLED)
    _write_job_summary(summary)
    if summary.matrix:
        print(summary.matrix)
    return summary.exit_status


def report_error(message: str, output: str = "") -> JobSummary:
    """Print `message` with a command's `output`, and return the summary of the failed job."""
    print_error(message, output)
    return JobSummary(ERRORED, "no verdict", error=message, error_output=output)


def _has_findings(result: TargetResult) -> bool:
    evidence, comparison = result.evidence, result.evidence.base_comparison
    if evidence.exit_status != PASSED or (evidence.verdict and evidence.verdict.outcomes):
        return True
    if comparison and comparison.result == "same-code":  # any outdated ACF is outdated in the base
        return False
    return bool(evidence.outdated or (comparison and comparison.result != "unchanged"))


def _serialize_result(result: TargetResult) -> dict[str, Any]:
    """Return one element of the `results` output."""
    evidence, comparison = result.evidence, result.evidence.base_comparison
    fields = View(result).serialize_result()
    interval = comparison and comparison.interval
    return {key: fields[key] for key in RESULT_KEYS} | {
        "carried_over": bool(evidence.carry_over),
        "outdated": evidence.outdated and evidence.outdated.cause,
        "base": comparison and comparison.result,
        "base_gain": interval and interval.gain,
        "base_gain_low": interval and interval.low,
        "base_gain_high": interval and interval.high,
    }


def _write_job_summary(summary: JobSummary) -> None:
    """Write `summary` to the step's outputs, the job summary page and annotations."""
    targets = list(map(_serialize_result, summary.results))
    sole_target = targets[0] if len(targets) == 1 else {}
    gains = {key: sole_target.get(key) for key in ("gain", "gain_low", "gain_high")}
    runner.set_outputs(
        {
            key.replace("_", "-"): "" if gain is None else f"{gain:.6f}"
            for key, gain in gains.items()
        }
        | {"verdict": VERDICTS[summary.exit_status], "commit": summary.commit}
        | {"results": json.dumps(targets)}
        | {"outdated": ",".join(target["target"] for target in targets if target["outdated"])}
        | {"slower": ",".join(target["target"] for target in targets if target["base"] == "slower")}
    )
    runner.add_summary(summary.render_markdown(runner.MAX_SUMMARY_BYTES))
    # GitHub shows ten annotations of each level, so unchanged targets get none.
    for result, target in zip(summary.results, targets, strict=True):
        if _has_findings(result):
            level = "warning" if target["outdated"] or target["base"] == "slower" else "notice"
            message = f"{sentences.format_headline(result)}. {result.evidence.error}".strip()
            runner.add_annotation("error" if result.evidence.exit_status else level, message)
    if summary.error:
        runner.add_annotation("error", summary.error)
    elif summary.exit_status > get_worst_status(summary.results):
        runner.add_annotation("error", " ".join((*summary.warnings, *summary.remarks)))
    for warning in summary.warnings:
        runner.add_annotation("warning", warning)

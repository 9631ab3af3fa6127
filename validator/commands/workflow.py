"""The workflow commands `plan`, `measure` and `publish`. `run` performs all three in one job."""

import json
import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from validator.commands.arguments import WORKFLOW_COMMANDS
from validator.commands.output import get_worst_status, print_results, save_reports
from validator.commands.workflow_summary import JobSummary, report_error, run_reported_job
from validator.errors import GateError, describe_error
from validator.github import runner
from validator.github.checkout import Checkout, open_checkout
from validator.github.comment import MAX_COMMENT_BYTES, upsert_comment
from validator.github.dispatch import resolve_dispatch
from validator.github.event import read_event
from validator.github.job import WorkflowJob, create_job
from validator.github.loader_copies import find_legacy_loader_error
from validator.github.log_branch import record_rechecks
from validator.github.matrix import build_matrix
from validator.github.plan import JobPlan, TargetPlan, Work
from validator.github.planner import plan_job
from validator.github.publication import Publisher, post_error_status
from validator.github.remarks import iter_remarks
from validator.gpu import devices
from validator.model.evidence import TargetResult
from validator.model.status import PASSED
from validator.settings.load import Options
from validator.settings.variants import select_targets_for_gpu, supports_gpu
from validator.system import git, process
from validator.system.files import require_inside

if TYPE_CHECKING:
    from validator.pipeline.target_run import TargetRun

PUBLISHING_COMMANDS = ("run", "publish")


def run_workflow_command(
    command: str,
    root: Path,
    options: Options,
    name: str,
    token: str,
    start: process.CommandRunner = process.run_command,
) -> int:
    """Run the workflow `command` in `root`, report to the runner, and return the exit status."""

    def run_command() -> JobSummary:
        if command not in ("run", *WORKFLOW_COMMANDS):
            remedy = "Use run, plan, measure or publish."
            raise GateError("invalid-argument", f"Unknown `command`: {command}.", remedy)
        event = resolve_dispatch(read_event(os.environ), token)
        job = create_job(event, token, options, name)
        clone = git.Clone(root, event.server_url, event.repository, token)
        try:
            with open_checkout(clone, event, options) as checkout:
                return _run_stages(command, job, checkout, start)
        except Exception as error:
            if command not in PUBLISHING_COMMANDS:
                raise
            return _publish_error(job, error)

    return run_reported_job(root, run_command)


def _run_stages(
    command: str, job: WorkflowJob, checkout: Checkout, start: process.CommandRunner
) -> JobSummary:
    plan = plan_job(job, checkout)
    quick_names = {target.name for target in plan.due if target.is_quick}
    matrix = json.dumps(build_matrix([target.target for target in plan.due], quick_names))
    report_dir = (plan.due or plan.targets)[0].target.settings.report_dir
    due_output = json.dumps(bool(plan.due))
    runner.set_outputs({"due": due_output, "matrix": matrix, "report-dir": report_dir})
    if command == "plan":
        names = ", ".join(target.name for target in plan.due)
        if plan.due and not plan.is_superseded:
            Publisher(job, plan).post_job_state("pending", f"waiting for {names}")
        return JobSummary(PASSED, f"due: {names or 'nothing'}", remarks=plan.remarks, matrix=matrix)
    if plan.due and plan.is_superseded:
        raise GateError(
            "run-superseded",
            f"The branch has moved to {plan.snapshot.latest_head[:12]}, so nothing was measured.",
            "See the run for that commit.",
        )

    if command != "publish" and any(target.settings.gpu for target in checkout.selected_targets):
        job = _restrict_to_local_gpu(job, checkout, plan)
    publisher = Publisher(job, plan)
    if plan.due and command == "run":
        publisher.post_pending_statuses()
    results = _collect_results(command, checkout, plan, start)
    summary = JobSummary(get_worst_status(results), _format_headline(plan), results, plan.remarks)
    if command in PUBLISHING_COMMANDS:
        summary = _publish_results(job, checkout, plan, publisher, summary)
    else:
        _save_reports(checkout, summary.winners)
    if results:
        print_results(summary.results)
    else:
        print(summary.headline)
    return summary


def _restrict_to_local_gpu(job: WorkflowJob, checkout: Checkout, plan: JobPlan) -> WorkflowJob:
    """Defer the variants in `plan` for other GPUs to other jobs, unless `target` names them."""
    gpu = devices.get_gpu_name()
    for target in plan.due:
        is_requested = target.name in checkout.options.targets
        target.needs_other_gpu = not (is_requested or supports_gpu(target.target, gpu))
    if plan.due and not plan.due_in_this_job:
        select_targets_for_gpu(checkout.selected_targets, gpu)  # raises if no variant matches
    is_shared = not all(supports_gpu(target, gpu) for target in checkout.selected_targets)
    return replace(job, gpu=gpu) if is_shared else job


def _collect_results(
    command: str, checkout: Checkout, job_plan: JobPlan, start: process.CommandRunner
) -> tuple[TargetResult, ...]:
    if not (plans := job_plan.due_in_this_job):
        return ()
    # Imported only if work is due: the numerical libraries take a second to load.
    from validator.compilation.workspace_pool import WorkspaceCache
    from validator.pipeline import validation
    from validator.pipeline.adoption import adopt_verdict
    from validator.pipeline.target_run import create_error_result
    from validator.reports import terminal
    from validator.reports.view import discard_samples

    def get_result(plan: TargetPlan) -> TargetResult:
        run = _build_target_run(checkout, plan, job_plan.compared_count)
        if command == "publish":
            result = adopt_verdict(run)
        else:
            with terminal.display_progress() as progress_callback:
                run = replace(run, workspace_cache=cache)
                result = validation.validate_target(run, progress_callback, start)
        error = find_legacy_loader_error(checkout.tested.legacy_loaders, result.evidence)
        result = create_error_result(result.evidence, error) if error else result
        if result.evidence.is_publishable:  # its reports also say whether it is committed
            return result
        _save_reports(checkout, [result])
        return discard_samples(result)

    with closing(WorkspaceCache()) as cache:
        results = list(map(get_result, plans))
    checked = validation.reject_platform_conflicts([plan.target for plan in plans], results)
    _save_reports(
        checkout, (new for old, new in zip(results, checked, strict=True) if new is not old)
    )
    return tuple(checked)


def _build_target_run(checkout: Checkout, plan: TargetPlan, compared_count: int) -> TargetRun:
    from validator.pipeline.target_run import BaseCommit, TargetRun

    tested, head, target, notes = checkout.tested, checkout.head, plan.target, tuple(plan.notes)
    if checkout.base and head.listing.files != tested.listing.files:
        notes += (f"Measured as merged into the base at {checkout.base.commit[:12]}.",)
    base = None
    if checkout.base and (comparison := plan.comparison):
        base = BaseCommit(
            checkout.clone,
            checkout.base.commit,
            comparison.target,
            checkout.base.get_artifacts(comparison.target),
            comparison.has_pass,
            comparison.observation_digest,
        )
    return TargetRun(
        checkout.root,
        target,
        tested.get_artifacts(target),
        reference=plan.reference_tree.get_artifacts(target) if plan.reference_tree else None,
        destination=head.get_artifacts(target),
        all_targets=tuple(tested.targets.values()),
        recheck=plan.work is Work.RECHECK,
        may_carry_over=plan.may_carry_over,
        base=base,
        target_count=compared_count if base else 1,
        attempt=plan.tag.attempt,
        commit=head.commit,
        inputs=plan.inputs_digest,
        notes=notes,
        require_unchanged=partial(checkout.require_unchanged, target),
    )


def _format_headline(plan: JobPlan) -> str:
    """Return the headline for a job that measured nothing."""
    if plan.unowned_directories:
        return "published files have no target"
    if plan.due:
        return "the due targets need another GPU"
    if any(target.is_failure_reused for target in plan.targets):
        return "an earlier failure still applies"
    is_reused = any(target.has_affected_artifacts for target in plan.targets)
    return "an earlier pass still applies" if is_reused else "nothing is due"


def _publish_results(
    job: WorkflowJob, checkout: Checkout, plan: JobPlan, publisher: Publisher, summary: JobSummary
) -> JobSummary:
    """Publish the results in `summary`, and return it updated with the outcome."""

    def write_reports(delivery: str) -> JobSummary:
        """Write the comment and report files. `delivery` is empty if nothing is committed."""
        winners, committer = (publisher.winners, plan.snapshot.login) if delivery else ({}, "")
        outcome = replace(
            summary,
            exit_status=publisher.exit_status,
            results=tuple(
                replace(result, delivery=delivery) if result.evidence.target in winners else result
                for result in summary.results
            ),
            remarks=(*iter_remarks(publisher.targets, job.gpu, committer), *summary.remarks),
            commit=publisher.commit,
        ).add_warnings(publisher.warnings)
        warnings = upsert_comment(
            job,
            outcome.render_markdown(MAX_COMMENT_BYTES),
            publisher.snapshot,
            publisher.compute_subject_digest(),
            has_new_results=bool(outcome.results),
            should_create=plan.needs_comment or outcome.has_findings,
        )
        _save_reports(checkout, outcome.winners)
        return outcome.add_warnings(warnings)

    publisher.post_results(checkout, summary.results)
    if job.event.is_pull_request and publisher.winners:
        # The commit can start a run that cancels this one, so everything that the next run cannot
        # recompute is written first: the passes and the reports.
        write_reports("passed")
        publisher.commit_winners()
    publisher.post_job_status()
    outcome = write_reports("committed" if publisher.commit else "")
    warnings = record_rechecks(job, checkout.clone, checkout.tested, outcome.results)
    return outcome.add_warnings(warnings)


def _publish_error(job: WorkflowJob, error: Exception) -> JobSummary:
    summary = report_error(*describe_error(error))
    summary = summary.add_warnings(post_error_status(job, summary.error))
    if isinstance(error, GateError) and error.code == "run-superseded":
        return summary  # the comment belongs to the newer head
    return summary.add_warnings(upsert_comment(job, summary.render_markdown(MAX_COMMENT_BYTES)))


def _save_reports(checkout: Checkout, results: Iterable[TargetResult]) -> None:
    for result in results:
        target = checkout.tested.targets[result.evidence.target]
        save_reports(require_inside(checkout.root, target.report_dir), result)

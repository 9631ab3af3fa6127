"""Combine the statuses of a job's targets, and of other jobs with the same context, into one."""

from collections.abc import Iterator, Sequence

from validator.github.comparison import CONTEXT_SUFFIX
from validator.github.job import WorkflowJob
from validator.github.plan import JobPlan
from validator.github.snapshot import BATCH_TAG, STATES, Snapshot, Status
from validator.github.status_history import (
    FilesVerdict,
    format_description,
    format_tree_tag,
    parse_tag,
)
from validator.github.target_status import TargetStatus


def build_job_status(
    job: WorkflowJob,
    plan: JobPlan,
    snapshot: Snapshot,
    targets: Sequence[TargetStatus],
    is_committed: bool,
) -> Status:
    """Return the worst status among `targets`, unowned directories and other jobs' targets."""
    causes = []  # pairs of a state and its description; the first of the worst state is used
    for target in sorted(targets, key=lambda target: not target.result_text):
        state, text = target.get_state(is_committed)
        if state != "success" or target.result_text or target.plan.has_affected_artifacts:
            causes.append((state, f"{target.plan.name}: {text}"))
    if plan.unowned_directories:
        causes.append(("failure", f"no target validates {', '.join(plan.unowned_directories)}"))
    causes.append(("success", "nothing is due"))
    for other in _iter_other_job_statuses(job, plan, snapshot):
        causes.append((other.state, f"see {other.context}"))
    state, text = max(causes, key=lambda cause: STATES.index(cause[0]))
    tag = _format_passed_tree(targets, is_committed) if state == "success" else ""
    return Status(plan.context, state, format_description(text, tag))


def _format_passed_tree(targets: Sequence[TargetStatus], is_committed: bool) -> str:
    """Return the tree tag, or none if an outdated ACF is green but its files have no pass."""
    verdicts = {target.tag.files_verdict for target in targets if target.tag.files_digest}
    if verdicts - {FilesVerdict.MEASURED, FilesVerdict.INHERITED}:
        return ""
    return format_tree_tag(
        (target.tag if is_committed else target.plan.tag).validation_digest
        for target in targets
        if target.plan.has_artifacts or (is_committed and target.files)
    )


def _iter_other_job_statuses(
    job: WorkflowJob, plan: JobPlan, snapshot: Snapshot
) -> Iterator[Status]:
    """Yield the target statuses on the head from other jobs that share this job's context."""
    own_contexts = set(map(plan.get_target_context, plan.targets))
    for status in snapshot.statuses:
        if (
            status.commit == job.event.head
            and status.context.startswith(f"{plan.context}: ")
            and status.context.removesuffix(CONTEXT_SUFFIX) not in own_contexts
            and status.state in STATES
            and _parse_job_id(status) not in (None, job.short_id)
        ):
            yield status


def _parse_job_id(status: Status) -> str | None:
    if match := BATCH_TAG.search(status.description):
        return match["job_id"]
    tag = parse_tag(status)
    return tag.job_id if tag else None

"""One pull request comment per job, identified by both its hidden marker and its author."""

import re

from github.IssueComment import IssueComment

from validator.github.digests import compute_digest
from validator.github.job import WorkflowJob
from validator.github.retry import ApiError
from validator.github.snapshot import Snapshot

MAX_COMMENT_BYTES = 65_536 - 200  # GitHub's limit, minus the marker
# The subject is a digest of the passes that the comment reports.
MARKER = re.compile(r"<!-- acf-gate (?P<job_id>\w+) (?P<head>\w+) (?P<subject>\w+) -->\s*\Z")


def _parse_marker(comment: IssueComment, field: str) -> str:
    match = MARKER.search(comment.body)
    return match[field] if match else ""


def upsert_comment(
    job: WorkflowJob,
    body: str,
    snapshot: Snapshot | None = None,
    subject_digest: str = "error",
    *,
    has_new_results: bool = True,
    should_create: bool = True,
) -> tuple[str, ...]:
    """Write `body` as the comment of `job`, and return warnings.

    Without `has_new_results`, keep a comment that has the same `subject_digest`. Without
    `should_create`, only update an existing comment.
    """
    if not job.event.is_pull_request:
        return ()
    client, head = job.client, job.event.head
    job_id = job.identity + compute_digest(job.gpu, 6) if job.gpu else job.identity
    body += f"\n<!-- acf-gate {job_id} {head} {subject_digest} -->"
    try:
        current = snapshot or client.fetch_snapshot()

        def is_own_comment(comment: IssueComment) -> bool:
            is_own_author = bool(comment.user) and comment.user.login == current.login
            # A job that failed before detecting its GPU used its identity alone.
            return is_own_author and _parse_marker(comment, "job_id") in (job_id, job.identity)

        if comment := client.find_comment(is_own_comment):
            is_superseded = head != current.latest_head == _parse_marker(comment, "head")
            is_stale = has_new_results or _parse_marker(comment, "subject") != subject_digest
            if is_stale and not is_superseded:
                client.edit_comment(comment, body)
        elif should_create:
            client.add_comment(body, find_existing=lambda: client.find_comment(is_own_comment))
    except ApiError as error:
        return (str(error),)
    return ()

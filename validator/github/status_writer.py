"""Post commit statuses with a request count that does not grow with the number of targets."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from validator.github.digests import compute_digest
from validator.github.job import WorkflowJob
from validator.github.retry import ApiError
from validator.github.snapshot import STATES, Snapshot, Status, encode_batch
from validator.github.status_history import format_description

MAX_INDIVIDUAL_STATUSES = 8  # more new target statuses than this are posted as one batch
MISSING_BLOB_ID = "0" * 40


class StatusWriter:
    """Posts one job's statuses. A failed request is appended to `errors` instead of raised."""

    def __init__(self, job: WorkflowJob, job_context: str, snapshot: Snapshot) -> None:
        self._job = job
        self.errors: list[ApiError] = []
        # Jobs that can run concurrently on one commit must not replace each other's batch.
        batch_id = compute_digest([job.identity, job.gpu, job.event.name], 6)
        self._batch_context = f"{job_context}: batch {batch_id}"
        self._individual_contexts: dict[str, set[str]] = defaultdict(set)
        self._batches: dict[str, dict[str, Status]] = defaultdict(dict)
        for status in snapshot.statuses:
            if not status.batch_context:
                self._individual_contexts[status.commit].add(status.context)
            elif (status.batch_context, status.creator) == (self._batch_context, snapshot.login):
                self._batches[status.commit][status.context] = status

    def post_status(self, commit: str, status: Status) -> bool:
        """Post `status` on `commit`, and return whether the request succeeded."""
        try:
            self._job.client.post_status(commit, status)
        except ApiError as error:
            self.errors.append(error)
            return False
        return True

    def post_target_statuses(self, commit: str, statuses: Sequence[Status]) -> None:
        """Post `statuses` on `commit`. A context that is already visible there stays individual."""
        contexts, batch = self._individual_contexts[commit], self._batches[commit]
        new = {status.context: status for status in statuses if status.context not in contexts}
        if new and (batch or len(new) > MAX_INDIVIDUAL_STATUSES):
            batch |= new
            self._post_batch(commit, list(batch.values()))
        else:
            contexts.update(new)
        for status in statuses:
            if status.context in contexts and not self.post_status(commit, status):
                break

    def _post_batch(self, commit: str, statuses: Sequence[Status]) -> None:
        try:
            blob_id = self._job.client.create_blob(encode_batch(statuses))
        except ApiError as error:
            # Post the status regardless: without it, a failure would not cancel an earlier pass.
            self.errors.append(error)
            blob_id = MISSING_BLOB_ID
        counts = Counter(status.state for status in statuses)
        text = ", ".join(f"{count} {state}" for state, count in counts.items())
        description = format_description(text, f"[{self._job.short_id} batch {blob_id}]")
        worst_state = max(counts, key=STATES.index)
        self.post_status(commit, Status(self._batch_context, worst_state, description))

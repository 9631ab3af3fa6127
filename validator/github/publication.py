"""Publish results as statuses and one commit. A failed write becomes a warning."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap

from validator.github.checkout import Checkout
from validator.github.digests import compute_digest
from validator.github.job import WorkflowJob
from validator.github.job_status import build_job_status
from validator.github.plan import JobPlan
from validator.github.retry import ApiError
from validator.github.snapshot import Status
from validator.github.status_history import StatusHistory, format_description
from validator.github.status_writer import StatusWriter
from validator.github.target_status import TargetStatus, derive_deferred_status, derive_status
from validator.model.evidence import TargetResult
from validator.model.status import ERRORED, FAILED, PASSED
from validator.settings.variants import supports_gpu

MAX_STATUS_UPDATES = 10  # each after the first needs a concurrent write by another job
FILES_LOCATION = "The files are in the run's report directory."
BRANCH_MOVED = "The branch moved during the run, so nothing was committed. A newer run takes over."
COMMIT_HEADLINE = "Ship the validated ACF"  # retune recognizes the gate's commits by it


def post_error_status(job: WorkflowJob, message: str) -> tuple[str, ...]:
    """Post `message` as the job's error status, and return warnings."""
    status = Status(job.fetch_context(), "error", format_description(message))
    try:
        job.client.post_status(job.event.head, status)
    except ApiError as error:
        return (str(error),)
    return ()


class Publisher:
    """Writes the statuses and the commit of one job."""

    def __init__(self, job: WorkflowJob, plan: JobPlan) -> None:
        self._job, self._plan, self._head = job, plan, job.event.head
        self._writer = StatusWriter(job, plan.context, plan.snapshot)
        self.targets: list[TargetStatus] = []
        self._commit_warnings: list[str] = []
        self.snapshot = plan.snapshot  # the latest one that was read
        self.commit = ""  # of the winners

    @property
    def winners(self) -> dict[str, TargetStatus]:
        """The targets with files to commit, by name."""
        return {target.plan.name: target for target in self.targets if target.files}

    @property
    def exit_status(self) -> int:
        """The job's exit status so far."""
        if not all(error.is_read_only for error in self._writer.errors):
            return ERRORED
        tree_status = FAILED if self._plan.unowned_directories else PASSED
        return max([tree_status, *(target.exit_status for target in self.targets)])

    @property
    def warnings(self) -> tuple[str, ...]:
        """The writes that have failed."""
        return (*map(str, self._writer.errors), *self._commit_warnings)

    def post_job_state(self, state: str, text: str) -> None:
        """Post the job's status as `state`, whatever the states of its targets are."""
        status = Status(self._plan.context, state, format_description(text))
        for commit in filter(None, (self.commit, self._head)):
            self._writer.post_status(commit, status)

    def post_pending_statuses(self) -> None:
        """Post pending statuses, so that an earlier success does not apply during measurement."""
        statuses = [
            Status(
                self._plan.get_target_context(plan),
                "pending",
                format_description("measuring", str(plan.build_pending_tag())),
            )
            for plan in self._plan.due_in_this_job
        ]
        # Targets first: a job that shares the context derives its status from them.
        self._writer.post_target_statuses(self._head, statuses)
        self.post_job_state("pending", "measuring")
        self._writer.errors.clear()  # the final statuses replace these, or report the same error

    def post_results(self, checkout: Checkout, results: Sequence[TargetResult]) -> None:
        """Derive the status of each target from `results`, and post them on the head."""
        job = self._job
        # A pull request can be opened for a pushed commit while that is being measured.
        if results and (context := job.fetch_context()) not in (job.context, self._plan.context):
            self._plan = replace(self._plan, context=context)
            self._writer = StatusWriter(job, context, self.snapshot)
        by_name = {result.evidence.target: result for result in results}
        history = StatusHistory(self.snapshot)
        self.targets = [
            derive_deferred_status(plan, history, self._head)
            if plan.needs_other_gpu
            else derive_status(checkout, plan, by_name.get(plan.name), history)
            for plan in self._plan.targets
        ]
        self._post_target_statuses(self._head)

    def commit_winners(self) -> None:
        """Commit the files of `winners` on the head, and post the targets' statuses there."""
        event, winners = self._job.event, dict(sorted(self.winners.items()))
        if event.is_from_fork:
            self._record_commit_failure(f"The gate cannot commit to a fork. {FILES_LOCATION}", True)
            return
        files = {path: data for target in winners.values() for path, data in target.files.items()}
        headline = f"{COMMIT_HEADLINE} for {', '.join(winners)}"
        lines = [f"{name}: {target.result_text}" for name, target in winners.items()]
        body = "\n".join([*lines, "", f"Measured at {event.head}.", event.run_url])
        try:
            self.commit = self._job.client.commit_files(
                event.branch, event.head, files, headline, body
            )
        except ApiError as error:
            warning = BRANCH_MOVED if error.is_stale else f"{error} {FILES_LOCATION}"
            self._record_commit_failure(warning, error.is_read_only)
        else:
            self._post_target_statuses(self.commit)

    def post_job_status(self) -> None:
        """Post the job's status, then reread its inputs and repeat until they are unchanged.

        Statuses have no compare-and-swap, so a job can overwrite a concurrent job's status with
        a stale one. Whichever job writes last also reads last, and corrects it.
        """
        posted: dict[str, Status] = {}
        for _ in range(MAX_STATUS_UPDATES):
            try:
                if posted or self._plan.due:
                    self._reread_statuses()
            except ApiError as error:
                self._writer.errors.append(error)
                self.post_job_state("error", str(error))
                return
            expected = {
                commit: build_job_status(
                    self._job, self._plan, self.snapshot, self.targets, commit != self._head
                )
                for commit in filter(None, (self.commit, self._head))
            }
            if expected == posted or not all(starmap(self._writer.post_status, expected.items())):
                return
            posted = expected

    def compute_subject_digest(self) -> str:
        """Return a digest of the passes that the comment reports."""
        gpu = self._job.gpu
        reported = [
            target
            for target in self.targets
            if target.plan.is_affected or target.plan.comparison or target.exit_status != PASSED
        ]
        # A change in another GPU's variants must not discard this GPU's measurements.
        local = [target for target in reported if not gpu or supports_gpu(target.plan.target, gpu)]
        digests = [
            target.tag.validation_digest if target.exit_status == PASSED else ""
            for target in local or reported
        ]
        digests += [""] * (len(reported) - len(digests))
        return compute_digest([self._plan.unowned_directories, digests], 8)

    def _post_target_statuses(self, commit: str) -> None:
        """Post for the targets that were measured, are affected, or already have a status."""
        existing = {row.context for row in self._plan.snapshot.statuses if row.commit == self._head}
        statuses = []
        # Another job's status for its variant also counts its attempts, and must not be replaced.
        for target in (target for target in self.targets if not target.plan.needs_other_gpu):
            context = self._plan.get_target_context(target.plan)
            if target.result_text or target.plan.has_affected_artifacts or context in existing:
                statuses.append(target.build_files_status(context, commit != self._head))
            if target.comparison:
                statuses.append(target.comparison.build_status(context, self._job.short_id))
        self._writer.post_target_statuses(commit, statuses)

    def _reread_statuses(self) -> None:
        self.snapshot = self._job.client.fetch_snapshot()
        history = StatusHistory(self.snapshot)
        for index, target in enumerate(self.targets):
            if target.plan.needs_other_gpu:
                self.targets[index] = derive_deferred_status(target.plan, history, self._head)

    def _record_commit_failure(self, warning: str, is_read_only: bool) -> None:
        """Make each uncommitted winner an error, unless `is_read_only` and the tree is valid."""
        self._commit_warnings.append(warning)
        winners = self.winners
        if unverified := [name for name, target in winners.items() if not target.is_verified]:
            self._commit_warnings.append(
                f"The branch still has files for {', '.join(unverified)} that have not passed "
                "with these sources. Replace them with the winner's files."
            )
        if failed_names := unverified if is_read_only else list(winners):
            for name in failed_names:
                winners[name].files_exit_status = ERRORED
            self._post_target_statuses(self._head)

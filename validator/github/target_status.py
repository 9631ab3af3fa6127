"""Derive each target's status from its result.

`success` means that everything the loader would load from a commit (for a pull request, from its
merge) has passed against those sources, on the GPU and compiler that it is for. A passing run is
not sufficient, because that commit may not contain the winner.
"""

from dataclasses import dataclass, field, replace

from validator.decision.carry_over import get_recorded_observation
from validator.github.checkout import Checkout
from validator.github.comparison import ComparisonStatus, derive_comparison_status
from validator.github.plan import TargetPlan
from validator.github.snapshot import Status
from validator.github.status_history import FilesVerdict, StatusHistory, Tag, format_description
from validator.model.evidence import Files, TargetResult
from validator.model.provenance import Provenance
from validator.model.status import ERRORED, FAILED, PASSED
from validator.reports import sentences
from validator.system import git


@dataclass
class TargetStatus:
    """The state of one target after measurement.

    `is_committed` selects the commit that adds `files`, instead of the head.
    """

    plan: TargetPlan
    tag: Tag  # its digests are of the tested tree with `files` applied
    is_verified: bool  # every published file in the tested tree has a pass
    files_exit_status: int = PASSED  # for the published files and candidates, not the comparison
    files: Files = field(default_factory=dict)  # to commit on the head, by path
    has_conflict: bool = False  # the base has changed the same files
    is_waiting: bool = False  # for a job on another GPU
    result_text: str = ""  # empty unless this job has a verdict for it
    comparison: ComparisonStatus | None = None

    @property
    def exit_status(self) -> int:
        """The exit status, including the comparison with the base."""
        is_blocked = self.comparison and not self.comparison.passed
        return max(self.files_exit_status, FAILED if is_blocked else PASSED)

    def get_state(self, is_committed: bool) -> tuple[str, str]:
        """Return the worse state of the files and the comparison, and its description."""
        if self.comparison and self.exit_status != self.files_exit_status:
            return "failure", self.comparison.description
        return self._get_files_state(is_committed)

    def build_files_status(self, context: str, is_committed: bool) -> Status:
        """Return the commit status of the published files and the candidates."""
        tag = replace(self.tag, passed=self.files_exit_status != FAILED)
        if self.files_exit_status == ERRORED and not self.files:
            tag = self.plan.build_pending_tag()
        state, text = self._get_files_state(is_committed)
        return Status(context, state, format_description(text, str(tag)))

    def _get_files_state(self, is_committed: bool) -> tuple[str, str]:
        plan = self.plan
        if self.is_waiting:
            return "pending", f"waiting for a job on {', '.join(plan.target.settings.gpu)}"
        text = self.result_text
        if plan.needs_other_gpu:
            text = f"{'passed' if self.is_verified else 'did not pass'} in another job"
        if self.files_exit_status != PASSED:
            state = "failure" if self.files_exit_status == FAILED else "error"
            return state, "passed, not committed" if self.files else text
        is_valid = not self.has_conflict if is_committed and self.files else self.is_verified
        if is_valid:
            unmeasured = "an earlier pass applies" if plan.has_artifacts else "no published files"
            return "success", text or unmeasured
        remedy = "merge the base" if is_committed else "this commit lacks the winner"
        return "pending", f"passed; {remedy}"


def derive_status(
    checkout: Checkout, plan: TargetPlan, result: TargetResult | None, history: StatusHistory
) -> TargetStatus:
    """Return the status of the target of `plan`. `result` is None if it was not measured."""
    if plan.is_failure_reused:
        return TargetStatus(plan, plan.tag, False, FAILED, result_text="failed earlier")
    if result is None:
        return TargetStatus(plan, plan.tag, plan.is_verified)
    evidence, verdict = result.evidence, result.evidence.verdict
    files_result = TargetResult(replace(evidence, base_comparison=None), delivery="passed")
    tag = replace(plan.tag, is_outdated=False, observation_digest="")
    status = TargetStatus(
        plan,
        tag,
        is_verified=False,
        result_text=sentences.format_verdict(files_result),
        comparison=derive_comparison_status(plan.comparison, evidence, history),
    )
    if not verdict:
        status.files_exit_status = ERRORED
    elif evidence.is_publishable:
        _apply_winner(checkout, status, result)
    elif not verdict.passed:
        status.files_exit_status, tag.files_verdict = FAILED, FilesVerdict.FAILED
    else:
        status.is_verified, tag.is_outdated = True, bool(evidence.outdated)
        if observation := evidence.observation:
            tag.observation_digest = observation.digest
            if verdict.outcomes and observation.applied_kernels:
                tag.files_verdict = FilesVerdict.MEASURED
    return status


def _apply_winner(checkout: Checkout, status: TargetStatus, result: TargetResult) -> None:
    """Update `status` with the winner in `result`, and the files that commit it."""
    plan, tag, evidence = status.plan, status.tag, result.evidence
    tested, head, target = checkout.tested, checkout.head, plan.target
    artifacts, winner = tested.get_artifacts(target), Provenance.from_evidence(evidence)
    tag.files_verdict = FilesVerdict.MEASURED
    tag.observation_digest = (evidence.observation or get_recorded_observation(winner)).digest
    assert evidence.verdict
    has_published_failed = any(
        outcome.failure and evidence.get_arm(outcome.arm).is_published
        for outcome in evidence.verdict.outcomes
    )
    has_winner = artifacts.contains_winner(target, evidence)
    status.is_verified = (
        has_winner or not plan.has_artifacts or (plan.is_verified and not has_published_failed)
    )
    has_conflict = head.get_artifact_ids(target) != tested.get_artifact_ids(target)
    if has_winner and has_conflict:  # the base already has the winner
        return
    files = {artifacts.get_path(name): data for name, data in result.files.items()}
    object_ids = {path: git.compute_blob_id(data) for path, data in files.items()}
    artifact_ids = {path: object_ids[path] for path in artifacts.best_paths}
    is_bound = bool(winner.bound_kernels)
    tag.validation_digest = tested.compute_validation_digest(target, artifact_ids, is_bound)
    tag.files_digest = tested.compute_files_digest(target, artifact_ids) if is_bound else ""
    status.has_conflict = has_conflict
    status.files = {
        path: data for path, data in files.items() if object_ids[path] != head.get_object_id(path)
    }


def derive_deferred_status(plan: TargetPlan, history: StatusHistory, head: str) -> TargetStatus:
    """Return the status of a variant for another GPU, from what that job has posted on `head`."""
    digest = plan.tag.validation_digest
    state = history.get_latest_state(plan.name, head, plan.tag.attempt_key)
    is_verified = plan.is_verified and not history.has_failed(digest)
    if state == "success" and plan.comparison:
        state = plan.comparison.get_state(history)
    if state == "success" and (
        not plan.has_artifacts or is_verified or history.find_passing_tag(digest)
    ):
        files_verdict = history.get_files_verdict(plan.tag.files_digest)
        return TargetStatus(plan, replace(plan.tag, files_verdict=files_verdict), True)
    exit_status = FAILED if state == "failure" else ERRORED
    is_waiting = state not in ("failure", "error")
    return TargetStatus(plan, plan.tag, False, exit_status, is_waiting=is_waiting)

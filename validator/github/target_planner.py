"""Decide the work that is due for one target.

Published files need a pass for their validation digest, and are re-checked if they have none.
Independently, a pull request's new candidates are validated so that a winner can be committed, and
a change that may alter the compiled code is compared with its base.
"""

from collections.abc import Iterator

from validator import __version__
from validator.github.checkout import Checkout
from validator.github.comparison import plan_comparison
from validator.github.digests import ATTEMPT_KEY_SETTINGS, compute_digest, get_setting_values
from validator.github.job import WorkflowJob
from validator.github.plan import TargetPlan, Work
from validator.github.recorded_passes import RecordedPasses
from validator.github.status_history import FilesVerdict, Tag
from validator.github.tree import Tree
from validator.model.names import ACF_NAME, KNOBS_NAME
from validator.settings.fields import Target

NO_ATTEMPT_KEY = "0"  # no candidates were measured, so the pass must not exempt them
ATTEMPT_KEY_LENGTH = 8  # short, because a successful status depends only on the validation digest


class TargetPlanner:
    """Inspects `target` when it is created. `plan_work` then completes its plan."""

    def __init__(
        self, job: WorkflowJob, checkout: Checkout, passes: RecordedPasses, target: Target
    ) -> None:
        self._job, self._checkout, self._passes, self._target = job, checkout, passes, target
        self._tested, self._base_target = checkout.tested, checkout.find_base_target(target)
        self._candidate_ids = self._tested.get_candidate_ids(target)
        values = target.settings.to_dict()
        base_values = self._base_target.settings.to_dict() if self._base_target else values
        self._changed_keys = [key for key in values if values[key] != base_values[key]]
        self._key, self._plan = self._compute_attempt_key(), self._inspect_target()
        digest = self._plan.tag.validation_digest
        self._plan.inputs_digest = compute_digest([__version__, digest, self._key, values])

    def plan_work(self, is_own_push: bool) -> TargetPlan:
        """Return the plan. `is_own_push` is true if the gate's own commit started the run."""
        event, plan = self._job.event, self._plan
        if event.is_change:
            self._plan_change()
        elif plan.has_artifacts:
            plan.work, plan.may_carry_over = Work.RECHECK, False
            # This key lets a job on another GPU distinguish this run's pass from an earlier one.
            plan.tag.attempt_key = compute_digest(event.run_id, ATTEMPT_KEY_LENGTH)
        elif event.name != "schedule" and self._candidate_ids:
            plan.work, plan.tag.attempt_key = Work.CANDIDATES, self._key
        if is_own_push and plan.has_failed and plan.work is not Work.NOTHING:
            self._reuse_failure(event.previous_head)
        return plan

    def _inspect_target(self) -> TargetPlan:
        """Return the state of the target in the tested tree, as a plan with no work."""
        tested, base, passes, target = self._tested, self._checkout.base, self._passes, self._target
        digest = tested.compute_validation_digest(target)
        tag = Tag(self._job.short_id, 1, NO_ATTEMPT_KEY, digest, passed=True)
        if passing_tag := passes.find_passing_tag(digest):
            tag.is_outdated = passing_tag.is_outdated
            tag.observation_digest = passing_tag.observation_digest
        has_artifacts = tested.has_artifacts(target.settings.published_directory)
        comparison = plan_comparison(self._checkout, passes, target)
        if tested.is_bound(target):
            tag.files_digest = tested.compute_files_digest(target)
            tag.files_verdict = passes.search_files_verdict(target, tag.files_digest)
            # An outdated ACF is green unmeasured, so that pass counts only if the files have one.
            # Earlier trees are not worth fetching after an edit, which changes every bound digest.
            is_verified = tag.files_verdict is FilesVerdict.INHERITED and (
                bool(passing_tag) or (not comparison and passes.has_tree_passed(digest))
            )
        else:
            is_verified = not has_artifacts or bool(passing_tag) or passes.has_tree_passed(digest)
        base_digest = (
            base and self._base_target and base.compute_validation_digest(self._base_target)
        )
        return TargetPlan(
            target,
            tag,
            has_artifacts,
            is_verified,
            has_failed=passes.has_failed(digest),
            is_affected=bool(self._changed_keys) or (has_artifacts and base_digest != digest),
            is_reconfigured=bool(self._changed_keys)
            or (has_artifacts and self._has_edited_files()),
            # Only a full re-check lists the timed kernels that a legacy loader would also tune.
            may_carry_over=tag.files_verdict is FilesVerdict.INHERITED
            and not tested.legacy_loaders,
            comparison=comparison,
            notes=list(self._iter_notes()),
        )

    def _plan_change(self) -> None:
        event, base, passes, plan = self._job.event, self._checkout.base, self._passes, self._plan
        tag, key = plan.tag, self._key
        commit = passes.find_passing_commit(tag.validation_digest, key)
        # A bound winner remains the winner after an edit outside `sources`, which `key` omits.
        if commit or passes.get_files_verdict(tag.files_digest, key) is FilesVerdict.INHERITED:
            tag.attempt_key = key
        elif event.is_pull_request and base and self._needs_candidates(base):
            plan.work, plan.is_affected = Work.CANDIDATES, True
            tag.attempt_key, tag.attempt = key, passes.get_next_attempt(key)
            return
        comparison = plan.comparison
        if not plan.is_verified:
            plan.work = Work.RECHECK
            if not plan.is_affected:
                plan.notes.append("No pass was found for these files and sources.")
        elif comparison and comparison.get_state(passes) != "success":
            plan.work = Work.RECHECK
        elif (
            event.name == "push"
            and comparison
            and tag.is_outdated != comparison.is_outdated
            and (tag.is_outdated or not plan.is_reconfigured)
        ):
            # Only a run on the default branch writes the log branch; the pull request's did not.
            plan.work, plan.comparison, plan.may_carry_over = Work.RECHECK, None, False
        elif plan.has_affected_artifacts and (
            commit := commit or passes.find_passing_commit(tag.validation_digest)
        ):
            plan.notes.append(
                f"{plan.name} was not measured again: its pass at {commit[:12]} "
                "was for the same inputs and files."
            )

    def _needs_candidates(self, base: Tree) -> bool:
        """Return whether the pull request's changes require a validation of the candidates.

        Also set the plan's `reference_tree`, or add the note on a rollback.
        """
        tested, target, plan = self._tested, self._target, self._plan
        has_new_path = "candidates" in self._changed_keys
        if has_new_path and not self._candidate_ids:
            assert self._base_target
            if base.get_candidate_ids(self._base_target):
                return True  # validation reports the missing path
        has_new_candidates = bool(self._candidate_ids) and (
            has_new_path or self._candidate_ids != base.get_candidate_ids(target)
        )

        def is_in_base_history(path: str) -> bool:
            object_id = tested.get_object_id(path)
            if object_id in (None, base.get_object_id(path)):
                return True
            return object_id in self._job.client.fetch_past_object_ids(base.commit, path)

        if not self._has_edited_files():
            if has_new_candidates or (self._candidate_ids and self._is_retry(base)):
                return True
            if plan.is_verified or tested.get_artifacts(target).matches_target(target):
                return False
            plan.reference_tree = base  # a re-check would not update the provenance
            return True
        if not plan.has_artifacts or all(map(is_in_base_history, tested.get_artifact_ids(target))):
            # A rollback: removed files are not a reference, and restored ones are only re-checked.
            if has_new_candidates and not is_in_base_history(
                tested.resolve_candidates_path(target)
            ):
                return True
            if plan.has_artifacts:
                plan.notes.append(
                    f"This change restores earlier files of {plan.name}; the gate does not "
                    "replace them."
                )
            return False
        new, old = (tree.get_artifacts(target).read_constraint() for tree in (tested, base))
        has_moved_gpu = new and old and old.platform.gpu and not old.matches_gpu(new.platform.gpu)
        plan.reference_tree = None if has_moved_gpu else base
        return True

    def _has_edited_files(self) -> bool:
        base, target = self._checkout.base, self._target
        return not base or self._tested.get_artifact_ids(target) != base.get_artifact_ids(target)

    def _is_retry(self, base: Tree) -> bool:
        """Return whether a target with no published files is new, or may have new settings."""
        path = self._job.event.workflow_file  # it has the settings that are action inputs
        has_edited_workflow = self._tested.get_object_id(path) != base.get_object_id(path)
        return not self._plan.has_artifacts and (
            self._target.name not in base.targets
            or bool(self._changed_keys)
            or (has_edited_workflow and bool(self._checkout.options.overrides))
        )

    def _reuse_failure(self, previous_head: str) -> None:
        """Cancel the work if the target failed on `previous_head` with the same inputs.

        The gate's commit for other targets starts a run, which must not consume another attempt.
        """
        plan, tag = self._plan, self._plan.tag
        if self._passes.get_latest_state(plan.name, previous_head, tag.attempt_key) == "failure":
            plan.work, plan.is_failure_reused = Work.NOTHING, True
            tag.attempt = max(1, tag.attempt - 1)
            plan.notes.append(
                f"{plan.name} failed at {previous_head[:12]} with the same inputs. Rerun all jobs "
                "of the workflow to measure it again."
            )

    def _compute_attempt_key(self) -> str:
        """Return a digest of the candidates and everything that they are compared against."""
        tested, base, target = self._tested, self._checkout.base, self._target
        reference_paths = map(tested.get_artifacts(target).get_path, (ACF_NAME, KNOBS_NAME))
        fields = [
            target.name,
            self._candidate_ids,
            tested.compute_sources_digest(target),
            [base and base.get_object_id(path) for path in reference_paths],
            list(get_setting_values(target.settings, ATTEMPT_KEY_SETTINGS).values()),
        ]
        return compute_digest(fields, ATTEMPT_KEY_LENGTH)

    def _iter_notes(self) -> Iterator[str]:
        name, settings = self._target.name, self._target.settings
        if self._checkout.base and not self._base_target:
            yield f"This change adds the target {name}."
        elif self._changed_keys:
            keys = ", ".join(f"`{key}`" for key in self._changed_keys)
            yield f"This change alters the gate's settings: {keys}."
        if settings.sources and not self._tested.match_sources(settings.sources):
            yield "`sources` matches no file, so every file except documentation is a source."
        if not self._candidate_ids:
            yield f"{name} has no candidates in {settings.candidates}."

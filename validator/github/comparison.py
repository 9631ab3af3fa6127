"""Plan a target's comparison with the base, and derive the status that records its result.

The comparison has its own status, because its verdict belongs to a pair of commits and not to the
published files. The tag has `ComparisonPlan.key` as its key. Its digest identifies the head's
compiled code, so that a confirmed regression survives a rerun, a rebase and an unrelated edit.
"""

from dataclasses import dataclass, replace

from validator.github.checkout import Checkout
from validator.github.digests import (
    COMMAND_SETTINGS,
    compute_digest,
    compute_settings_digest,
    get_setting_values,
)
from validator.github.snapshot import Status
from validator.github.status_history import FilesVerdict, StatusHistory, Tag, format_description
from validator.model.evidence import Evidence
from validator.reports.changes import format_comparison
from validator.settings.fields import Target

CONTEXT_SUFFIX = " vs base"
KEY_LENGTH = 16


@dataclass(frozen=True)
class ComparisonPlan:
    """The base that a target is compared with, because the change may alter its compiled code."""

    target: Target  # as the base defines it
    key: str  # digest of the base, the head's code and `fail-on-regression`
    has_edited_sources: bool  # `sources` is set, and the change edits one of them
    has_pass: bool = False  # the base's published files have one, and no later failure
    observation_digest: str = ""  # recorded with the base's pass
    is_outdated: bool = False  # the base's ACF is recorded as outdated

    def get_state(self, history: StatusHistory) -> str:
        """Return the newest recorded state of this comparison; empty if it has none."""
        tag = history.find_newest_tag(self.key)
        return tag.state if tag else ""


@dataclass(frozen=True)
class ComparisonStatus:
    """The verdict on one target's comparison."""

    passed: bool
    description: str
    key: str  # of its plan
    code_digest: str  # the subject of the verdict; empty if there is none
    is_unrefuted: bool = False  # it fails only because of an earlier run's regression

    def build_status(self, target_context: str, job_id: str) -> Status:
        """Return the commit status that records this verdict."""
        tag = Tag(job_id, 1, self.key, self.code_digest, self.passed)
        state = "success" if self.passed else "failure"
        description = format_description(self.description, str(tag))
        return Status(target_context + CONTEXT_SUFFIX, state, description)


def plan_comparison(
    checkout: Checkout, history: StatusHistory, target: Target
) -> ComparisonPlan | None:
    """Return the comparison for `target`, or None if only its published files can differ.

    Whether there is one depends only on the trees, so all jobs of a matrix count the same targets.
    """
    tested, base, base_target = checkout.tested, checkout.base, checkout.find_base_target(target)
    if not (base and base_target):
        return None
    trusts_sources = base.has_unbound_artifacts(base_target)
    base_code, code = (tree.compute_code_digest(target, trusts_sources) for tree in (base, tested))
    base_commands, commands = (
        get_setting_values(item.settings, COMMAND_SETTINGS) for item in (base_target, target)
    )
    if base_code == code and base_commands == commands:
        return None
    settings, base_digest = target.settings, base.compute_validation_digest(base_target)
    # Without the head's published files, so that the key also holds for the gate's own commit.
    fields = [base_digest, code, compute_settings_digest(settings), settings.fail_on_regression]
    comparison = ComparisonPlan(
        base_target,
        compute_digest(fields, KEY_LENGTH),
        has_edited_sources=bool(tested.match_sources(settings.sources))
        and base.compute_sources_digest(target) != tested.compute_sources_digest(target),
    )
    tag = history.find_passing_tag(base_digest)
    if not (tag and tag.observation_digest):
        return comparison
    return replace(
        comparison,
        has_pass=history.get_files_verdict(tag.files_digest) is FilesVerdict.INHERITED,
        observation_digest=tag.observation_digest,
        is_outdated=tag.is_outdated,
    )


def derive_comparison_status(
    plan: ComparisonPlan | None, evidence: Evidence, history: StatusHistory
) -> ComparisonStatus | None:
    """Return the status of the comparison in `evidence`, or None if it has none.

    After a confirmed regression, the same code passes only if it is confirmed within the limit.
    An inconclusive result would otherwise clear the failure in some fraction of reruns.
    """
    comparison, observation = evidence.base_comparison, evidence.observation
    if not (plan and comparison and observation and evidence.verdict):
        return None
    description = format_comparison(comparison)
    # Also by the key, because an autotuner can select other code in each run of one commit.
    tag = history.find_newest_tag(plan.key)
    regressed_digest = tag.validation_digest if tag and not tag.passed else ""
    if comparison.result == "head-failed":  # this status replaces the record, and must repeat it
        return ComparisonStatus(False, description, plan.key, regressed_digest)
    code = [observation.code_digest or plan.key, observation.case_names]
    digest = compute_digest([evidence.target, code, comparison.regression_limit])
    has_regressed = regressed_digest or history.has_failed(digest)
    if comparison.is_regression or not has_regressed or _is_within_limit(evidence):
        return ComparisonStatus(not comparison.is_regression, description, plan.key, digest)
    return ComparisonStatus(False, "an earlier run confirmed a regression", plan.key, digest, True)


def _is_within_limit(evidence: Evidence) -> bool:
    # Imported only after a measurement: the numerical libraries take a second to load.
    from validator.decision.base_rule import compute_regression_gain

    comparison = evidence.base_comparison
    assert comparison
    limit = compute_regression_gain(comparison, evidence.rules)
    if limit is None or comparison.result == "same-code":
        return True
    return comparison.interval is not None and comparison.interval.low >= limit

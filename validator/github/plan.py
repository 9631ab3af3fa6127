"""The plan of a job: the work due for each target. `planner` computes it."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from validator.github.comparison import ComparisonPlan
from validator.github.snapshot import Snapshot
from validator.github.status_history import Tag
from validator.github.tree import Tree
from validator.settings.fields import Target


class Work(Enum):
    """The measurement due for a target."""

    NOTHING = auto()
    RECHECK = auto()  # validate the published files, if any, without replacing them
    CANDIDATES = auto()


@dataclass
class TargetPlan:
    """The state of one target before measurement."""

    target: Target
    tag: Tag  # identifies the tested tree and the attempt; it is posted as it is to repeat a pass
    has_artifacts: bool
    is_verified: bool  # it has no published files, or they have a pass
    has_failed: bool  # the newest verdict on its validation digest is a failure
    is_affected: bool  # by the change
    is_reconfigured: bool  # the change edits its settings or published files
    may_carry_over: bool
    comparison: ComparisonPlan | None
    notes: list[str]
    inputs_digest: str = ""  # binds a shard's evidence to this plan
    work: Work = Work.NOTHING
    reference_tree: Tree | None = None  # the base, if the change edits the published files
    is_failure_reused: bool = False  # from the run that committed the head
    needs_other_gpu: bool = False  # it is due, and this job's GPU cannot measure it

    @property
    def name(self) -> str:
        """The target's name."""
        return self.target.name

    @property
    def has_affected_artifacts(self) -> bool:
        """Whether the change affects files that it publishes."""
        return self.is_affected and self.has_artifacts

    @property
    def is_quick(self) -> bool:
        """Whether its work is expected to be two commands, with no measurement."""
        if self.work is not Work.RECHECK or not self.comparison:
            return False
        is_unmeasured = self.may_carry_over or not self.has_artifacts
        return is_unmeasured and not self.comparison.has_edited_sources

    def build_pending_tag(self) -> Tag:
        """Return a tag with no new verdict. It repeats a failure, whose status it may replace."""
        failed_digest = self.tag.validation_digest if self.has_failed else ""
        return replace(
            self.tag, validation_digest=failed_digest, passed=False, observation_digest=""
        )


@dataclass(frozen=True)
class JobPlan:
    """The plans of a job's targets, and the state of the whole tree."""

    targets: list[TargetPlan]
    snapshot: Snapshot
    context: str  # of the job's status
    unowned_directories: tuple[str, ...]  # with published files, but no target
    remarks: tuple[str, ...]
    needs_comment: bool
    is_superseded: bool  # the pull request has a newer head
    compared_count: int  # the change's targets that share the comparison's error rate, in all jobs

    @property
    def due(self) -> list[TargetPlan]:
        """The targets that need measurement."""
        return [plan for plan in self.targets if plan.work is not Work.NOTHING]

    @property
    def due_in_this_job(self) -> list[TargetPlan]:
        """The due targets that this job measures."""
        return [plan for plan in self.due if not plan.needs_other_gpu]

    def get_target_context(self, plan: TargetPlan) -> str:
        """Return the context of the status of the target of `plan`."""
        return f"{self.context}: {plan.name}"

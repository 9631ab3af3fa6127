"""Plan a job: find recorded passes, plan each target, and check the tree as a whole."""

from collections.abc import Sequence

from validator.github.checkout import Checkout
from validator.github.comparison import plan_comparison
from validator.github.job import WorkflowJob
from validator.github.plan import JobPlan, TargetPlan, Work
from validator.github.recorded_passes import RecordedPasses
from validator.github.skip_marker import SKIP_MARKER, is_skipped
from validator.github.target_planner import TargetPlanner
from validator.github.tree import Tree
from validator.settings.variants import (
    create_variant_conflict_error,
    find_sibling_variants,
    has_common_gpu,
)


def plan_job(job: WorkflowJob, checkout: Checkout) -> JobPlan:
    """Return the plan for `job`, without writing to GitHub."""
    event, tested, base = job.event, checkout.tested, checkout.base
    snapshot = job.client.fetch_snapshot(base_commit=(base or tested).commit)
    passes = RecordedPasses(snapshot, checkout)
    planners = [
        TargetPlanner(job, checkout, passes, target) for target in checkout.selected_targets
    ]
    plans = [planner.plan_work(event.pusher == snapshot.login) for planner in planners]
    _require_distinct_platforms(tested, plans)

    remarks = [note for plan in plans if plan.work is Work.NOTHING for note in plan.notes]
    names = {name for target in tested.targets.values() for name in (target.name, target.kernel)}
    removed = sorted(base.targets.keys() - names) if base else []
    if removed:
        remarks.append(f"This change stops gating {', '.join(removed)}.")
    if unowned := _find_unowned_directories(job, checkout):
        remarks.append(
            f"No target validates the loadable files in {', '.join(unowned)}. Delete the `best.*` "
            f"files there. If another job validates them, or they are test data, commit an empty "
            f"`{SKIP_MARKER}` in that directory or a parent."
        )
    compared = {plan.name for plan in plans if plan.comparison}
    if compared:  # also those that another shard compares, or whose plan dropped its comparison
        others = (target for target in tested.targets.values() if target.name not in compared)
        compared |= {target.name for target in others if plan_comparison(checkout, passes, target)}
    return JobPlan(
        plans,
        snapshot,
        context=job.select_context(snapshot),
        unowned_directories=unowned,
        remarks=tuple(remarks),
        needs_comment=bool(removed or unowned)
        or any(plan.is_reconfigured or _needs_report(plan) for plan in plans),
        is_superseded=event.is_pull_request and snapshot.latest_head != event.head,
        compared_count=len(compared),
    )


def _needs_report(plan: TargetPlan) -> bool:
    """Return whether `plan` needs a comment even if its compiled code is unchanged."""
    if plan.tag.files_digest or not plan.has_artifacts:
        return plan.work is Work.CANDIDATES or plan.is_failure_reused
    return plan.is_affected or plan.work is not Work.NOTHING


def _require_distinct_platforms(tree: Tree, plans: Sequence[TargetPlan]) -> None:
    """Raise if two variants' files are for one GPU and compiler, which a merge can cause.

    Variants with new candidates are exempt, because their files may be replaced.
    """
    exempt = {plan.name for plan in plans if plan.work is Work.CANDIDATES or plan.is_failure_reused}
    for target in (plan.target for plan in plans if plan.has_artifacts):
        for sibling in find_sibling_variants(target, tree.targets.values()):
            if {target.name, sibling.name} & exempt or not has_common_gpu(target, sibling):
                continue
            first, second = (
                tree.get_artifacts(item).read_active_constraint() for item in (target, sibling)
            )
            if first and second and first.overlaps_constraint(second):
                raise create_variant_conflict_error(target, sibling, first.platform.compiler)


def _find_unowned_directories(job: WorkflowJob, checkout: Checkout) -> tuple[str, ...]:
    """Return the directories with published files that no target owns.

    A named job checks only its kernels' directories and those in the base's settings.
    """
    tested, paths = checkout.tested, checkout.tested.provenance_directories
    if job.name:
        paths = tested.find_loadable_directories(checkout.selected_targets)
    if checkout.base:
        paths = paths | checkout.base.published_directories.keys()
    paths = paths - tested.published_directories.keys()
    unmarked = (path for path in sorted(paths) if not is_skipped(path, tested.listing.files))
    return tuple(filter(tested.has_artifacts, unmarked))

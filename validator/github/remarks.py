"""Remarks that publication adds to the comment."""

from collections.abc import Iterator, Sequence

from validator.github.client import DEFAULT_TOKEN_LOGIN
from validator.github.target_status import TargetStatus


def iter_remarks(targets: Sequence[TargetStatus], gpu: str, committer: str) -> Iterator[str]:
    """Yield the remarks of a job on `gpu`. `committer` is a login if the winners are committed."""
    names = [item.plan.name for item in targets if item.comparison and item.comparison.is_unrefuted]
    if names:
        yield (
            f"The check fails: an earlier run confirmed a slowdown beyond `fail-on-regression` for "
            f"the same compiled code of {', '.join(names)}, and this run does not confirm that it "
            "is within the limit. Change the code, or raise `fail-on-regression`."
        )
    # These must remain true after the other job ends, because it does not edit this job's comment.
    deferred = [target for target in targets if target.plan.needs_other_gpu]
    if unverified := [target.plan.target for target in deferred if not target.is_verified]:
        listed = "; ".join(
            f"{target.name} (`{'`, `'.join(target.settings.gpu)}`)" for target in unverified
        )
        yield (
            f"Due, but not measured by this job, which has {gpu or 'no GPU'}: {listed}. The status "
            "succeeds only after each passes on its GPU. If no job has that GPU, use the matrix "
            "workflow."
        )
    if passed := [target.plan.name for target in deferred if target.is_verified]:
        yield f"A job on another GPU has passed {', '.join(passed)}."
    for target in targets:
        if committer and target.has_conflict:
            yield (
                f"The base has also changed the published files of {target.plan.name}. Merge it "
                "into this branch and keep this branch's `best.*` files: they will not be measured "
                "again."
            )
    if committer == DEFAULT_TOKEN_LOGIN:
        yield (
            "GitHub does not automatically run workflows for a commit made with the default token, "
            "so other required checks stay pending. Press “Approve workflows to run” on this pull "
            "request; if there is no such button, close and reopen it. A GitHub App's token as "
            "`github-token` avoids this."
        )

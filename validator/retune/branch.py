"""The content of retune's branch: one commit on the base, followed by the gate's commits."""

from dataclasses import dataclass

from validator.github.publication import COMMIT_HEADLINE
from validator.github.pull_requests import Branch, Commit
from validator.github.tree import Tree
from validator.model.names import PUBLISHED_NAMES, RETUNE_NAME
from validator.retune.record import RetuneRecord, decode_document
from validator.settings.load import sanitize_name
from validator.system.git import Clone

BRANCH_PREFIX = "acf-gate-retune"
TREE_TRAILER = "Retune-Tree"  # an amended or rebased commit has another tree than it names


@dataclass(frozen=True)
class Proposal:
    """The changes to one target's files."""

    record: RetuneRecord
    blob_ids: dict[str, str | None]  # by path; None deletes the file


@dataclass(frozen=True)
class BranchContent:
    """What retune may keep of its branch."""

    branch: Branch
    proposals: dict[str, Proposal]  # by target
    is_stale: bool = False  # the base changed or removed a proposal's target or files
    pause_reason: str = ""  # why the branch must stay as it is


def get_branch_name(base_branch: str, config: str) -> str:
    """Return the name of the branch for `base_branch` and the `config` input."""
    suffix = f"-{sanitize_name(config).replace('.', '-')}" if config else ""
    return f"{BRANCH_PREFIX}/{base_branch}{suffix}"


def read_branch_content(branch: Branch, clone: Clone, tree: Tree) -> BranchContent:
    """Return the proposals on `branch` that still apply to `tree`, which is the base."""
    pull = branch.pull_request
    if not branch.tip or (pull and pull.state == "MERGED" and pull.head == branch.tip):
        return BranchContent(branch, {})
    commit = branch.commits[branch.tip]
    while _is_gate_commit(commit) and commit.parents[0] in branch.commits:
        commit = branch.commits[commit.parents[0]]
    if len(commit.parents) != 1 or f"{TREE_TRAILER}: {commit.tree}" not in commit.message:
        reason = (
            f"{branch.name} has the commit {commit.id[:12]}, which is neither retune's nor the "
            "gate's. Retune resumes when the branch is merged or deleted."
        )
        return BranchContent(branch, {}, pause_reason=reason)

    clone.fetch_commits([branch.tip, *commit.parents])
    old_ids, new_ids = (clone.list_tree(oid).files for oid in (*commit.parents, branch.tip))
    changed = {path for path, _ in old_ids.items() ^ new_ids.items()}
    clone.prefetch_blobs(
        new_ids[path] for path in changed & new_ids.keys() if path.endswith(RETUNE_NAME)
    )
    proposals = {}
    for target in tree.targets.values():
        get_path = tree.get_artifacts(target).get_path
        paths = [tree.resolve_candidates_path(target), *map(get_path, PUBLISHED_NAMES)]
        record_path = get_path(RETUNE_NAME)
        is_base_unchanged = all(old_ids.get(path) == tree.listing.files.get(path) for path in paths)
        if record_path in changed and record_path in new_ids and is_base_unchanged:
            data = clone.read_blob(new_ids[record_path])
            proposals[target.name] = Proposal(
                decode_document(RetuneRecord, data, f"{branch.name}:{record_path}"),
                {path: new_ids.get(path) for path in paths if path in changed},
            )
    kept = {path for proposal in proposals.values() for path in proposal.blob_ids}
    return BranchContent(branch, proposals, is_stale=changed != kept)


def _is_gate_commit(commit: Commit) -> bool:
    """GitHub is the committer of what the API commits, and no longer after `git commit --amend`."""
    return (
        len(commit.parents) == 1
        and commit.committer_email.startswith("noreply@")
        and commit.message.startswith(COMMIT_HEADLINE)
        and commit.parents[0] in commit.message
    )

"""Look up recorded passes: a target's own status, or a job's status for a whole tree."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from validator.errors import GateError
from validator.github.checkout import Checkout
from validator.github.snapshot import Snapshot
from validator.github.status_history import FilesVerdict, StatusHistory, format_tree_tag
from validator.github.tree import Tree
from validator.settings.fields import Target


class RecordedPasses(StatusHistory):
    """The passes for `checkout`. Earlier commits are fetched only if they are needed."""

    def __init__(self, snapshot: Snapshot, checkout: Checkout) -> None:
        super().__init__(snapshot)
        self._checkout, self._base_history = checkout, snapshot.base_history

    def has_tree_passed(self, validation_digest: str) -> bool:
        """Return whether a tree with `validation_digest` has a pass, and no later failure."""
        return not self.has_failed(validation_digest) and validation_digest in self._passed_tree[1]

    def search_files_verdict(self, target: Target, files_digest: str) -> FilesVerdict:
        """Return the verdict on the bound files of `target`, from their status or from a tree's."""
        if verdict := self.get_files_verdict(files_digest):
            return verdict
        tree = self._passed_tree[0]
        if tree and (earlier := tree.targets.get(target.name)):
            has_passed = self.has_tree_passed(tree.compute_validation_digest(earlier))
            if has_passed and tree.compute_files_digest(earlier) == files_digest:
                return FilesVerdict.INHERITED
        return FilesVerdict.UNKNOWN

    @cached_property
    def _passed_tree(self) -> tuple[Tree | None, set[str]]:
        """The newest tree that a job passed as a whole, and its validation digests."""
        scopes = [[target.name for target in self._checkout.selected_targets]]
        if self._checkout.options.targets:  # a matrix shard, whose `publish` recorded all targets
            scopes.append(list(self._checkout.tested.targets))
        for tree in self._iter_trees() if self.tree_tags else ():
            for digests in map(tree.compute_validation_digests, scopes):
                if format_tree_tag(digests) in self.tree_tags:
                    return tree, digests
        return None, set()

    def _iter_trees(self) -> Iterator[Tree]:
        checkout = self._checkout
        loaded = {tree.commit: tree for tree in (checkout.tested, checkout.base) if tree}
        yield from loaded.values()
        if remaining := [commit for commit in self._base_history if commit not in loaded]:
            with suppress(GateError):  # a failed fetch only causes more measurement
                checkout.clone.fetch_commits(remaining)
                yield from map(checkout.load_tree, remaining)

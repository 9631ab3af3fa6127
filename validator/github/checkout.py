"""The workspace at the commit under test, and the trees that it is compared with."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from validator.errors import GateError
from validator.github.event import Event
from validator.github.tree import Tree
from validator.model.names import PROVENANCE_NAME, PUBLISHED_NAMES
from validator.settings.fields import Target
from validator.settings.load import Options, load_targets, parse_targets, select_targets
from validator.system import git
from validator.system.files import require_inside

MAX_LISTED_FILES = 10  # in one error message


@contextmanager
def open_checkout(clone: git.Clone, event: Event, options: Options) -> Iterator[Checkout]:
    """Yield the checkout. A workspace at a pull request's head is temporarily at its merge."""
    current_commit = git.get_head_commit(clone.root)
    if current_commit not in (event.tested_commit, event.head):
        raise _diagnose_checkout(clone.root, current_commit, event.tested_commit)
    base_commit = _fetch_base(clone, event)
    with ExitStack() as stack:
        if current_commit != event.tested_commit and clone.have_different_trees(
            current_commit, event.tested_commit
        ):
            stack.callback(_restore_revision, clone, clone.get_current_branch() or current_commit)
            clone.check_out(event.tested_commit)
        yield Checkout(clone, event, options, base_commit)


def _diagnose_checkout(root: Path, actual: str, expected: str) -> GateError:
    remedy = "Install git 2.18 or later on the runner, or in the job's `container:` image."
    if not shutil.which("git"):
        cause = "git is not on PATH, so actions/checkout downloads an archive with no commits."
        return GateError("git-not-found", cause, remedy)
    # The container action has its own git, even if the step that checked out had none.
    if not (root / ".git").exists() and any(root.iterdir()):
        cause = (
            "The workspace has no .git directory. actions/checkout downloads an archive instead "
            "of cloning if git is missing or too old."
        )
        return GateError("checkout-not-a-repository", cause, f"{remedy} Give the step no `path`.")
    return GateError(
        "checkout-mismatch",
        f"The checkout is at {actual[:12] or 'no commit'}; expected {expected[:12]}.",
        "Run actions/checkout first, with no `ref`.",
    )


def _restore_revision(clone: git.Clone, revision: str) -> None:
    with suppress(GateError):  # a command's modifications may block the checkout
        clone.check_out(revision)


def _fetch_base(clone: git.Clone, event: Event) -> str:
    """Fetch and return the commit that the change is based on; empty if there is none."""
    if event.is_pull_request:
        # The event's `base.sha` can be older than the merge's first parent. For a stacked pull
        # request, that parent is the test merge of the layer below.
        clone.fetch_commits([event.tested_commit], depth=2)
        parents = clone.get_parents(event.tested_commit)
        if parents[1:] != [event.head]:
            raise GateError(
                "checkout-mismatch",
                f"{event.tested_commit[:12]} is not the merge of this pull request's head, "
                f"{event.head[:12]}, into its base.",
                "Push again, or close and reopen the pull request, to get a new merge commit.",
            )
        clone.fetch_commits(parents)
        return parents[0]
    if event.before:
        with suppress(GateError):  # a force push can make the commit unreachable
            clone.fetch_commits([event.before])
            return event.before
    return ""


class Checkout:
    """Three trees: `tested`, which is in the workspace; its `base`; and the `head` to commit on."""

    def __init__(self, clone: git.Clone, event: Event, options: Options, base_commit: str) -> None:
        self.root, self.options = clone.root, options
        self.clone, self._event = clone, event
        self._config_path = self._resolve_path(options.config_path)
        targets = load_targets(self.root, options)
        self.selected_targets = select_targets(targets, options)
        listing = clone.list_tree(event.tested_commit)
        self.tested = self._create_tree(event.tested_commit, listing, targets)
        for target in targets:
            self._require_safe_paths(target)
        self.base = self.load_tree(base_commit) if base_commit else None

    @cached_property
    def head(self) -> Tree:
        """The tree that receives the status and is the parent of the gate's commit."""
        head = self._event.head
        return self.tested if head == self.tested.commit else self.load_tree(head)

    def load_tree(self, commit: str) -> Tree:
        """Return the tree of another fetched `commit`; with no targets if its config is invalid."""
        listing = self.clone.list_tree(commit)
        config_id = listing.files.get(self._config_path)
        targets = list(self.tested.targets.values())
        if config_id != self.tested.get_object_id(self._config_path):
            try:
                targets = self._parse_config(self.clone.read_blob(config_id) if config_id else b"")
            except GateError:
                targets = []
        return self._create_tree(commit, listing, targets)

    def find_base_target(self, target: Target) -> Target | None:
        """Return `target` as the base defines it. A sole target is renamed when its CSV moves."""
        base_targets = self.base.targets if self.base else {}
        if target.name in base_targets or len(base_targets) != len(self.tested.targets):
            return base_targets.get(target.name)
        removed = base_targets.keys() - self.tested.targets.keys()
        return base_targets[removed.pop()] if len(removed) == 1 else None

    def require_unchanged(self, target: Target) -> None:
        """Raise if a source or candidate of `target` differs from the commit under test."""
        inputs = self.tested.find_sources(target) | self.tested.get_candidate_ids(target).keys()
        modified = sorted(inputs.intersection(self.clone.list_modified_files(self.tested.commit)))
        if modified:
            omitted_count = len(modified) - MAX_LISTED_FILES
            suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
            raise GateError(
                "tree-modified",
                f"`setup`, another command or an earlier step modified "
                f"{', '.join(modified[:MAX_LISTED_FILES])}{suffix}, so the measured code differs "
                "from the commit.",
                "Commit the result, or stop tracking it. If the kernel does not depend on it, "
                "exclude it from `sources`.",
            )

    def _resolve_path(self, path: str) -> str:
        real_path = Path(os.path.realpath(require_inside(self.root, path)))
        return real_path.relative_to(self.root.resolve()).as_posix()

    def _create_tree(self, commit: str, listing: git.TreeListing, targets: list[Target]) -> Tree:
        tree = Tree(self.clone, commit, listing, targets, self._config_path, self._try_resolve_path)
        tree.prefetch_published_files([PROVENANCE_NAME])
        return tree

    def _try_resolve_path(self, path: str) -> str:
        with suppress(GateError):  # an invalid path in an older commit must not fail this one
            return self._resolve_path(path)
        return path

    def _parse_config(self, data: bytes) -> list[Target]:
        """Return the targets in another commit's settings file `data`.

        A sole target takes the name in the `target` input, and must not then be mistaken for one
        of several targets of the tested commit.
        """
        targets, tested = parse_targets(data, self.options), list(self.tested.targets.values())
        has_tables = len(tested) > 1 or tested[0].settings.variant
        if has_tables and len(targets) == 1 and targets[0].name in self.options.targets:
            return parse_targets(data, replace(self.options, targets=()))
        return targets

    def _require_safe_paths(self, target: Target) -> None:
        settings, artifacts = target.settings, self.tested.get_artifacts(target)
        for path in (
            settings.report_dir,
            target.report_dir,
            *map(artifacts.get_path, PUBLISHED_NAMES),
        ):
            if self._resolve_path(path) != path:
                raise GateError(
                    "unsafe-path",
                    f"{path} is absolute or contains a symlink.",
                    "Set `output-dir` and `report-dir` to paths relative to the repository root.",
                )
        directory = settings.published_directory
        if any(f"{directory}/".startswith(f"{path}/") for path in self.tested.listing.submodules):
            raise GateError(
                "unsafe-path",
                f"{directory} is in a submodule, where the gate cannot commit.",
                "Set `output-dir` to a directory of this repository.",
            )
        # Evidence committed in the pull request must never be accepted as a measurement.
        if self.tested.get_object_id(target.report_dir):
            raise GateError(
                "report-directory-committed",
                f"The report directory {target.report_dir} is committed.",
                "Remove it from the repository.",
            )
        candidates = self._resolve_path(settings.candidates)
        is_committed = candidates == "." or self.tested.get_object_id(candidates)
        if (self.root / candidates).exists() and not is_committed:
            raise GateError(
                "candidates-not-committed", f"{settings.candidates} is not committed.", "Commit it."
            )

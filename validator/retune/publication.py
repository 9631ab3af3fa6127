"""Keep retune's pull request current. Nothing here runs the project's code."""

import posixpath
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from validator.errors import GateError
from validator.github.checkout import Checkout
from validator.github.client import DEFAULT_TOKEN_LOGIN
from validator.github.comparison import CONTEXT_SUFFIX
from validator.github.dispatch import DISPATCH_INPUT, accepts_pull_request_dispatch
from validator.github.pull_requests import Branch, PullRequestClient
from validator.model.evidence import Files
from validator.model.names import BEST_NAMES, RETUNE_NAME
from validator.retune.branch import (
    TREE_TRAILER,
    BranchContent,
    Proposal,
    get_branch_name,
    read_branch_content,
)
from validator.retune.record import RetuneRecord, encode_document
from validator.retune.result import ResultDirectory, RetuneResult, owns_results_csv
from validator.retune.summary import format_title, render_description

WORKFLOW_DIRECTORY = ".github/workflows"


@dataclass(frozen=True)
class Publication:
    """The state of the pull request after publishing."""

    number: int = 0  # 0 if none is open
    commit: str = ""  # the new tip, if retune replaced it
    warning: str = ""


@dataclass(frozen=True)
class RetunePublisher:
    """Maintains the branch and the pull request for `checkout`, a commit of `base_branch`."""

    client: PullRequestClient
    checkout: Checkout
    base_branch: str
    run_url: str

    def fetch_content(self) -> BranchContent:
        """Return the current content of the branch."""
        checkout = self.checkout
        name = get_branch_name(self.base_branch, checkout.options.config)
        return read_branch_content(self.client.fetch_branch(name), checkout.clone, checkout.tested)

    def publish_results(self, results: Sequence[RetuneResult]) -> Publication:
        """Merge `results` into the branch, and have the gate validate the pull request."""
        content = self.fetch_content()
        branch, pull = content.branch, content.branch.pull_request
        open_pull = pull if pull and pull.is_open else None
        number = open_pull.number if open_pull else 0
        if content.pause_reason:
            return Publication(number, warning=content.pause_reason)
        statuses = self.client.fetch_commit_statuses(branch.tip) if content.proposals else []
        states = {row.context: row.state for row in statuses if row.context.startswith("acf-gate")}
        proposals = self._merge_proposals(content, results, states)
        records = {name: proposal.record for name, proposal in sorted(proposals.items())}
        title, body = format_title(records), render_description(records, self.run_url)

        commit = ""
        has_conflicts = open_pull and open_pull.has_conflicts
        if proposals != content.proposals or content.is_stale or has_conflicts:
            commit = self._create_commit(proposals, title) if proposals else ""
            if not self.client.replace_branch(branch, commit):
                warning = f"{branch.name} moved during the run, so retune left it unchanged."
                return Publication(number, warning=warning)
        if not proposals:
            return Publication()  # deleting the branch closes its pull request
        if not open_pull:
            if not commit and pull and pull.head == branch.tip:
                return Publication()  # a person closed it, and there is nothing new
            number = self._open_pull_request(branch, title, body)
        elif commit:
            self.client.edit_pull_request(open_pull, title, body)
        has_verdict = not commit and states and set(states.values()) <= {"success", "failure"}
        if branch.login == DEFAULT_TOKEN_LOGIN and not has_verdict:
            self._dispatch_gate(branch, number)
        return Publication(number, commit)

    def _merge_proposals(
        self, content: BranchContent, results: Sequence[RetuneResult], states: Mapping[str, str]
    ) -> dict[str, Proposal]:
        """`states` has the gate's commit statuses on the tip, by context."""
        records = {name: proposal.record for name, proposal in content.proposals.items()}
        for context, state in states.items():
            name = context.partition(": ")[2].removesuffix(CONTEXT_SUFFIX)
            if state == "failure" and name in records and records[name].outcome == "gain":
                records[name] = replace(records[name], outcome="rejected", gain=None)
        for result in results:
            record, key = records.get(result.target), result.key
            if result.record:
                records[result.target] = result.record
            elif result.state == "current" or (
                record and key and key.code_digest != record.key.code_digest
            ):
                records.pop(result.target, None)
        old = content.proposals
        return {
            name: old[name]
            if name in old and old[name].record == record
            else self._create_proposal(name, record)
            for name, record in records.items()
        }

    def _create_proposal(self, name: str, record: RetuneRecord) -> Proposal:
        """Upload the files for `record`. Paths come from the settings, never from an artifact."""
        tree = self.checkout.tested
        target = tree.targets[name]
        directory = ResultDirectory(self.checkout.root, target)
        get_path = tree.get_artifacts(target).get_path
        files: Files = dict.fromkeys(map(get_path, BEST_NAMES) if record.removed_acf else ())
        files[get_path(RETUNE_NAME)] = encode_document(record)
        if record.outcome == "gain" and owns_results_csv(target, tree.targets.values()):
            files[tree.resolve_candidates_path(target)] = directory.read_csv()
        elif record.outcome == "gain":  # the gate measures them as an edit of the published files
            files |= {get_path(key): data for key, data in directory.read_winner_files().items()}
        blob_ids = {
            path: None if data is None else self.client.upload_blob(data)
            for path, data in files.items()
            if data is not None or tree.get_object_id(path)
        }
        return Proposal(record, blob_ids)

    def _create_commit(self, proposals: Mapping[str, Proposal], title: str) -> str:
        base_commit = self.checkout.tested.commit
        blob_ids = ChainMap(*(proposal.blob_ids for proposal in proposals.values()))
        tree_id = self.client.create_tree(base_commit, blob_ids)
        message = f"{title}\n\n{self.run_url}\n\n{TREE_TRAILER}: {tree_id}"
        return self.client.create_commit(tree_id, base_commit, message)

    def _open_pull_request(self, branch: Branch, title: str, body: str) -> int:
        try:
            return self.client.open_pull_request(branch, self.base_branch, title, body)
        except GateError as error:
            if "not permitted to create" not in str(error):
                raise
            raise GateError(
                "pull-request-forbidden",
                f"The results are on {branch.name}, but this token may not open pull requests.",
                "Enable Settings > Actions > Allow GitHub Actions to create and approve pull "
                "requests, or give `github-token` an App's token.",
            ) from None

    def _dispatch_gate(self, branch: Branch, number: int) -> None:
        tree = self.checkout.tested
        names = [
            posixpath.basename(path)
            for path in tree.listing.files
            if posixpath.dirname(path) == WORKFLOW_DIRECTORY
            and path.endswith((".yml", ".yaml"))
            and accepts_pull_request_dispatch(tree.read_file(path) or b"")
        ]
        if not names:
            raise GateError(
                "gate-workflow-missing",
                f"No workflow has the `workflow_dispatch` input `{DISPATCH_INPUT}`, so the gate "
                f"does not validate pull request {number}.",
                "Add the trigger that `acf-gate init` writes, or use an App's token.",
            )
        for name in names:
            self.client.dispatch_workflow(name, branch.name, {DISPATCH_INPUT: str(number)})

"""The API requests that maintain one branch and its pull request."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from validator.github.client import Client, get_commit_ids, get_nodes
from validator.github.retry import ApiError
from validator.github.snapshot import Status

ABSENT_COMMIT = "0" * 40  # in `updateRefs`, a branch that does not exist
PULL_REQUEST_FIELDS = """
fragment Fields on PullRequest {
  id number state mergeable isCrossRepository headRefName headRefOid
  potentialMergeCommit { oid parents(first: 2) { nodes { oid } } }
}"""
PULL_REQUEST = """
query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) { ...Fields } }
}"""
BRANCH = """
query($owner: String!, $name: String!, $branch: String!, $ref: String!) {
  viewer { login }
  repository(owner: $owner, name: $name) {
    id
    ref(qualifiedName: $ref) { target { ... on Commit { history(first: 50) { nodes {
      oid message tree { oid } committer { email } parents(first: 2) { nodes { oid } }
    } } } } }
    pullRequests(headRefName: $branch, last: 20) { nodes { ...Fields } }
  }
}"""


@dataclass(frozen=True)
class PullRequest:
    """A pull request, with its test merge if GitHub has computed one."""

    id: str
    number: int
    state: str  # OPEN, CLOSED or MERGED
    branch: str
    head: str
    is_from_fork: bool
    has_conflicts: bool
    merge_commit: str
    merged_head: str  # the second parent of `merge_commit`

    @property
    def is_open(self) -> bool:
        """Whether it is neither closed nor merged."""
        return self.state == "OPEN"


@dataclass(frozen=True)
class Commit:
    """The metadata of one commit."""

    id: str
    tree: str
    parents: list[str]
    message: str
    committer_email: str


@dataclass(frozen=True)
class Branch:
    """A branch as read in one request."""

    name: str
    commits: dict[str, Commit]  # the latest ones by id, newest first; empty if it does not exist
    pull_request: PullRequest | None  # the open one, or else the newest
    login: str  # the token's owner
    repository_id: str

    @property
    def tip(self) -> str:
        """The newest commit; empty if the branch does not exist."""
        return next(iter(self.commits), "")


class PullRequestClient(Client):
    """Each method raises `ApiError` if its request fails."""

    def fetch_pull_request(self, number: int) -> PullRequest:
        """Return the pull request `number`."""
        query = PULL_REQUEST + PULL_REQUEST_FIELDS
        data = self._run_query("read the pull request", query, number=number)
        return _parse_pull_request(data["repository"]["pullRequest"])

    def fetch_branch(self, name: str) -> Branch:
        """Return the branch `name`, which need not exist."""
        query, ref = BRANCH + PULL_REQUEST_FIELDS, f"refs/heads/{name}"
        data = self._run_query("read the branch", query, branch=name, ref=ref)
        repository = data["repository"]
        nodes = get_nodes(repository["ref"] and repository["ref"]["target"], "history")
        pulls = map(_parse_pull_request, get_nodes(repository, "pullRequests"))
        newest = max(
            (pull for pull in pulls if not pull.is_from_fork),
            key=lambda pull: (pull.is_open, pull.number),
            default=None,
        )
        commits = {node["oid"]: _parse_commit(node) for node in nodes}
        return Branch(name, commits, newest, data["viewer"]["login"], repository["id"])

    def fetch_commit_statuses(self, commit: str) -> list[Status]:
        """Return the statuses of `commit`, whoever posted them."""
        statuses = self.fetch_snapshot(head=commit).statuses
        return [status for status in statuses if status.commit == commit]

    def upload_blob(self, data: bytes) -> str:
        """Store `data` as a git blob, and return its object id."""
        content = base64.b64encode(data).decode()
        return self._create_object("blob", content=content, encoding="base64")

    def create_tree(self, base_commit: str, blob_ids: Mapping[str, str | None]) -> str:
        """Return the tree of `base_commit` with `blob_ids`, by path. None deletes a file."""
        (base_tree,) = self._fetch_fields([f"{base_commit}:"], "oid")
        entries = [
            {"path": path, "mode": "100644", "type": "blob", "sha": blob_id}
            for path, blob_id in blob_ids.items()
        ]
        return self._create_object("tree", base_tree=base_tree, tree=entries)

    def create_commit(self, tree: str, parent: str, message: str) -> str:
        """Return a new commit that is on no branch."""
        return self._create_object("commit", message=message, tree=tree, parents=[parent])

    def replace_branch(self, branch: Branch, commit: str) -> bool:
        """Point `branch` at `commit`, or delete it if that is empty, unless its tip has moved.

        Return whether it was replaced. GitHub compares and replaces the tip atomically.
        """
        update = {
            "name": f"refs/heads/{branch.name}",
            "beforeOid": branch.tip or ABSENT_COMMIT,
            "afterOid": commit or ABSENT_COMMIT,
            "force": True,
        }
        fields = {"repositoryId": branch.repository_id, "refUpdates": [update]}
        request = partial(self._run_mutation, "updateRefs", fields, "__typename")
        try:
            self._write("update the branch", request)
        except ApiError:
            # The tip distinguishes a lost response, a concurrent push and a refusal.
            if (tip := self.fetch_branch(branch.name).tip) == branch.tip:
                raise
            return tip == commit
        return True

    def open_pull_request(self, branch: Branch, base: str, title: str, body: str) -> int:
        """Open a pull request from `branch` into `base`, and return its number."""

        def find_number() -> int | None:
            pull = self.fetch_branch(branch.name).pull_request
            return pull.number if pull and pull.is_open else None

        fields = {"repositoryId": branch.repository_id, "headRefName": branch.name}
        fields |= {"baseRefName": base, "title": title, "body": body}
        request = partial(self._run_mutation, "createPullRequest", fields, "pullRequest { number }")
        return self._write(
            "open the pull request", lambda: request()["pullRequest"]["number"], find_number
        )

    def edit_pull_request(self, pull: PullRequest, title: str, body: str) -> None:
        """Replace the title and the description of `pull`."""
        fields = {"pullRequestId": pull.id, "title": title, "body": body}
        request = partial(self._run_mutation, "updatePullRequest", fields, "__typename")
        self._write("update the pull request", request)

    def dispatch_workflow(self, file_name: str, branch: str, inputs: dict[str, str]) -> None:
        """Start the workflow `file_name` on `branch`."""
        path = f"actions/workflows/{file_name}/dispatches"
        self._post_request("dispatch the gate's workflow", path, ref=branch, inputs=inputs)


def _parse_commit(node: Any) -> Commit:
    email = (node["committer"] or {}).get("email") or ""
    parents = get_commit_ids(node, "parents")
    return Commit(node["oid"], node["tree"]["oid"], parents, node["message"], email)


def _parse_pull_request(node: Any) -> PullRequest:
    merge = node["potentialMergeCommit"]
    return PullRequest(
        id=node["id"],
        number=node["number"],
        state=node["state"],
        branch=node["headRefName"],
        head=node["headRefOid"],
        is_from_fork=node["isCrossRepository"],
        has_conflicts=node["mergeable"] == "CONFLICTING",
        merge_commit=merge["oid"] if merge else "",
        merged_head=get_commit_ids(merge, "parents")[-1] if merge else "",
    )

"""The GitHub API client."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any

from github import Auth, Github
from github.IssueComment import IssueComment

from validator.errors import GateError
from validator.github import queries
from validator.github.event import Event
from validator.github.retry import ApiError, WriteThrottle, call_with_retries
from validator.github.snapshot import Snapshot, Status, expand_batches, parse_statuses
from validator.model.evidence import Files
from validator.system import git

BASE_HISTORY_DEPTH = 20  # commits of the base searched for a pass; an older pass is remeasured
FILE_HISTORY_DEPTH = 100  # versions of a file searched for a rollback; one GraphQL page
BLOBS_PER_QUERY = 25
MAX_HEADLINE_LENGTH = 200
DEFAULT_TOKEN_LOGIN = "github-actions[bot]"


@dataclass(frozen=True)
class Branches:
    """The tip of one branch, and the latest commits of the default branch."""

    tip: str  # empty if the branch does not exist
    tip_parents: list[str]
    default_history: list[str]


class Client:
    """The API of one event's repository. Each method raises `ApiError` if its request fails."""

    def __init__(self, event: Event, token: str) -> None:
        if not token:
            raise GateError(
                "missing-token", "No GitHub token was given.", "Set `github-token` or GITHUB_TOKEN."
            )
        self._event = event
        # PyGithub's retries would repeat a POST that has already taken effect.
        self._github = Github(
            auth=Auth.Token(token),
            base_url=event.api_url,
            retry=None,
            per_page=100,
            lazy=True,
            timeout=30,
            seconds_between_requests=None,
            seconds_between_writes=None,
        )
        self._issue = self._github.get_repo(event.repository).get_issue(event.number)
        self._throttle = WriteThrottle()
        self._blob_texts: dict[str, str | None] = {}

    def fetch_snapshot(self, base_commit: str = "", head: str = "") -> Snapshot:
        """Return the statuses of `head`, its pull request and the history of `base_commit`."""
        head = head or self._event.head
        data = self._run_query(
            "read earlier statuses",
            queries.SNAPSHOT,
            head=head,
            number=self._event.number,
            isPullRequest=bool(self._event.number),
            base=base_commit or head,
            withHistory=bool(base_commit),
            historyDepth=BASE_HISTORY_DEPTH,
        )
        repository, login = data["repository"], data["viewer"]["login"]
        statuses = list(dict.fromkeys(parse_statuses(repository)))
        blob_ids = {status.blob_id for status in statuses if status.creator == login} - {""}
        for chunk in batched(blob_ids - self._blob_texts.keys(), BLOBS_PER_QUERY, strict=False):
            self._blob_texts.update(zip(chunk, self._fetch_fields(chunk, "text"), strict=True))
        return Snapshot(
            login=login,
            latest_head=(repository.get("pullRequest") or {}).get("headRefOid", head),
            is_pull_request_head=any(
                pull["state"] == "OPEN" and pull["headRefOid"] == head
                for pull in get_nodes(repository["head"], "associatedPullRequests")
            ),
            statuses=expand_batches(statuses, self._blob_texts),
            base_history=get_commit_ids(repository.get("base"), "history"),
        )

    def fetch_past_object_ids(self, commit: str, path: str) -> list[str | None]:
        """Return the object ids that `path` has had in the history of `commit`."""
        variables = {"commit": commit, "path": path, "count": FILE_HISTORY_DEPTH}
        data = self._run_query("read a file's history", queries.FILE_HISTORY, **variables)
        commits = get_commit_ids(data["repository"]["object"], "history")
        return self._fetch_fields([f"{commit}:{path}" for commit in commits], "oid")

    def fetch_branches(self, branch: str) -> Branches:
        """Return the tip of `branch` and the default branch's latest commits."""
        data = self._run_query("read the branch", queries.BRANCHES, branch=f"refs/heads/{branch}")
        tip, default_tip = (
            (data["repository"][key] or {}).get("target", {}) for key in ("ref", "defaultBranchRef")
        )
        return Branches(
            tip.get("oid", ""),
            get_commit_ids(tip, "parents"),
            get_commit_ids(default_tip, "history"),
        )

    def post_status(self, commit: str, status: Status) -> None:
        """Set `status` on `commit`, replacing any status with the same context."""
        self._post_request(
            "post the status",
            f"statuses/{commit}",
            context=status.context,
            state=status.state,
            description=status.description,
            target_url=self._event.run_url,
        )

    def create_blob(self, text: str) -> str:
        """Store `text` as a git blob and return its object id."""
        blob_id = self._create_object("blob", content=text, encoding="utf-8")
        self._blob_texts[blob_id] = text
        return blob_id

    def commit_files(self, branch: str, tip: str, files: Files, headline: str, body: str) -> str:
        """Commit `files` on `tip`, and return the commit. Fail if `branch` has moved from `tip`."""

        def find_commit() -> str | None:
            current = self.fetch_branches(branch)
            if current.tip_parents != [tip]:
                return None
            object_ids = self._fetch_fields([f"{current.tip}:{path}" for path in files], "oid")
            has_files = object_ids == list(map(git.compute_blob_id, files.values()))
            return current.tip if has_files else None

        changes = {
            "additions": [
                {"path": path, "contents": base64.b64encode(data).decode()}
                for path, data in files.items()
                if data is not None
            ],
            "deletions": [{"path": path} for path, data in files.items() if data is None],
        }
        fields = {
            "branch": {"repositoryNameWithOwner": self._event.repository, "branchName": branch},
            "expectedHeadOid": tip,
            "message": {"headline": headline[:MAX_HEADLINE_LENGTH], "body": body},
            "fileChanges": changes,
        }
        request = partial(self._run_mutation, "createCommitOnBranch", fields, "commit { oid }")
        return self._write("commit", lambda: request()["commit"]["oid"], find_commit)

    def create_orphan_branch(self, branch: str, path: str, text: str, message: str) -> str:
        """Create `branch` with one file. Return its tip, even if another job created it first."""
        entry = {"path": path, "mode": "100644", "type": "blob", "content": text}
        tree = self._create_object("tree", tree=[entry])
        commit = self._create_object("commit", message=message, tree=tree, parents=[])
        try:
            self._post_request(
                "create the branch", "git/refs", ref=f"refs/heads/{branch}", sha=commit
            )
        except ApiError:
            if tip := self.fetch_branches(branch).tip:
                return tip
            raise
        return commit

    def find_comment(self, predicate: Callable[[IssueComment], bool]) -> IssueComment | None:
        """Return the pull request's first comment that satisfies `predicate`."""
        return call_with_retries(
            "read the comments", lambda: next(filter(predicate, self._issue.get_comments()), None)
        )

    def add_comment(self, body: str, find_existing: Callable[[], IssueComment | None]) -> None:
        """Post a comment. `find_existing` prevents a duplicate after a lost response."""
        self._write("post the comment", lambda: self._issue.create_comment(body), find_existing)

    def edit_comment(self, comment: IssueComment, body: str) -> None:
        """Replace the text of `comment` with `body`."""
        self._write("update the comment", lambda: comment.edit(body))

    def _write[T](
        self,
        operation: str,
        request: Callable[[], T],
        find_existing: Callable[[], T | None] | None = None,
    ) -> T:
        self._throttle.wait_for_slot()
        return call_with_retries(operation, request, find_existing)

    def _post_request(self, operation: str, path: str, **fields: Any) -> Any:
        url = f"/repos/{self._event.repository}/{path}"
        request = partial(self._github.requester.requestJsonAndCheck, "POST", url, input=fields)
        return self._write(operation, request)[1]

    def _create_object(self, object_type: str, **fields: Any) -> str:
        operation = f"create a git {object_type}"
        return str(self._post_request(operation, f"git/{object_type}s", **fields)["sha"])

    def _run_mutation(self, name: str, fields: dict[str, Any], selection: str) -> Any:
        return self._github.requester.graphql_named_mutation(name, fields, selection)[1]

    def _run_query(self, operation: str, query: str, **variables: Any) -> Any:
        owner, name = self._event.repository.split("/")
        variables |= {"owner": owner, "name": name}
        request = partial(self._github.requester.graphql_query, query, variables)
        return call_with_retries(operation, request)[1]["data"]

    def _fetch_fields(self, expressions: Sequence[str], field: str) -> list[str | None]:
        """Return `field` of the git object that each expression names; None if it is missing."""
        if not expressions:
            return []
        variables = {f"p{index}": expression for index, expression in enumerate(expressions)}
        query = queries.build_object_query(variables, f"oid ... on Blob {{ {field} }}")
        objects = self._run_query("read git objects", query, **variables)["repository"]
        return [(objects[name] or {}).get(field) for name in variables]


def get_nodes(parent: Any, connection: str) -> list[Any]:
    """Return the nodes of the GraphQL `connection` of `parent`. Either may be missing."""
    return [node for node in (parent or {}).get(connection, {}).get("nodes", ()) if node]


def get_commit_ids(parent: Any, connection: str) -> list[str]:
    """Return the ids of the commits in the GraphQL `connection` of `parent`."""
    return [node["oid"] for node in get_nodes(parent, connection)]

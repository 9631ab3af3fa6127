"""Commit statuses as read from GitHub, and the batch format that stores many in one git blob.

GitHub allows 80 content-creating requests a minute and 500 an hour, so a job cannot post one
status per target for a large repository. It writes the statuses to a blob instead, and posts one
batch status tagged `[JOB batch BLOB_ID]`. The blob id is a content hash, so the blob is as
trustworthy as the status.
"""

import base64
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

BATCH_TAG = re.compile(r"\[(?P<job_id>\w+) batch (?P<blob_id>[0-9a-f]{40})]$")
STATES = ("success", "pending", "failure", "error")  # in ascending severity


@dataclass(frozen=True)
class Status:
    """A commit status. The fields after `description` are set only when it is read back."""

    context: str
    state: str
    description: str
    commit: str = ""
    creator: str = ""
    created_at: str = ""  # ISO 8601 in UTC, so it sorts lexically
    batch_context: str = ""  # of the batch status that contains it, if any

    @property
    def blob_id(self) -> str:
        """The blob that this batch status references; empty for any other status."""
        match = BATCH_TAG.search(self.description)
        return match["blob_id"] if match else ""


@dataclass(frozen=True)
class Snapshot:
    """The statuses and commits related to one workflow run."""

    login: str  # the token's owner
    latest_head: str
    is_pull_request_head: bool  # the event's head is also the head of an open pull request
    statuses: list[Status]  # on the head, `base_history`, and the pull requests of both
    base_history: list[str]  # the base commit and its ancestors, newest first


def parse_statuses(node: Any) -> Iterator[Status]:
    """Yield every status at any depth of the GraphQL response `node`."""
    if isinstance(node, dict):
        for fields in (node.get("status") or {}).get("contexts", ()):
            creator = fields["creator"] or {"login": "", "__typename": ""}
            login = creator["login"]
            if creator["__typename"] == "Bot":  # only this field omits an app's suffix
                login = login.removesuffix("[bot]") + "[bot]"
            state, description = fields["state"].lower(), fields["description"] or ""
            yield Status(
                fields["context"], state, description, node["oid"], login, fields["createdAt"]
            )
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from parse_statuses(child)


def encode_batch(statuses: Iterable[Status]) -> str:
    """Return the blob text for `statuses`, compressed because GraphQL truncates large blobs."""
    rows = [[row.context, row.state, row.description, row.created_at] for row in statuses]
    return base64.b64encode(zlib.compress(json.dumps(rows).encode())).decode()


def expand_batches(
    statuses: Sequence[Status], blob_texts: Mapping[str, str | None]
) -> list[Status]:
    """Replace each batch status by its contents, and keep the newest per commit and context.

    A batch status whose blob is missing from `blob_texts`, or is corrupt, is kept as it is.
    """
    expanded = [
        row for status in statuses for row in _decode_batch(status, blob_texts.get(status.blob_id))
    ]
    expanded.sort(key=lambda status: status.created_at)
    return list({(status.commit, status.context): status for status in expanded}.values())


def _decode_batch(batch: Status, text: str | None) -> list[Status]:
    if not text:
        return [batch]
    try:
        rows = json.loads(zlib.decompress(base64.b64decode(text)))
        return [
            Status(
                context,
                state,
                description,
                batch.commit,
                batch.creator,
                created_at or batch.created_at,
                batch.context,
            )
            for context, state, description, created_at in rows
        ]
    except ValueError, TypeError, zlib.error:
        return [batch]

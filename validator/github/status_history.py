"""Earlier verdicts, recorded as a tag at the end of each commit status description.

A target's tag is `[JOB try 2 KEY passed DIGEST]`: the job id, the attempt number, the attempt key
and, optionally, the verdict on a validation digest. A job's successful status has `[tree DIGEST]`,
which covers all of its targets. Only statuses posted by the token's owner are trusted.

For a bound ACF, a `FilesVerdict` and the digest of the files follow, as in `passed DIGEST +FILES`.
That verdict outlives the validation digest, which any edit changes. The last field, `@CODE`, is the
digest of the observed code. `outdated` is a pass in which production omits all or part of the ACF.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from validator.github.digests import compute_digest
from validator.github.snapshot import Snapshot, Status

MAX_DESCRIPTION_LENGTH = 140  # GitHub's limit
_TARGET_TAG = re.compile(
    r"\[(\w+) try (\d+) (\w+)(?: (passed|outdated|failed) (\w+))?(?: ([-+=])(\w+))?(?: @(\w+))?]$"
)


class FilesVerdict(StrEnum):
    """What is known about a bound target's `best.*` files, whatever the sources are."""

    UNKNOWN = ""
    MEASURED = "+"  # they passed in full
    INHERITED = "="  # an earlier pass is repeated, which does not cancel a failure
    FAILED = "-"


@dataclass
class Tag:
    """The record in one target's status. `state` and `commit` are set when it is read back."""

    job_id: str
    attempt: int
    attempt_key: str
    validation_digest: str = ""  # empty if there is no verdict
    passed: bool = False
    is_outdated: bool = False
    files_verdict: FilesVerdict = FilesVerdict.UNKNOWN
    files_digest: str = ""
    observation_digest: str = ""
    state: str = ""
    commit: str = ""

    def __str__(self) -> str:
        verdict = "failed" if not self.passed else "outdated" if self.is_outdated else "passed"
        fields = [
            f"{self.job_id} try {self.attempt} {self.attempt_key}",
            self.validation_digest and f"{verdict} {self.validation_digest}",
            self.files_verdict and self.files_digest and self.files_verdict + self.files_digest,
            self.observation_digest and f"@{self.observation_digest}",
        ]
        return f"[{' '.join(filter(None, fields))}]"


def parse_tag(status: Status) -> Tag | None:
    """Return the target tag of `status`, regardless of its creator."""
    if not (match := _TARGET_TAG.search(status.description)):
        return None
    job_id, attempt, key, verdict, digest, files_verdict, files, code = match.groups("")
    flags = verdict in ("passed", "outdated"), verdict == "outdated", FilesVerdict(files_verdict)
    return Tag(job_id, int(attempt), key, digest, *flags, files, code, status.state, status.commit)


def format_tree_tag(validation_digests: Iterable[str]) -> str:
    """Return the tag that records a pass for exactly `validation_digests`."""
    return f"[tree {compute_digest(sorted(validation_digests))}]"


def format_description(text: str, tag: str = "") -> str:
    """Return a status description. It ends in `]` only with a `tag`, so `text` cannot forge one."""
    # GitHub rejects four-byte characters in a description.
    text = " ".join(re.sub(r"[^\x20-\ud7ff]", " ", text).split())
    text = text[: MAX_DESCRIPTION_LENGTH - len(tag) - 1].rstrip()
    return f"{text} {tag}" if tag else text.rstrip("] ")


class StatusHistory:
    """An index of the trusted statuses in a snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        trusted = [status for status in snapshot.statuses if status.creator == snapshot.login]
        # An unreadable batch may contain failures, so it invalidates all earlier passes.
        unreadable = (status for status in trusted if status.blob_id and status.state != "success")
        cutoff = max((status.created_at for status in unreadable), default="")
        self.tree_tags = {
            status.description[status.description.rfind("[") :]
            for status in trusted
            if status.state == "success" and status.created_at > cutoff
            if "[tree " in status.description
        }
        self._by_key = defaultdict[str, list[Tag]](list)
        self._by_digest = defaultdict[str, list[Tag]](list)
        self._by_files = defaultdict[str, list[Tag]](list)
        self._states: dict[tuple[str, str, str], str] = {}
        records = ((status, tag) for status in trusted if (tag := parse_tag(status)))
        for status, tag in sorted(records, key=_get_sort_key):
            name, is_valid = status.context.partition(": ")[2], status.created_at > cutoff
            self._states[name, status.commit, tag.attempt_key] = status.state
            self._by_key[tag.attempt_key].append(tag)
            if is_valid or not tag.passed:
                self._by_digest[tag.validation_digest].append(tag)
            if tag.files_digest and (is_valid or tag.files_verdict is FilesVerdict.FAILED):
                self._by_files[tag.files_digest].append(tag)

    def has_failed(self, validation_digest: str) -> bool:
        """Return whether the newest verdict on `validation_digest` is a failure."""
        tags = self._by_digest[validation_digest]
        return bool(tags) and not tags[-1].passed

    def find_passing_tag(self, validation_digest: str) -> Tag | None:
        """Return the newest verdict on `validation_digest`, if it is a pass."""
        tags = self._by_digest[validation_digest]
        return tags[-1] if tags and tags[-1].passed else None

    def find_passing_commit(self, validation_digest: str, attempt_key: str = "") -> str:
        """Return a commit with a pass for `validation_digest`, and `attempt_key` if it is given."""
        if not self.has_failed(validation_digest):
            for tag in self._by_digest[validation_digest]:
                if tag.passed and attempt_key in ("", tag.attempt_key):
                    return tag.commit
        return ""

    def find_newest_tag(self, attempt_key: str) -> Tag | None:
        """Return the newest tag with `attempt_key`."""
        return next(reversed(self._by_key[attempt_key]), None)

    def get_files_verdict(self, files_digest: str, attempt_key: str = "") -> FilesVerdict:
        """Return FAILED, or INHERITED if the files have a pass, with `attempt_key` if given."""
        tags = self._by_files[files_digest]
        measured = [tag for tag in tags if tag.files_verdict is not FilesVerdict.INHERITED]
        if measured and measured[-1].files_verdict is FilesVerdict.FAILED:
            return FilesVerdict.FAILED
        if attempt_key:
            tags = [tag for tag in tags if tag.passed and tag.attempt_key == attempt_key]
        return FilesVerdict.INHERITED if tags else FilesVerdict.UNKNOWN

    def get_latest_state(self, target_name: str, commit: str, attempt_key: str) -> str:
        """Return the newest state of `target_name` on `commit` for `attempt_key`, from any job."""
        return self._states.get((target_name, commit, attempt_key), "")

    def get_next_attempt(self, attempt_key: str) -> int:
        """Return the next attempt number for `attempt_key`. Only a failure consumes an attempt."""
        tags = self._by_key[attempt_key]
        return max((tag.attempt + (tag.state == "failure") for tag in tags), default=1)


def _get_sort_key(record: tuple[Status, Tag]) -> tuple[str, bool, bool]:
    """Order by time. Within one second, a failure counts as newer than a pass."""
    status, tag = record
    return status.created_at, not tag.passed, tag.files_verdict is FilesVerdict.FAILED

"""One workflow job: its event, API client and status context."""

from contextlib import suppress
from dataclasses import dataclass

from validator.github.client import Client
from validator.github.digests import compute_digest
from validator.github.event import Event
from validator.github.retry import ApiError
from validator.github.snapshot import Snapshot
from validator.settings.load import Options, require_name, sanitize_name


@dataclass(frozen=True)
class WorkflowJob:
    """The job in which planning and publication run."""

    client: Client
    event: Event
    name: str  # empty if the job covers the whole repository
    identity: str  # distinguishes its comment and statuses from other jobs'
    gpu: str = ""  # set if jobs on other GPUs share its variants; each has its own comment

    @property
    def context(self) -> str:
        """The context of its commit status."""
        return f"acf-gate/{self.name}" if self.name else "acf-gate"

    @property
    def short_id(self) -> str:
        """The prefix of `identity` that status tags contain."""
        return self.identity[:4]

    def select_context(self, snapshot: Snapshot) -> str:
        """Return `context`, with the event's name if a pull request's run owns `context`.

        A pull request's status describes its merge. A run on the head alone must not replace it.
        """
        is_taken = snapshot.is_pull_request_head and not self.event.number
        return f"{self.context} ({self.event.name})" if is_taken else self.context

    def fetch_context(self) -> str:
        """Return `select_context` for the pull requests that are open now."""
        if not self.event.number:
            with suppress(ApiError):  # the write that follows reports it
                return self.select_context(self.client.fetch_snapshot())
        return self.context


def create_job(event: Event, token: str, options: Options, name: str) -> WorkflowJob:
    """Return the job for these inputs. One that selects targets always gets its own context."""
    if not name and options.targets:
        name = sanitize_name("-".join(options.targets))
    identity = name or options.overrides.get("candidates") or options.config_path
    name = name and require_name(name)
    return WorkflowJob(Client(event, token), event, name, compute_digest(identity, 12))

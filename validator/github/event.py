"""The event that triggered this workflow run."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from validator.errors import GateError


@dataclass(frozen=True)
class Event:
    """The fields of a workflow event that the gate uses."""

    name: str
    repository: str
    api_url: str
    server_url: str
    run_id: str
    workflow_file: str
    tested_commit: str  # for a pull request, its test merge
    head: str  # the commit that receives the status
    before: str = ""  # the base of a push or a merge queue entry
    number: int = 0  # of the pull request, in a merge queue too
    branch: str = ""
    is_from_fork: bool = False
    previous_head: str = ""  # of the pull request, if a push triggered the run
    pusher: str = ""  # the login that triggered it; empty if the run is a manual rerun
    inputs: Mapping[str, object] = field(default_factory=dict)  # of a `workflow_dispatch`

    @property
    def is_pull_request(self) -> bool:
        """Whether the gate may comment and commit."""
        return self.name == "pull_request"

    @property
    def is_change(self) -> bool:
        """Whether a change triggered the run. Scheduled and manual runs always remeasure."""
        return self.name in ("pull_request", "merge_group", "push")

    @property
    def run_url(self) -> str:
        """The URL of the run's page."""
        return f"{self.server_url}/{self.repository}/actions/runs/{self.run_id}"


def read_event(environment: Mapping[str, str]) -> Event:
    """Return the event that the runner's variables in `environment` describe."""
    try:
        return _parse_event(environment)
    except (KeyError, ValueError) as error:
        raise GateError(
            "invalid-event",
            f"The GitHub Actions event is missing or incomplete ({error!r}).",
            "Outside a workflow, use `acf-gate run`.",
        ) from None


def get_workflow_file(environment: Mapping[str, str]) -> str:
    """Return the running workflow's path in the repository; empty if `environment` has none."""
    match = re.search(r"\.github/workflows/[^@]+", environment.get("GITHUB_WORKFLOW_REF", ""))
    return match[0] if match else ""


def _parse_event(environment: Mapping[str, str]) -> Event:
    name = environment["GITHUB_EVENT_NAME"]
    if name == "pull_request_target":
        raise GateError(
            "unsupported-event",
            "`pull_request_target` is not supported: it runs a pull request's code with secrets.",
            "Use `pull_request`.",
        )
    payload = json.loads(Path(environment["GITHUB_EVENT_PATH"]).read_bytes())
    event = Event(
        name=name,
        repository=environment["GITHUB_REPOSITORY"],
        api_url=environment.get("GITHUB_API_URL", "https://api.github.com"),
        server_url=environment.get("GITHUB_SERVER_URL", "https://github.com"),
        run_id=environment.get("GITHUB_RUN_ID", ""),
        workflow_file=get_workflow_file(environment),
        tested_commit=environment["GITHUB_SHA"],
        head=environment["GITHUB_SHA"],
    )
    if name == "pull_request":
        pull = payload["pull_request"]
        head = pull["head"]
        is_rerun = environment.get("GITHUB_RUN_ATTEMPT", "1") != "1"
        is_fork = (head["repo"] or {}).get("full_name") != event.repository
        return replace(
            event,
            head=head["sha"],
            number=pull["number"],
            branch=head["ref"],
            is_from_fork=is_fork,
            previous_head=payload.get("before", ""),
            pusher="" if is_rerun else payload.get("sender", {}).get("login", ""),
        )
    if name == "merge_group":
        group = payload["merge_group"]
        match = re.search(r"/pr-(\d+)-\w+$", group["head_ref"])
        return replace(event, before=group["base_sha"], number=int(match[1]) if match else 0)
    if name == "workflow_dispatch":
        return replace(event, inputs=payload.get("inputs") or {})
    if name == "push" and payload.get("before", "").strip("0"):
        return replace(event, before=payload["before"])
    return event

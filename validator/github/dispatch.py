"""Validate a pull request in a `workflow_dispatch` run.

GitHub holds the `pull_request` runs that the default token causes for approval, and GitHub
Enterprise Server creates none. Both start a run that this token dispatches.
"""

import re
import time
from dataclasses import replace

from validator.errors import GateError
from validator.github.event import Event
from validator.github.pull_requests import PullRequestClient

DISPATCH_INPUT = "pull-request"
MERGE_POLL_SECONDS = (2, 4, 8, 16, 30, 0)  # GitHub computes a test merge in the background


def accepts_pull_request_dispatch(workflow: bytes) -> bool:
    """Return whether the YAML `workflow` runs the gate and declares `DISPATCH_INPUT`."""
    pattern = rf"(?ms)^\s*workflow_dispatch:.*^\s*{DISPATCH_INPUT}:".encode()
    return b"acf-gate" in workflow and bool(re.search(pattern, workflow))


def resolve_dispatch(event: Event, token: str) -> Event:
    """Return the `pull_request` event that `DISPATCH_INPUT` stands for, or else `event`."""
    if not (value := str(event.inputs.get(DISPATCH_INPUT) or "").strip()):
        return event
    if not re.fullmatch(r"[0-9]{1,9}", value):
        raise GateError(
            "invalid-argument", f"`{DISPATCH_INPUT}` is {value!r}.", "Give a pull request's number."
        )
    client = PullRequestClient(event, token)
    for delay in MERGE_POLL_SECONDS:
        pull = client.fetch_pull_request(int(value))
        if pull.is_from_fork or not pull.is_open or pull.has_conflicts:
            break
        if pull.head == pull.merged_head == event.head:
            return replace(
                event,
                name="pull_request",
                tested_commit=pull.merge_commit,
                number=pull.number,
                branch=pull.branch,
            )
        time.sleep(delay)
    raise GateError(
        "checkout-mismatch",
        f"Pull request {value} has no test merge of the dispatched commit {event.head[:12]}.",
        "Dispatch the workflow on the branch of an open pull request that has no conflicts.",
    )

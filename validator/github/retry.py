"""Bounded retries that never duplicate a write, and client-side rate limiting."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from github import GithubException
from requests import RequestException

from validator.errors import GateError
from validator.redact import redact_secrets

BACKOFF_SECONDS = (0.5, 2.0, 6.0, None)  # the delay after each failure; None ends the retries
MAX_RATE_LIMIT_DELAY = 120  # seconds; the runner occupies a GPU while it waits
DEFAULT_RATE_LIMIT_DELAY = 60  # seconds; GitHub's advice if the response gives no reset time
MAX_WRITES_PER_MINUTE = 60  # GitHub allows 80, shared with the token's other jobs


class ApiError(GateError):
    """GitHub rejected a request or was unreachable."""

    def __init__(self, operation: str, status: int, error_type: str, message: str) -> None:
        is_forbidden = status == 403 or "not accessible by" in message
        self.is_read_only = is_forbidden and "rate limit" not in message.lower()
        self.is_stale = error_type == "STALE_DATA"  # the branch is not at the expected commit
        remedy = "Grant the job write permission for `contents`, `pull-requests` and `statuses`."
        cause = redact_secrets(f"Could not {operation}: {message.rstrip('.'):.300}.")
        super().__init__("github-api-failed", cause, remedy if self.is_read_only else "")


class WriteThrottle:
    """A sliding-window limit on content-creating requests."""

    def __init__(self) -> None:
        self._timestamps: deque[float] = deque(maxlen=MAX_WRITES_PER_MINUTE)

    def wait_for_slot(self) -> None:
        """Block until another write would not exceed `MAX_WRITES_PER_MINUTE`."""
        if len(self._timestamps) == self._timestamps.maxlen:
            time.sleep(max(0, self._timestamps[0] + 60 - time.monotonic()))
        self._timestamps.append(time.monotonic())


def call_with_retries[T](
    operation: str, request: Callable[[], T], find_existing: Callable[[], T | None] | None = None
) -> T:
    """Return `request()`, retrying transient errors. Raise `ApiError` naming `operation`.

    After an error that may have followed a successful write, return the result of
    `find_existing` unless it is None.
    """
    may_have_applied = False
    for backoff in BACKOFF_SECONDS:
        try:
            return request()
        except GithubException as error:
            details = _get_error_details(error)
            message = str(details.get("message") or f"HTTP {error.status}")
            failure = ApiError(operation, error.status, details.get("type", ""), message)
            is_transient = error.status >= 500
            delay = backoff if is_transient else _get_rate_limit_delay(error, message)
        except RequestException as error:
            failure, delay, is_transient = ApiError(operation, 0, "", str(error)), backoff, True
        may_have_applied |= is_transient
        should_retry = backoff is not None and delay is not None and delay <= MAX_RATE_LIMIT_DELAY
        if should_retry and delay:
            time.sleep(delay)
        if may_have_applied and find_existing and (existing := find_existing()) is not None:
            return existing
        if not should_retry:
            break
    raise failure


def _get_error_details(error: GithubException) -> dict[str, Any]:
    data = error.data if isinstance(error.data, dict) else {}
    first_error = next(iter(data.get("errors") or ()), None)
    return data | first_error if isinstance(first_error, dict) else data


def _get_rate_limit_delay(error: GithubException, message: str) -> float | None:
    headers = {name.lower(): value for name, value in (error.headers or {}).items()}
    if "retry-after" in headers:
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0":
        return max(0, float(headers.get("x-ratelimit-reset", 0)) - time.time()) + 1
    is_limited = error.status == 429 or "rate limit" in message.lower()
    return DEFAULT_RATE_LIMIT_DELAY if is_limited else None

"""The elapsed time that all targets of one retune share, on any number of runners."""

import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

from validator.errors import GateError
from validator.settings.fields import parse_value
from validator.settings.load import Options

DEFAULT_BUDGET = "6h"
MAX_SEARCH_SHARE = 1 / 3  # of the budget for one search, which leaves time for its validation


@dataclass(frozen=True)
class Deadline:
    """The start and the end of a budget, in seconds since the epoch."""

    start: float
    end: float

    @classmethod
    def parse_interval(cls, text: str) -> Self:
        """Return the deadline that `format_interval` gave as `text`."""
        try:
            start, end = (datetime.fromisoformat(part).timestamp() for part in text.split("/"))
        except ValueError:
            raise GateError(
                "invalid-argument", f"`deadline` is {text!r}.", "Give it `matrix.deadline`."
            ) from None
        return cls(start, end)

    def format_interval(self) -> str:
        """Return it as an ISO 8601 interval."""
        times = (datetime.fromtimestamp(value, UTC) for value in (self.start, self.end))
        return "/".join(f"{value:%FT%TZ}" for value in times)

    @property
    def remaining_seconds(self) -> float:
        """The time until `end`; negative after it."""
        return self.end - time.time()

    def allocate_search(self, target_budget: float) -> float:
        """Return the seconds for a search, or 0 if it and its validation no longer fit.

        A search is never shortened to fit, because its record would prevent a full one.
        """
        seconds = min(target_budget, (self.end - self.start) * MAX_SEARCH_SHARE)
        return seconds if self.remaining_seconds >= 2 * seconds else 0


def extract_deadline(options: Options) -> tuple[Options, Deadline]:
    """Return `options` without `budget`, which limits the whole retune, and its deadline."""
    overrides = dict(options.overrides)
    seconds = parse_value("budget", overrides.pop("budget", DEFAULT_BUDGET), "as given")
    now = time.time()
    return replace(options, overrides=overrides, before_search=True), Deadline(now, now + seconds)

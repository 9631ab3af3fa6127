"""The result of building one arm."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from validator.model.reasons import Failure


@dataclass(frozen=True)
class Build:
    """One arm, ready to benchmark unless it has a `failure`."""

    arm: str
    benchmark: str
    directory: Path  # where its commands run
    environment: Mapping[str, str]
    failure: Failure | None = None
    seconds: float = 0.0

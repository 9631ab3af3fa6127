"""`retune.json`: the last search for a target, stored in its `output-dir`."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic import TypeAdapter

from validator.errors import GateError
from validator.schema.versions import select_version

VERSION = 1
Cause = Literal["outdated", "new-compiler", "faded", "untuned"]
# gain      a candidate passed on the machine that searched
# no-gain   none did
# rejected  one did, and then failed in the pull request
Outcome = Literal["gain", "no-gain", "rejected"]


@dataclass(frozen=True)
class SearchKey:
    """What a search's outcome depends on. Field names are stored keys."""

    code_digest: str  # of the machine code, or else of the sources; empty if both are unknown
    compilers: tuple[str, ...]  # those that production uses
    ptxas_release: str  # the one that gets the candidates


@dataclass(frozen=True, kw_only=True)
class RetuneRecord:
    """The content of `retune.json`. Field names are stored keys. A gain of 0.04 is 4% faster."""

    key: SearchKey
    cause: Cause
    outcome: Outcome
    lost_gain: float
    gain: float | None
    removed_acf: bool  # the published ACF no longer applied
    candidate_count: int
    gpu: str
    commit: str
    searched_at: str

    def covers_key(self, key: SearchKey) -> bool:
        """Return whether a search for `key` would repeat this one."""
        return bool(key.code_digest) and key == self.key


def encode_document(value: Any) -> bytes:
    """Return the dataclass `value` as versioned JSON."""
    return (json.dumps({"version": VERSION} | asdict(value), indent=2) + "\n").encode()


def decode_document[T](value_type: type[T], data: bytes, path: str) -> T:
    """Return the `value_type` in the JSON `data`. Raise, naming `path`, if it is invalid."""
    try:
        document = TypeAdapter(dict[str, Any]).validate_json(data)
        adapter = select_version({VERSION: TypeAdapter(value_type)}, document.get("version"), path)
        return adapter.validate_python(document)
    except ValueError:
        raise GateError(
            "invalid-retune-record",
            f"{path} is not as retune wrote it.",
            "Restore it from git, or delete it to search again.",
        ) from None

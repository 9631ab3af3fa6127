"""A search's `params`, as an objective receives them and a results CSV stores them."""

import json
from typing import Any

from validator.errors import GateError
from validator.model.arms import MAX_ACF_BYTES, Candidate, Knobs

FAILED_SCORE = "*"  # CompileIQ's invalid score


class UnusableParamsError(Exception):
    """`params` holds nothing that the gate can measure. The message gives the reason."""


def parse_params(value: Any) -> tuple[bytes | None, Knobs]:
    """Return the ACF and knobs in `value`: hex, a dict, or a list of those. Raise ValueError."""
    parts = value if isinstance(value, list | tuple) else [value]
    hex_strings = [part for part in parts if isinstance(part, str)]
    knob_dicts = [part for part in parts if isinstance(part, dict)]
    knobs = {key: knob for knob_dict in knob_dicts for key, knob in knob_dict.items()}
    if len(hex_strings) + len(knob_dicts) < len(parts):
        raise ValueError("it is not an ACF and knobs")
    json.dumps(knobs, allow_nan=False, ensure_ascii=False).encode()  # they must be storable
    acfs = [bytes.fromhex(text) for text in hex_strings]
    if len(acfs) > 1:
        raise UnusableParamsError(
            f"`params` holds {len(acfs)} ACFs, and the gate applies one; "
            "search one compiler stage at a time"
        )
    acf = acfs[0] if acfs else None
    if len(acf or b"") > MAX_ACF_BYTES:
        raise UnusableParamsError(
            f"`params` holds an ACF over the limit of {MAX_ACF_BYTES // 2**20} MiB"
        )
    if acf == b"" or (acf is None and not knobs):
        raise ValueError("it is empty")
    return acf, knobs


def parse_candidate(params: Any) -> Candidate:
    """Return the candidate for the `params` that a running search gave."""
    try:
        return Candidate.create(*parse_params(params), "")
    except (ValueError, TypeError, UnusableParamsError) as error:
        cause = f"The search gave {params!r:.80}: {error}."
        raise GateError("invalid-search-params", cause, "Check the search space.") from None


def format_params(candidate: Candidate) -> Any:
    """Return the `params` of `candidate`."""
    acf, knobs = candidate.acf, candidate.arm.knobs
    if acf is None:
        return knobs
    return [knobs, acf.hex()] if knobs else acf.hex()

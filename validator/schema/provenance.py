"""Convert between `Provenance` and the versions of `best.provenance.json`.

A job with nothing due reads these files, so this module must not import pydantic.
"""

import json
import math
from collections.abc import Callable
from typing import Any

from validator.errors import GateError
from validator.model.kernels import BoundKernel
from validator.model.provenance import Provenance
from validator.schema.versions import select_version

type Keys = dict[str, tuple[str, Callable[[Any], Any]]]

VERSION = 2
NOTICE = "© NVIDIA Corporation, 2026."


def _parse_text(value: Any) -> str:
    return str(value or "")


def _parse_texts(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value if isinstance(value, list) else filter(None, [value])))


def _parse_number(value: Any) -> float | None:
    try:
        return number if math.isfinite(number := float(value)) else None
    except TypeError, ValueError, OverflowError:
        return None


def _parse_kernels(value: Any) -> tuple[BoundKernel, ...]:
    return tuple(map(BoundKernel.from_json, value))


# The field and the parser of each stored key. A parser gets an empty list for an absent key:
# 0.1.0 wrote fewer than 0.2.0, and the loader requires few.
V1_KEYS: Keys = {
    "target": ("kernel", _parse_text),
    "variant": ("variant", _parse_text),
    "sha256": ("sha256", _parse_text),
    "knobs": ("knobs", lambda knobs: knobs or {}),
    "gain": ("gain", _parse_number),
    "gain_low": ("gain_low", _parse_number),
    "gain_high": ("gain_high", _parse_number),
    "threshold": ("threshold", _parse_number),
    "gpu": ("gpu", _parse_text),
    "gpus": ("gpu_globs", _parse_texts),
    "driver": ("driver", _parse_text),
    "stage": ("stage", _parse_text),
    "ptxas_release": ("ptxas_release", _parse_text),
    "ptxas_version": ("ptxas_version", _parse_text),
    "compiler_variables": ("needs_compiler_variables", bool),
    "kernels": ("changed_kernels", _parse_texts),
    "commit": ("commit", _parse_text),
    "measured": ("measured_at", _parse_text),
    "acf_gate": ("gate_version", _parse_text),
}
V2_KEYS: Keys = V1_KEYS | {
    "bound_kernels": ("bound_kernels", _parse_kernels),
    "code_digest_before": ("code_digest_before", _parse_text),
    "code_digest_after": ("code_digest_after", _parse_text),
    "compilers": ("compilers", _parse_texts),
    "cases": ("case_names", _parse_texts),
    "settings_digest": ("settings_digest", _parse_text),
}
KEYS_BY_VERSION = {1: V1_KEYS, 2: V2_KEYS}


def encode_provenance(provenance: Provenance) -> dict[str, Any]:
    """Return the JSON object that stores `provenance`."""
    document: dict[str, Any] = {"version": VERSION, "notice": NOTICE}
    for key, (name, _) in KEYS_BY_VERSION[VERSION].items():
        value = getattr(provenance, name)
        document[key] = list(value) if isinstance(value, tuple) else value
    return document | {"bound_kernels": [kernel.to_json() for kernel in provenance.bound_kernels]}


def decode_provenance(data: bytes | None, path: str) -> Provenance | None:
    """Return the provenance in `data`, or None if it is no JSON object, which the loader ignores.

    Raise, naming `path`, if its version is unknown or its `bound_kernels` are malformed.
    """
    try:
        document = json.loads(data or b"{}")
    except ValueError:
        return None
    if not (document and isinstance(document, dict)):
        return None
    # Released loaders apply a file without `version` as version 1.
    keys = select_version(KEYS_BY_VERSION, document.get("version", 1), path)
    try:
        values = {name: parse(document.get(key, [])) for key, (name, parse) in keys.items()}
    except AttributeError, KeyError, TypeError:
        raise GateError(
            "invalid-provenance",
            f"`bound_kernels` in {path} is not as the gate wrote it.",
            "Restore all the `best.*` files from one commit, or delete them all.",
        ) from None
    return Provenance(**values)

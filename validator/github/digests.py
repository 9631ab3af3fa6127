"""Digests stored in commit statuses, and the settings that each one covers.

Recorded passes are looked up by these digests, so their input is a stored format. It is defined
here by explicit lists, independent of the `Settings` dataclass.
"""

import json
from collections.abc import Iterable
from typing import Any

from validator.model.arms import compute_sha256
from validator.settings.fields import Settings

DIGEST_LENGTH = 24  # 96 bits; leaves room for text in a status description

# Version 1 of the validation digest. Never edit this list: that invalidates every recorded pass.
HASHED_SETTINGS_V1 = """
    benchmark check setup build direction threshold score-regex result-unit result-file
    result-columns cases holdout trials-per-launch gpu ptxas stage lock-clocks max-regression soak
    warmup trials rtol atol preload output-dir
""".split()
# Later settings that affect verdicts, each with the parsed value that reproduces the behaviour
# without the setting. That value is omitted from the digest, so recorded passes remain valid.
ADDED_HASHED_SETTINGS: dict[str, Any] = {"kernels": ()}
# Maps a key in these lists to the setting's current key, if the setting has been renamed.
RENAMED_SETTINGS: dict[str, str] = {}
# These select candidates, limit a run's cost or label it. None affects whether the published
# files are valid. For `sources`, the digest covers the matched files instead of the globs.
EXEMPT_SETTINGS = """
    candidates top limits tie tie-break sources seed budget timeout build-jobs report-dir
    runs-on ideal manifest framework input-shape notes fail-on-regression
""".split()
# These change the hypothesis that a run tests, and reset the attempt count. Changing any other
# setting only retries the same candidates.
ATTEMPT_KEY_SETTINGS = """
    candidates top limits direction benchmark check setup build stage ptxas gpu threshold
    max-regression score-regex cases holdout result-file result-columns result-unit rtol atol
""".split()
# These can change the compiled code, or what is timed, without a change to any file.
COMMAND_SETTINGS = "benchmark setup build ptxas".split()


def compute_digest(value: Any, length: int = DIGEST_LENGTH) -> str:
    """Return the first `length` hex digits of the SHA-256 of `value` as canonical JSON."""
    return compute_sha256(json.dumps(value, sort_keys=True).encode())[:length]


def get_setting_values(settings: Settings, keys: Iterable[str]) -> dict[str, Any]:
    """Return the values of `settings` for `keys`, which are spelled as in this module's lists."""
    values = settings.to_dict()
    return {key: values[RENAMED_SETTINGS.get(key, key)] for key in keys}


def select_hashed_settings(settings: Settings) -> dict[str, Any]:
    """Return the part of `settings` that the validation digest covers."""
    added = get_setting_values(settings, ADDED_HASHED_SETTINGS)
    return get_setting_values(settings, HASHED_SETTINGS_V1) | {
        key: value for key, value in added.items() if value != ADDED_HASHED_SETTINGS[key]
    }


def compute_settings_digest(settings: Settings) -> str:
    """Return the provenance's digest of `check` and the other settings that affect a verdict."""
    return compute_digest(select_hashed_settings(settings))

"""The `matrix` key of a target table, which declares one target for each combination of values."""

import math
import re
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from validator.errors import GateError
from validator.settings.fields import SPECS
from validator.settings.shell_quoting import quote_at

MAX_TARGETS = 10_000
KEY = r"[A-Za-z_][A-Za-z0-9_-]*"
PLACEHOLDER = re.compile(rf"(?<!\$)\{{({KEY})\}}")  # `${NAME}` is a shell variable
NAME_PART = re.compile(r"[A-Za-z0-9_.-]+")
COMMAND_SETTINGS = ("benchmark", "check", "setup", "build")

Combination = Mapping[str, str]


def require_target_count(count: int) -> None:
    """Raise if `count` exceeds `MAX_TARGETS`."""
    if count > MAX_TARGETS:
        raise GateError(
            "limit-exceeded",
            f"The settings declare at least {count:,} targets; the limit is {MAX_TARGETS:,}.",
            "Shorten the `matrix` lists, or split the targets among several settings files.",
        )


def find_keys(values: Iterable[Any]) -> set[str]:
    """Return the keys of the placeholders in `values`, which are unparsed settings or names."""
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return {key for item in items if isinstance(item, str) for key in PLACEHOLDER.findall(item)}


def expand_matrix(matrix: Any, name: str, used_keys: set[str]) -> list[Combination]:
    """Return the combinations of `matrix` in the table `name`, whose settings use `used_keys`."""

    def create_error(cause: str, remedy: str) -> GateError:
        return GateError("invalid-setting", f'`matrix` in [targets."{name}"] {cause}.', remedy)

    example = "Write it as matrix = { size = [128, 256] }."
    if not isinstance(matrix, dict):
        raise create_error("is not a table", example)
    name_keys = find_keys([name])
    for key in sorted(name_keys - matrix.keys()):
        raise create_error(f"has no key `{key}`", f"Add it, or remove {{{key}}} from the name.")
    for key, values in matrix.items():
        if not re.fullmatch(KEY, key):
            raise create_error(f"has the invalid key {key!r}", "Use letters, digits, `-` and `_`.")
        if not (isinstance(values, list) and values and all(map(_is_valid_value, values))):
            raise create_error(f"needs a list of numbers or one-line strings for `{key}`", example)
        if key not in name_keys | used_keys:
            raise create_error(f"has the unused key `{key}`", f"Use {{{key}}}, or remove the key.")
    require_target_count(math.prod(map(len, matrix.values())))
    texts = ([_format_value(value) for value in values] for values in matrix.values())
    return [dict(zip(matrix, values, strict=True)) for values in product(*texts)]


def _is_valid_value(value: Any) -> bool:
    return isinstance(value, str | int | float) and not re.search(r"[\x00-\x1f]", str(value))


def _format_value(value: str | float) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def substitute_name(name: str, combination: Combination) -> str:
    """Return `name` with its placeholders replaced. `-` replaces what a name cannot contain."""
    return PLACEHOLDER.sub(lambda match: "-".join(NAME_PART.findall(combination[match[1]])), name)


def substitute_setting(key: str, value: Any, combination: Combination) -> Any:
    """Return the unparsed `value` of the setting `key`, with matrix values as literal text."""

    def replace_placeholder(match: re.Match[str]) -> str:
        if (text := combination.get(match[1])) is None:
            return match[0]
        if isinstance(value, list):
            return text  # an array's items are never split
        if key in COMMAND_SETTINGS:
            return quote_at(value, match.start(), text)
        return SPECS[key].value_type.escape(text)

    def substitute_item(item: Any) -> Any:
        return PLACEHOLDER.sub(replace_placeholder, item) if isinstance(item, str) else item

    return list(map(substitute_item, value)) if isinstance(value, list) else substitute_item(value)

"""The value types of settings, each with a parser for the forms that users write."""

import math
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

NUMBER = r"\d+(?:[.,]\d+)?|\.\d+"
FLOAT = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}  # by the first letter of the unit
LIMIT = re.compile(rf"score_(\d+)\s*(<=|>=|<|>)\s*([-+]?{FLOAT})", re.IGNORECASE)


@dataclass(frozen=True)
class ValueType:
    """The parser and JSON schema of a value, which may be TOML or the text of a flag or input."""

    parse: Callable[[Any], Any]
    schema: dict[str, Any]
    escape: Callable[[str], str] = str  # makes text literal inside a flag's value


def _parse_text(value: Any) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("must be text, in quotes")
    return value.strip()


def _parse_path(value: Any) -> str:
    text = _parse_text(value).replace("\\", "/")
    return text and posixpath.normpath(text)


def _require_match(pattern: str | re.Pattern[str], value: Any, expected: str) -> re.Match[str]:
    """Return the match of `value` as lowercase text. Raise a ValueError that says `expected`."""
    if match := re.fullmatch(pattern, str(value).strip().lower()):
        return match
    raise ValueError(f"must be {expected}")


def _parse_percent(value: Any) -> float:
    expected = 'a percentage with its sign, such as "1%": a bare 1 could mean 100%'
    match = _require_match(rf"((?:{NUMBER})(?:e[-+]\d\d)?)\s*%|(0)(?:\.0+)?", value, expected)
    return float((match[1] or match[2]).replace(",", ".")) / 100


def _parse_duration(value: Any) -> float:
    expected = 'a time above zero, such as 90, "90s", "10 min" or "1h"'
    pattern = r"(\d+(?:\.\d+)?(?:e-\d+)?)\s*([hms]?|(?:hr|hour|min|minute|sec|second)s?)"
    number, unit = _require_match(pattern, value, expected).groups()
    if not 0 < (seconds := float(number) * SECONDS[unit[:1]]) < 1e12:
        raise ValueError(f"must be {expected}")
    return seconds


def _parse_tolerance(value: Any) -> float:
    number = float(_require_match(FLOAT, value, "a number, zero or above")[0])
    if not math.isfinite(number):
        raise ValueError("must be finite")
    return number


def _parse_switch(value: Any) -> bool:
    return bool(_require_match("(true|on|yes)|false|off|no", value, "true or false")[1])


def _parse_regex(value: Any) -> str:
    try:
        groups = re.compile(_parse_text(value)).groups
    except re.error as error:
        raise ValueError(f"is not a regular expression ({error})") from None
    if not groups:
        raise ValueError("needs a group, in parentheses, around the score")
    return str(value)


def _parse_limit(value: Any) -> str:
    match = _require_match(LIMIT, value, 'a bound such as "score_2 <= 96"')
    return f"score_{int(match[1])} {match[2]} {float(match[3])!r}"


def _parse_score_name(value: Any) -> str:
    return _require_match(r"score_[1-9]\d*", value, 'a score column, such as "score_2"')[0]


def create_integer_type(minimum: int, keyword: str | None = None) -> ValueType:
    """Return the type of an integer of at least `minimum`, or of `keyword` if there is one."""

    def parse_integer(value: Any) -> int | str:
        if (text := str(value).strip().lower()) == keyword:
            return text
        if re.fullmatch(r"\d{1,18}", text) and int(text) >= minimum:
            return int(text)
        alternative = f", or {keyword}" if keyword else ""
        raise ValueError(f"must be an integer, {minimum} or more{alternative}")

    schema = {"type": "integer", "minimum": minimum}
    return ValueType(parse_integer, {"anyOf": [schema, {"const": keyword}]} if keyword else schema)


def create_choice_type(*choices: str) -> ValueType:
    """Return the type of one of `choices`, ignoring case."""

    def parse_choice(value: Any) -> str:
        return _require_match("|".join(choices), value, " or ".join(choices))[0]

    return ValueType(parse_choice, {"enum": list(choices)})


def create_list_type(item_type: ValueType, splits_at_commas: bool = True) -> ValueType:
    r"""Return the type of a list: a TOML array, or text with one item per line.

    With `splits_at_commas`, a comma in text also separates items, and `\,` is a literal comma.
    """

    def parse_list(value: Any) -> tuple[Any, ...]:
        text = "\n".join(map(_parse_text, value if isinstance(value, list) else [value]))
        if splits_at_commas and not isinstance(value, list):
            text = re.sub(r"\\?,", lambda comma: "\n" if comma[0] == "," else ",", text)
        return tuple(item_type.parse(item) for item in text.split("\n") if item.strip())

    def escape_item(item: str) -> str:
        return item.replace(",", "\\,") if splits_at_commas else item

    schema = {"anyOf": [{"type": "string"}, {"type": "array", "items": item_type.schema}]}
    return ValueType(parse_list, schema, escape_item)


TEXT = ValueType(_parse_text, {"type": "string"})
PATH = ValueType(_parse_path, {"type": "string"})
PERCENT = ValueType(
    _parse_percent, {"anyOf": [{"type": "string", "pattern": "%\\s*$"}, {"const": 0}]}
)
DURATION = ValueType(_parse_duration, {"type": ["string", "number"]})
TOLERANCE = ValueType(_parse_tolerance, {"type": "number", "minimum": 0})
SWITCH = ValueType(_parse_switch, {"type": "boolean"})
TEXTS = create_list_type(TEXT)
NAMES = create_list_type(TEXT, splits_at_commas=False)  # a case or column name may hold a comma
REGEX = ValueType(_parse_regex, {"type": "string"}, re.escape)
SCORE_NAME = ValueType(_parse_score_name, {"type": "string", "pattern": "^score_[1-9][0-9]*$"})
SCORE_LIMIT = ValueType(_parse_limit, {"type": "string"})

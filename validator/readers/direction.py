"""Determine whether a case is better when higher. Weak or conflicting evidence is an error."""

import re

from validator.errors import GateError
from validator.readers.reading import Reading
from validator.readers.units import is_known_unit, parse_unit
from validator.redact import mask_output
from validator.settings.fields import Settings

# A rate in an identifier, where `_` stands for a slash: `gb_s`, `tokens_sec`.
RATE_IDENTIFIER = re.compile(
    r"(?<![a-z])(?:[kmgt]i?b|[a-z]*(?:flop|tok|img|req)s?|[a-z]+(?<![sua])s)_s(?:ec)?(?![a-z])",
    re.IGNORECASE,
)
HIGHER_IS_BETTER = re.compile(
    r"throughput|goodput|bandwidth|speed[ -]?up|flops|utili[sz]ation|efficiency|per[ _]?sec"
    r"|/s(?:ec)?/|/(?:day|hour)|(?<![a-z])(?:speed|rate|(?:bus|alg)?bw|[mh]fu|tput|thrpt|[gmt]i?bs"
    rf"|(?:[tir]|io|[gm]l?u)ps|(?:higher|larger) is better)(?![a-z])|{RATE_IDENTIFIER.pattern}",
    re.IGNORECASE,
)
LOWER_IS_BETTER = re.compile(
    r"latency|(?<![a-z])(?:(?:run)?time|duration|elapsed|(?:lower|smaller) is better)(?![a-z])",
    re.IGNORECASE,
)
EITHER_DIRECTION = re.compile(
    r"(?<![a-z])(?:score|perf(?:ormance)?|metric|gain|ratio)(?![a-z])", re.I
)
SET_UNIT = "Set `result-unit` to the score's unit, such as ms or GB/s, or print it after the score."
SET_DIRECTION = 'Set `direction` to "min" or "max", or `result-unit` to a unit such as ms or GB/s.'


def resolve_unit_and_direction(reading: Reading, settings: Settings) -> tuple[str, bool]:
    """Return the unit of `reading`, and whether higher is better. Raise GateError if unclear."""
    label = reading.unit
    unit = label if is_known_unit(label) else settings.result_unit or label
    if (higher_is_better := parse_unit(unit).higher_is_better) is not None:
        return unit, higher_is_better
    if reading.ambiguous_unit and not settings.result_unit:
        cause = f"`{reading.ambiguous_unit}` may be the unit of the score or of the next value."
        raise _build_error(cause, SET_UNIT)
    if unit and not settings.direction:
        cause = f"The unit `{unit}` does not determine whether higher is better."
        raise _build_error(cause, SET_DIRECTION)
    # `direction` also applies to the search's scores, so it may not be meant for this value.
    higher_is_better = settings.is_higher_better()
    directions = infer_directions(label) or infer_directions(reading.context)
    word = EITHER_DIRECTION.search(reading.context)
    if word and not (directions or settings.direction):
        cause = f"The score has no unit, and `{word[0]}` may be better when higher or when lower."
        raise _build_error(cause, SET_DIRECTION)
    if not settings.result_unit and (not higher_is_better) in directions:
        # The context is a slice of the output, which may cut a secret so that masking misses it.
        raise _build_error(
            f"The score has no known unit, and its label or heading suggests that "
            f"{'lower' if higher_is_better else 'higher'} may be better, which contradicts "
            f'`direction` = "{"max" if higher_is_better else "min"}".',
            SET_UNIT if settings.direction else SET_DIRECTION,
        )
    return unit, higher_is_better


def _build_error(cause: str, remedy: str) -> GateError:
    return GateError("unknown-direction", mask_output(cause), remedy)


def infer_directions(text: str) -> set[bool]:
    """Return the directions that the words of `text` suggest: True for a rate, False for a time."""
    # `min` is too often a minimum.
    words = [word for word in re.findall(r"[^\s()\[\]:=,|_]+", text) if word != "min"]
    units = [parse_unit(word) for word in words]
    directions = set()
    if HIGHER_IS_BETTER.search(text) or any(unit.higher_is_better for unit in units):
        directions.add(True)
    # After the first word, as in `MB in 1 s`, a time unit may be a denominator.
    starts_with_time = units and units[0].dimension == "s" and "/" not in text
    if starts_with_time or LOWER_IS_BETTER.search(text):
        directions.add(False)
    return directions

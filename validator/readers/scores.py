"""Read single scores from printed text: `mean: X`, or the matches of `score-regex`."""

import re

from validator.errors import GateError
from validator.readers.direction import infer_directions
from validator.readers.errors import BadOutputError
from validator.readers.labels import Label, get_line_suffix, read_label, read_suffix
from validator.readers.reading import Reading
from validator.readers.units import is_known_unit, is_time_or_rate

MEAN = re.compile(r"\bmean[ \t]*:[ \t]*(\S?)", re.IGNORECASE)
GROUP_SEPARATORS = ",_'’\u00a0\u202f\u2009"
REMOVE_GROUPING = str.maketrans("", "", GROUP_SEPARATORS)
NUMBER = re.compile(
    rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{GROUP_SEPARATORS}]\d{{3}})+(?!\d)|\d+)(?:\.\d*)?|\.\d+)"
    r"(?:[eE][-+]?\d+)?",
    re.ASCII,
)
# Text that makes the preceding digits only a part of a number: 1,5 and 1 234, 0:01, 2 x 10^3.
NUMBER_CONTINUATION = re.compile(
    rf"[.:{GROUP_SEPARATORS}]\d| \d{{3}}(?![\d.])|\s*[×x*]\s*10|[dD][-+]\d"
)
LIST_START = re.compile(r"(?![1-9]\d{0,2}\.\d{3},\d+(?![.\d]))\d*\.\d+[, ]\d")  # not 1.234,5
UNIT_CONTINUATION = re.compile(r"\s*(?:/|per\b)|[^\s,;|:.)\]\"']")  # after the `GB` of `GB/s`
STANDALONE_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
DECIMAL = re.compile(r"\d\.\d")
MAX_SCANNED_LENGTH = 2**14  # characters; bounds the search for headings and other timings


def read_scores(text: str, regex: str | None, first_match: bool = False) -> list[Reading]:
    """Return a reading for each named case, or one for the single score, or none."""
    pattern = re.compile(regex) if regex else MEAN
    if "case" in pattern.groupindex:
        readings = _read_named_cases(text, re.compile(pattern.pattern, re.MULTILINE))
    else:
        readings = _read_single_score(text, pattern, first_match)
    if all(reading.unit for reading in readings):
        return readings
    # A table prints its units once, in the header.
    heading = _find_heading(text)
    return [
        reading
        if reading.unit or not heading or infer_directions(reading.context)
        else reading._replace(context=heading)
        for reading in readings
    ]


def find_timings(text: str) -> list[str]:
    """Return the values in the end of `text` that are labelled as times or rates."""
    text = text[-MAX_SCANNED_LENGTH:]
    return [
        f"{number[0]} {unit}"
        for number in STANDALONE_NUMBER.finditer(text)
        if is_time_or_rate(unit := read_label(text, *number.span()).unit)
    ]


def _find_heading(text: str) -> str:
    """Return the lines without values that suggest a direction: the last for each direction."""
    headings = {
        direction: line.strip()[:120]
        for line in text[-MAX_SCANNED_LENGTH:].split("\n")
        for direction in infer_directions(line[:120])
        if not DECIMAL.search(line) and not find_timings(line[:120])
    }
    return " ".join(dict.fromkeys(headings.values()))


def _read_single_score(text: str, pattern: re.Pattern[str], first_match: bool) -> list[Reading]:
    group = pattern.groupindex.get("value", 1)
    first: Reading | None = None
    for match in pattern.finditer(text):
        if match[group] is None:
            continue
        reading = _read_match("", match, group)
        if reading.error or first_match:
            return [reading]
        first = first or reading
        if (reading.values, reading.unit) != (first.values, first.unit):
            raise BadOutputError(
                "The benchmark printed several different scores. Print one, or give `score-regex` "
                "the groups `(?P<case>...)` and `(?P<value>...)`, so that each match is a case."
            )
    return [first] if first else []


def _read_named_cases(text: str, pattern: re.Pattern[str]) -> list[Reading]:
    if "value" not in pattern.groupindex:
        raise GateError(
            "invalid-setting",
            "`score-regex` has the group `case`, but no group `value`.",
            "Put `(?P<value>...)` around the score.",
        )
    readings, section, group = [], "", pattern.groupindex["value"]
    has_sections = "section" in pattern.groupindex
    for match in pattern.finditer(text):
        if has_sections and match["section"] is not None:
            section = match["section"]
        if match[group] is not None:
            name = " ".join(f"{section} {match['case'] or ''}".split())
            readings.append(_read_match(name, match, group))
    return readings


def _read_match(name: str, match: re.Match[str], group: int) -> Reading:
    """Return the whole number and unit at `group`, even if the pattern matched only a part."""
    text, start = match.string, match.end(group) - len(match[group].lstrip())
    while start and text[start - 1] in "0123456789.":
        start -= 1
    while text.startswith("..", start):
        start += 1
    if text[start - 1 : start] == "-" and text[start - 2 : start - 1] in " :=":
        start -= 1
    number = NUMBER.match(text, start)
    if not number:
        cause = f"The score {get_line_suffix(text, start)!r} is not a number."
        return Reading(name, error=BadOutputError(cause))
    if NUMBER_CONTINUATION.match(text, number.end()) and not LIST_START.match(text, start):
        cause = f"The score {get_line_suffix(text, start)!r} is ambiguous."
        return Reading(name, error=BadOutputError(f"{cause} Print a decimal point and no spaces."))
    label = read_label(text, start, number.end())
    if "unit" in match.re.groupindex and (unit := match["unit"]):
        if UNIT_CONTINUATION.match(text, match.end("unit")):
            whole_unit, _ = read_suffix(text, match.start("unit"))
            is_prefix = match.start("unit") < start
            unit = unit if is_prefix and not is_known_unit(whole_unit) else whole_unit
        label = Label(unit.strip(), label.context)
    digits = number[0].translate(REMOVE_GROUPING)
    return Reading(
        name,
        label.unit,
        [float(digits)],
        printed_value=digits,
        context=label.context,
        ambiguous_unit=label.ambiguous_unit,
    )

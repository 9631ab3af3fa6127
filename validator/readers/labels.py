"""Find the unit of a printed value in the text before and after it."""

import re
from typing import NamedTuple

from validator.readers.direction import RATE_IDENTIFIER, infer_directions
from validator.readers.units import is_known_unit, is_time_or_rate, parse_unit

MAX_LABEL_LENGTH = 80  # characters; bounds the work on a very long line
# A spread between a value and its unit: 1.5 ± 0.1 ms.
SPREAD = re.compile(r"\s*(?:(?:±|\+/?-)\s*[\d.]+(?:[eE][-+]?\d+)?%?|\((?:±|\+/?-)[^)]*\))")
NEXT_FIELD = re.compile(
    r"""
      [,;|"'}\#] | \(? (?:±|\+/?-)                      # 1.5 ms, ...      1.5 ms ± 0.1 ms
    | (?<!\S) (?P<key> [^\W\d][\w/]* (?:\s*[(\[] [^\d()\[\]]* [)\]])? ) \s* [:=]  # 1.5 std: 0.1
    | (?<!\S) (?:min|max|median|p\d+|n) \s+ \d          # 1.5 ms min 1.2
    | (?<!\S) std (?:\ ?dev)? \b | \s - \s              # 1.5 ms std dev 0.1     1.5 ms - done
    | (?<!\S) (?:over|across) \s \d+ \s (?:runs|trials|iter|samples|calls)
    | (?<!\S) [\d.]++ (?! \s*[/^*] | [eE]\d+/ )         # 1.5 ms 800 GB/s, but not 80 1/s
    | [(\[] (?!(?i:per|in)\s) [^\W\d]\w* [\s=:]+ [\d.]  # 1.5 ms (n=100), but not 80 GB (per 1 s)
    | (?<=[^\W\d]\s) [(\[] [-+]?[\d.]+ (?:%|\s+\w)      # 1.5 ms (800 GB/s), but not 80 (1/s)
    | [(\[] [-+]?\d*\.\d+x? [)\],]                      # 1.5 ms (0.1)     1.5 ms [1.4, 1.6]
    """,
    re.VERBOSE,
)
NEXT_VALUE = re.compile(r"\s*\d[\d,]*\.?\d*(?:[eE][-+]?\d+)?")
PREVIOUS_FIELD = re.compile(r".*(?:[,;|]|(?<![\w.])\d[\d.]*(?:[eE][-+]?\d+)?)")
# In `| TFLOPS | 80 |`, a cell without a value describes the next one.
LABEL_CELL = re.compile(r"(?:^|[,;|])((?:[^,;|\d]|(?<=\w)\d)+)[,;|][\s\"']*$")
KEY, KEY_END = re.compile(r"[^\d:=]*[:=]"), re.compile(r"[:=]")
BRACKETED_SUFFIX = re.compile(r"[(\[]([^()\[\]]+)[)\]]$")


class Label(NamedTuple):
    """The evidence for a printed value's unit, as the fields of `Reading` with these names."""

    unit: str
    context: str = ""
    ambiguous_unit: str = ""


def read_label(text: str, start: int, end: int) -> Label:
    """Return the label of the number at `text[start:end]`."""
    suffix, may_be_key = read_suffix(text, end)
    caption, prefix = _read_prefix(text, start)
    if prefix and (may_be_key or not suffix):
        return Label(prefix, caption)
    if may_be_key and is_time_or_rate(suffix):
        # In `time: 1.2 TFLOPS: 80`, the caption shows that TFLOPS belongs to the next value.
        directions = infer_directions(caption)
        if directions == {not parse_unit(suffix).higher_is_better}:
            return Label("", caption)
        # In `mean: 1.2 ms 0.1`, keys end with a colon, so `ms` is not one.
        is_key_like = not KEY_END.search(caption) or KEY.match(get_line_suffix(text, end))
        if is_key_like and directions != {parse_unit(suffix).higher_is_better}:
            return Label("", caption, suffix)
    if prefix and not is_known_unit(suffix):
        return Label(f"{prefix} {suffix}", caption)  # the suffix may scale it: `tok/s: 1.2 k`
    return Label(suffix, caption)


def get_line_suffix(text: str, start: int) -> str:
    """Return at most MAX_LABEL_LENGTH characters from `start` to the end of its line."""
    return text[start : start + MAX_LABEL_LENGTH].partition("\n")[0].rstrip()


def read_suffix(text: str, start: int) -> tuple[str, bool]:
    """Return the text from `start` to the next field, and whether it may be that field's key."""
    rest = get_line_suffix(text, start)
    if spread := SPREAD.match(rest):
        rest = rest[spread.end() :]
    may_be_key = False
    if field := NEXT_FIELD.search(rest):
        key, before = field["key"], rest[: field.start()]
        is_unit_key = bool(key and key != "min" and is_known_unit(key) and not before.strip())
        if next_value := NEXT_VALUE.match(rest, field.end() if is_unit_key else field.start()):
            next_suffix, next_may_be_key = read_suffix(rest, next_value.end())
            lacks_unit = not is_known_unit(next_suffix) if is_unit_key else not next_suffix
            may_be_key = lacks_unit or next_may_be_key
        rest = key if is_unit_key else before
    label = " ".join(rest.split()).removesuffix(".")
    if label[:1] + label[-1:] in ("()", "[]"):
        return label[1:-1].strip(), False
    if "(" not in label and "[" not in label:
        label = re.split(r"[)\]]", label)[0].strip()  # the bracket was opened before the value
    return label, may_be_key and bool(label)


def _read_prefix(text: str, start: int) -> tuple[str, str]:
    """Return the caption of the field whose value is at `start`, and the unit that ends it."""
    line = text[max(start - MAX_LABEL_LENGTH, 0) : start].rpartition("\n")[2]
    previous = PREVIOUS_FIELD.match(line)
    caption = line[previous.end() :] if previous else line
    key = caption.rstrip(" \t:=\"'")
    if not key:
        return cell[1] if (cell := LABEL_CELL.search(line)) else caption, ""
    if RATE_IDENTIFIER.search(key):
        return caption, ""
    if bracketed := BRACKETED_SUFFIX.search(key):
        unit = bracketed[1].strip().removeprefix("in ")
        return caption, unit if unit != "min" and is_known_unit(unit) else ""
    words = re.findall(r"[^\s_:=\"'{(\[]+", key)
    # In `1.2 ms 800`, the unit belongs to the previous value.
    follows_value = previous is not None and previous[0][-1] not in ",;|"
    if follows_value and len(words) == 1 and not KEY_END.search(caption):
        return "", ""
    for length in (3, 1):  # `tokens per sec`, then `ms` or `GB/s`
        unit, others = " ".join(words[-length:]), words[:-length]
        # Alone, `s` and `min` are more often a variable and a minimum.
        is_word = unit == "min" or (len(unit) == 1 and not (others and key.endswith(f"_{unit}")))
        if is_time_or_rate(unit) and not is_word and others[-1:] not in (["per"], ["/"]):
            if infer_directions(" ".join(others)) != {not parse_unit(unit).higher_is_better}:
                return caption, unit
            break
    return caption, ""

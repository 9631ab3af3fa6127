"""Units of benchmark values. A label that is exactly one known unit fixes scale and direction."""

import re
from dataclasses import dataclass
from functools import lru_cache

_TIMES = {
    1e-12: "ps picosecond",
    1e-9: "ns nsec nanosecond",
    1e-6: "us µs μs usec µsec μsec microsecond",
    1e-3: "ms msec millisecond",
    1.0: "s sec second",
    60.0: "min minute",
}
_SECONDS = {
    name + plural: scale
    for scale, names in _TIMES.items()
    for name in names.split()
    for plural in ("", "s" if len(name) > 2 else "")
}
_LONG_TIMES = ("h", "hr", "hour", "hours", "day", "days")  # as in ns/day, which is a rate
_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}
_PREFIXES |= {"ki": 2.0**10, "mi": 2.0**20, "gi": 2.0**30, "ti": 2.0**40}
_AMOUNTS = {"byte": "byte", "bit": "bit", "b": "b", "flop": "flop", "op": "op", "cycle": "cycle"}
_AMOUNTS |= {"item": "item", "it": "item", "elem": "item", "tok": "token", "token": "token"}
_AMOUNT = re.compile(rf"({'|'.join(_PREFIXES)}) ?({'|'.join(_AMOUNTS)})s?", re.I | re.ASCII)
# Rates that are written as one word, and the amount that each counts per second.
_RATES = {"flops": "flop", "ops": "op", "hz": "cycle", "fps": "item", "qps": "item"}
_RATE = re.compile(rf"({'|'.join(_PREFIXES)}) ?(?:({'|'.join(_RATES)})|(b)ps)", re.I | re.ASCII)
_WORDS = re.compile(r"[^\W\d]+(?:[ -][^\W\d]+)*")
# Amounts for which a higher rate is not a higher throughput.
_COSTS = re.compile(
    r"\b([mk]?j|joules?|errors?|miss(es)?|faults?|stalls?|spills?|fail\w*|retries|drops?|cost|usd"
    r"|time|latency)\b",
    re.IGNORECASE,
)
# An axis title such as `Latency (ms)`, where the quantity and the unit must agree.
_TITLE = re.compile(
    r"(?:(?:mean|median|average|avg|kernel|execution|gpu|memory) )?"
    r"(?:(?P<lower>latency|time|runtime|duration)|throughput|bandwidth|performance)"
    r" ?[(\[](?P<unit>[^()]+)[)\]]",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Unit:
    """The dimension of a label, and its scale in that dimension's base unit."""

    dimension: str
    scale: float
    higher_is_better: bool | None  # None for a label that is not a known unit


@lru_cache(maxsize=1024)
def parse_unit(label: str) -> Unit:
    """Return the unit of `label`. An unknown label is its own dimension, equal only to itself."""
    text = " ".join(label.split()).removesuffix(".")
    if title := _TITLE.fullmatch(text):
        unit = parse_unit(title["unit"])
        if unit.higher_is_better is (title["lower"] is None):
            return unit
    parts = [part.strip() for part in re.split(r"/|\bper\b", text, flags=re.IGNORECASE)]
    known = _parse_simple_unit(text) if len(parts) == 1 else None
    known = _parse_ratio(*parts) if len(parts) == 2 else known
    return known or Unit(f"unknown {text}", 1.0, None)


def is_known_unit(label: str) -> bool:
    """Return whether `label` is exactly one known unit."""
    return parse_unit(label).higher_is_better is not None


def is_time_or_rate(label: str) -> bool:
    """Return whether `label` is a known unit that involves time."""
    return is_known_unit(label) and "s" in parse_unit(label).dimension.split("/")


def get_conversion_factor(source: str, target: str) -> float | None:
    """Return the factor from unit `source` to `target`, or None if their dimensions differ."""
    source_unit, target_unit = parse_unit(source), parse_unit(target)
    is_convertible = source_unit.dimension == target_unit.dimension
    return source_unit.scale / target_unit.scale if is_convertible else None


def _parse_simple_unit(text: str) -> Unit | None:
    if text.lower() in _SECONDS:
        return Unit("s", _SECONDS[text.lower()], False)
    if rate := _RATE.fullmatch(text):
        name, scale = _resolve_prefix(rate[1], rate[3] or _RATES[rate[2].lower()])
        return Unit(f"{name}/s", scale, True)
    if amount := _parse_amount(text):
        return Unit(*amount, False if amount[0] in ("byte", "b", "cycle") else None)
    return None


def _parse_ratio(numerator: str, denominator: str) -> Unit | None:
    if seconds := _SECONDS.get(numerator.lower()):
        return Unit(f"s/{denominator.lower()}", seconds, False) if _is_noun(denominator) else None
    seconds = _SECONDS.get(denominator.lower())
    if seconds and _is_noun(numerator) and not _COSTS.search(numerator):
        name, scale = _parse_amount(numerator) or (numerator, 1.0)
        return Unit(f"{name}/s", scale / seconds, True)
    return None


def _is_noun(text: str) -> bool:
    """Return whether `text` has only words, and no time unit among them."""
    has_time_unit = any(word in _SECONDS or word in _LONG_TIMES for word in text.lower().split())
    return bool(_WORDS.fullmatch(text)) and not has_time_unit


def _parse_amount(text: str) -> tuple[str, float] | None:
    amount = _AMOUNT.fullmatch(text)
    return _resolve_prefix(amount[1], amount[2]) if amount else None


def _resolve_prefix(prefix: str, symbol: str) -> tuple[str, float]:
    """Return dimension and scale. `GB` is bytes, `Gb` is bits, and `gb` converts to neither."""
    scale, name = _PREFIXES[prefix.lower()], _AMOUNTS[symbol.lower()]
    if name == "bit" or (symbol == "b" and prefix[:1].isupper()):
        return "byte", scale / 8
    return "byte" if symbol == "B" else name, scale

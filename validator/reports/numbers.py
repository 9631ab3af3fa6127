"""The number formats that all reports share."""

from validator.model.verdict import CaseResult, Interval


def format_percent(value: float | None, sign: str = "+") -> str:
    """Return `value` as a percentage with one decimal, and with `sign` if it is not negative."""
    return "–" if value is None else f"{round(value, 3) + 0:{sign}.1%}".replace("-", "−")


def format_setting(value: float) -> str:
    """Return the fraction `value` as it is written in a setting, such as `1%`."""
    return f"{100 * value:.4g}%"


def format_bounds(low: float, high: float, sign: str = "+") -> str:
    """Return the range from `low` to `high` as percentages, in parentheses."""
    return f"({format_percent(low, sign)} to {format_percent(high, sign)})"


def format_interval(result: Interval | CaseResult | None) -> str:
    """Return the gain and the bounds of `result`."""
    if result is None:
        return "–"
    return f"{format_percent(result.gain)} {format_bounds(result.low, result.high)}"


def format_count(number: int, noun: str, plural: str = "") -> str:
    """Return `number` followed by `noun` or its `plural`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def serialize_gain(result: Interval | CaseResult | None) -> dict[str, float | None]:
    """Return the gain and the bounds of `result` under their JSON keys."""
    if result is None:
        return {"gain": None, "gain_low": None, "gain_high": None}
    return {"gain": result.gain, "gain_low": result.low, "gain_high": result.high}


def format_time(seconds: float) -> str:
    """Return `seconds` as minutes and seconds."""
    return "{}:{:02}".format(*divmod(round(seconds), 60))

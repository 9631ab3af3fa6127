"""Determine whether a value is printed with enough digits to resolve a gain."""

from collections.abc import Iterable
from decimal import Decimal

from validator.readers.units import get_conversion_factor

MAX_RELATIVE_STEP = 0.005  # half the default threshold, so rounding could decide a verdict


def compute_relative_step(unit: str, low: float, high: float, printed: Iterable[str]) -> float:
    """Return the last digit's step relative to `low`; 0 for bytes, or if noise exceeds a step."""
    step = get_digit_step(*printed)
    is_dithered = round((high - low) / step) > 1
    return 0.0 if is_dithered or get_conversion_factor(unit, "bytes") == 1 else step / low


def get_digit_step(*printed: str) -> float:
    """Return the smallest last-digit step in `printed`: 0.001 for `0.012`, and 1 for `80`."""
    return 10.0 ** min(int(Decimal(text).as_tuple().exponent) for text in printed)


def format_value(value: float) -> str:
    """Return `value` as short text, without the rounding error of a unit conversion."""
    return f"{value:.12g}"

"""A chart as marks in data coordinates. `marks.html.j2` draws it as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 860, 130, 24, 22, 44
DATED_LEFT, DATED_RIGHT = 88, 44  # no row labels on the left; half a date on the right
ROW_HEIGHT = 26  # pixels, as are those above; chosen to fit the page's text column
MIN_DAY_COUNT, MAX_DATE_TICKS = 14, 8  # two weekly re-checks; as many labels as fit side by side


@dataclass(frozen=True)
class Mark:
    """A dot, or a line if it has an end."""

    style: str
    x: float
    y: float
    end: tuple[float, float] | None = None
    tooltip: str = ""


@dataclass(frozen=True)
class Axis:
    """A range of values, the pixels that it spans, and its labelled ticks."""

    low: float
    high: float
    start: float  # in pixels
    stop: float
    ticks: dict[float, str]

    @classmethod
    def from_values(cls, values: Sequence[float], start: float, stop: float, percent: bool) -> Axis:
        """Return an axis that spans `values`, with a margin and round ticks."""
        low, high = min(values), max(values)
        margin = (high - low) * 0.06 or abs(high) * 0.01 or 0.01
        low, high = low - margin, high + margin
        min_step = (high - low) / max(4, abs(stop - start) / (90 if stop > start else 40))
        if all(isinstance(value, int) for value in values):
            min_step = max(min_step, 1)
        power = 10 ** math.floor(math.log10(min_step))
        step = next(power * size for size in (1, 2, 5, 10) if power * size >= min_step)
        indices = range(math.ceil(low / step), math.floor(high / step) + 1)
        ticks = (index * step for index in indices)
        labels = {tick: f"{100 * tick:.4g}%" if percent else f"{tick:.6g}" for tick in ticks}
        return cls(low, high, start, stop, labels)

    @classmethod
    def from_days(cls, days: Sequence[float], start: float, stop: float) -> Axis:
        """Return an axis that spans the ordinal `days`, with ticks on dates or months."""
        first, last = min(min(days), max(days) - MIN_DAY_COUNT), max(days)
        margin = (last - first) * 0.03
        low, high = max(first - margin, 1), min(last + margin, date.max.toordinal())
        dates = [date.fromordinal(day) for day in range(math.ceil(low), math.floor(high) + 1)]
        date_format, months = "%F", [day for day in dates if day.day == 1]
        if len(months) >= MAX_DATE_TICKS / 2:
            date_format, dates = "%b %Y", months
        step = math.ceil(len(dates) / MAX_DATE_TICKS)
        labels = {float(day.toordinal()): f"{day:{date_format}}" for day in dates[::step]}
        return cls(low, high, start, stop, labels)

    def compute_pixel(self, value: float) -> float:
        """Return the pixel coordinate of `value`."""
        fraction = (value - self.low) / (self.high - self.low)
        return round(self.start + fraction * (self.stop - self.start), 1)


@dataclass
class Chart:
    """A chart's labels, marks and reference lines."""

    title: str
    x_label: str
    y_label: str = ""
    caption: str = ""
    percent: str = ""  # the axes, of "xy", that show percentages
    rows: Sequence[str] = ()  # names for y = 0, 1, ..., from the top
    plot_height: int = 220
    marks: list[Mark] = field(default_factory=list)
    x_rules: dict[str, float] = field(default_factory=dict)
    y_rules: dict[str, float] = field(default_factory=dict)
    x_range: Sequence[float] = ()
    dated: bool = False  # x holds day numbers
    width = WIDTH

    @property
    def height(self) -> int:
        """The whole chart's height, in pixels."""
        return TOP + (ROW_HEIGHT * len(self.rows) or self.plot_height) + BOTTOM

    def fit_axes(self) -> tuple[Axis, Axis]:
        """Return the x and y axes, fitted to the marks and reference lines."""
        points = [(mark.x, mark.y) for mark in self.marks]
        xs, ys = zip(*points, *(mark.end for mark in self.marks if mark.end), strict=True)
        xs, ys = (*xs, *self.x_rules.values(), *self.x_range), (*ys, *self.y_rules.values())
        if self.dated:
            x_axis = Axis.from_days(xs, DATED_LEFT, WIDTH - DATED_RIGHT)
        else:
            x_axis = Axis.from_values(xs, LEFT, WIDTH - RIGHT, "x" in self.percent)
        bottom = self.height - BOTTOM
        if self.rows:
            return x_axis, Axis(len(self.rows) - 0.5, -0.5, bottom, TOP, dict(enumerate(self.rows)))
        return x_axis, Axis.from_values(ys, bottom, TOP, "y" in self.percent)

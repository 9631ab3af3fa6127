"""The page on the log's branch: the status table, and a plot for each target."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from itertools import pairwise

from validator.model.history import ArtifactStatus, Measurement, MeasurementKind
from validator.reports import escape, status
from validator.reports.svg import Chart, Mark
from validator.system.templating import render_template

PAGE_NAME, PLOT_DIRECTORY = "README.md", "plots"
MAX_POINT_COUNT = 120  # over two years of weekly re-checks, and still 6 pixels to each
LEGEND = {
    "win": "published",
    "passed": "re-check passed",
    "unconfirmed": "gain not confirmed",
    "bad": "failed",
    "outdated": "outdated",
    "timing": "timing only",
}
SECONDS_PER_DAY, UNIX_EPOCH_DAY = 86_400, date(1970, 1, 1).toordinal()


def render_history_files(
    trends: Mapping[ArtifactStatus, Sequence[Measurement]],
    notes: Sequence[str],
    commit: str,
    now: datetime,
) -> dict[str, bytes]:
    """Return the page and plots by path. A plot changes only when its measurements do."""
    plots = {entry: _get_plot_path(entry) for entry, points in trends.items() if points}
    page = render_template(
        "report/history.md.j2",
        statuses=status.sort_by_severity(list(trends)),
        plots=plots,
        notes=notes,
        commit=commit,
        now=now,
        status=status,
        escape=escape,
    )
    files = {path: _render_plot(entry.target, trends[entry]) for entry, path in plots.items()}
    return {path: text.encode() for path, text in (files | {PAGE_NAME: page}).items()}


def _get_plot_path(target_status: ArtifactStatus) -> str:
    """Return a path that is unique by output directory, since two jobs can share a name."""
    digest = hashlib.sha256(target_status.directory.encode(errors="replace")).hexdigest()[:6]
    name = re.sub(r"[^A-Za-z0-9]+", "-", target_status.target)[:130]
    return f"{PLOT_DIRECTORY}/{name}-{digest}.svg"


def _compute_ordinal_day(point: Measurement) -> float:
    return UNIX_EPOCH_DAY + point.timestamp.timestamp() / SECONDS_PER_DAY


def _get_style(point: Measurement) -> str:
    if point.outdated_cause:
        return "outdated"
    if point.kind is MeasurementKind.RECHECK:
        return "bad" if point.is_failure else "unconfirmed" if point.is_rejected else "passed"
    return "win" if point.kind is MeasurementKind.WIN else "timing"


def _render_plot(target: str, points: Sequence[Measurement]) -> str:
    title = f"{escape.collapse_whitespace(target)}: gain over time"
    chart = Chart(title, "", "gain over the baseline", percent="y", dated=True)
    chart.plot_height, chart.y_rules = 190, {"": 0.0}
    # A line joins the measurements of one ACF, and breaks where another is published.
    timed = [point for point in points if point.kind is not MeasurementKind.TIMING]
    for point, following in pairwise(timed):
        is_same = following.kind is MeasurementKind.RECHECK and point.sha256 == following.sha256
        if is_same and point.gain is not None and following.gain is not None:
            end = _compute_ordinal_day(following), following.gain
            chart.marks.append(Mark("join", _compute_ordinal_day(point), point.gain, end))
    for point in points:
        x, style = _compute_ordinal_day(point), _get_style(point)
        if point.low is not None and point.high is not None:
            chart.marks.append(Mark(style, x, point.low, (x, point.high)))
        # A run without a timing is drawn as a ring on the zero line.
        size = "untimed" if point.gain is None else "" if style in ("win", "bad") else "small"
        chart.marks.append(Mark(f"{style} {size}".strip(), x, point.gain or 0.0))
    styles = set(map(_get_style, points))
    legend = {style: label for style, label in LEGEND.items() if style in styles}
    return render_template("report/trend.svg.j2", chart=chart, legend=legend)

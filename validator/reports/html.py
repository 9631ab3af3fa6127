"""`report.html` and its charts: one page that needs no network and runs no script."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from validator.decision.stats.series import Series
from validator.model.arms import BASELINE
from validator.model.evidence import Evidence, TargetResult
from validator.model.samples import ProcessResult
from validator.reports import numbers
from validator.reports.escape import strip_controls, truncate_text
from validator.reports.svg import Chart, Mark
from validator.reports.view import View
from validator.system.templating import render_template

TimedProcesses = list[tuple[int, ProcessResult, float]]  # index in the run, and relative score


def render_page(result: TargetResult) -> str:
    """Return the page for `result`."""
    view, timed = View(result), _compute_relative_scores(result.evidence)
    charts = [
        _plot_intervals(view),
        _plot_claims(view),
        _plot_distributions(view, timed),
        *_plot_timeline(view, timed),
        _plot_cases(view),
        _plot_pareto_front(view),
    ]
    charts = [chart for chart in charts if chart.marks]
    page = render_template("report/report.html.j2", view=view, charts=charts, numbers=numbers)
    return strip_controls(page)


def _get_style(view: View, arm: str) -> str:
    if arm == BASELINE:
        return "baseline"
    return "kept" if view.evidence.verdict and view.evidence.verdict.winner == arm else "other"


def _compute_relative_scores(evidence: Evidence) -> TimedProcesses:
    """Return each timed process's score, relative to the baseline's median score."""
    if not evidence.cases:
        return []
    series = Series(evidence.cases)
    results = ((round_, result) for round_ in evidence.rounds for result in round_.processes)
    logs = [
        (index, result, math.log(series.compute_score(result)))
        for index, (round_, result) in enumerate(results, start=1)
        if round_.is_timed and not result.failure
    ]
    baseline_median = np.median([log for _, result, log in logs if result.arm == BASELINE] or [0])
    return [(index, result, float(np.expm1(log - baseline_median))) for index, result, log in logs]


def _plot_intervals(view: View) -> Chart:
    rows = [(row, row.outcome.interval) for row in view.rows if row.outcome.interval]
    chart = Chart(
        "Gain against the threshold",
        "gain over the baseline",
        caption="A pass needs the whole interval to the right of the threshold.",
        percent="x",
        rows=[truncate_text(row.arm.label, 18) for row, _ in rows],
        x_rules={"": 0.0, f"threshold {view.threshold}": view.evidence.rules.threshold},
    )
    for y, (row, interval) in enumerate(rows):
        style, tooltip = _get_style(view, row.arm.id), f"{row.measured} {row.outcome.decision}"
        chart.marks.append(Mark(style, interval.low, y, (interval.high, y)))
        chart.marks.append(Mark(style, interval.gain, y, tooltip=tooltip))
    return chart


def _plot_claims(view: View) -> Chart:
    caption = "Dots below the line gained less than the search claimed."
    chart = Chart("Claimed and measured gain", "claimed by the search", "measured", caption, "xy")
    for row in view.rows:
        claimed, interval = row.arm.claimed_gain, row.outcome.interval
        if claimed is not None and interval:
            style = _get_style(view, row.arm.id)
            chart.marks.append(Mark(style, claimed, interval.low, (claimed, interval.high)))
            chart.marks.append(Mark(style, claimed, interval.gain, tooltip=row.arm.label))
    if claims := [mark.x for mark in chart.marks]:
        low, high = min(0, *claims), max(0, *claims)
        chart.marks.insert(0, Mark("rule", low, low, (high, high)))
    return chart


def _plot_distributions(view: View, timed: TimedProcesses) -> Chart:
    scores = defaultdict(list)
    for _, result, score in timed:
        scores[result.arm].append(score)
    labels = {BASELINE: BASELINE} | {row.arm.id: row.arm.label for row in view.rows}
    arms = [arm for arm in labels if arm in scores]
    chart = Chart(
        "Benchmark processes by arm",
        f"process mean against the baseline's median ({view.direction} is better)",
        caption="One dot for each process. The bar spans from p5 to p95.",
        percent="x",
        rows=[truncate_text(labels[arm], 18) for arm in arms],
        x_rules={"": 0.0},
    )
    for y, arm in enumerate(arms):
        style = _get_style(view, arm)
        low, high = np.percentile(scores[arm], [5, 95]).tolist()
        chart.marks.append(Mark(f"{style} band", low, y, (high, y)))
        for index, score in enumerate(scores[arm]):
            # Steps of the golden ratio spread the dots evenly, and deterministically.
            chart.marks.append(Mark(f"{style} small", score, y + (index * 0.618 % 1 - 0.5) / 2))
    return chart


def _plot_timeline(view: View, timed: TimedProcesses) -> Iterator[Chart]:
    x_range = (1, len(view.evidence.processes))
    caption = "Excludes the first process after a build. Arms are interleaved to cancel drift."
    chart = Chart("Benchmark processes over time", "process", "against baseline", caption, "y")
    chart.x_range, chart.y_rules = x_range, {"": 0.0}
    for index, result, score in timed:
        chart.marks.append(Mark(f"{_get_style(view, result.arm)} small", index, score))
    yield chart
    for title, unit, name in (
        ("Clock", "MHz", "min_clock_mhz"),
        ("Temperature", "°C", "temperature_c"),
    ):
        values = ((index, getattr(result.telemetry, name, None)) for index, result, _ in timed)
        marks = [Mark("baseline small", index, value) for index, value in values if value]
        yield Chart(title, "process", unit, plot_height=90, marks=marks, x_range=x_range)


def _plot_cases(view: View) -> Chart:
    limit = view.evidence.rules.min_case_gain
    chart = Chart("Cases", "case, worst first", "gain", percent="y")
    chart.y_rules = {"": 0.0, "allowed slowdown": limit}
    row = next((row for row in view.rows if row.cases), None)
    if row and len(view.cases) > 1:
        chart.caption = f"For {row.arm.label}."
        for x, case in enumerate(row.cases, start=1):
            style = "bad" if case.low < limit else _get_style(view, row.arm.id)
            chart.marks.append(Mark(f"{style} small", x, case.low, (x, case.high)))
            tooltip = f"{case.name} {numbers.format_percent(case.gain)}"
            chart.marks.append(Mark(f"{style} small", x, case.gain, tooltip=tooltip))
    return chart


def _plot_pareto_front(view: View) -> Chart:
    caption = "The search's scores. Large dots were measured; small ones were not."
    chart = Chart("Pareto front", "score_1 (search)", "score_2 (search)", caption)
    chart.marks = [Mark("baseline small", x, y) for x, y, *_ in view.evidence.pareto_front]
    for row in view.rows:
        if len(row.arm.scores) > 1:
            x, y, *_ = row.arm.scores
            tooltip = f"{row.arm.label}: measured {row.measured}"
            chart.marks.append(Mark(_get_style(view, row.arm.id), x, y, tooltip=tooltip))
    return chart

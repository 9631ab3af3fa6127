"""A search's results CSV, in CompileIQ's format, and its plot."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterable

from validator.candidates.params import FAILED_SCORE, format_params
from validator.model.arms import Candidate
from validator.reports.svg import Chart, Mark
from validator.search.trial_log import TrialLog
from validator.system.templating import render_template

HEADER = ("metadata", "generation", "score_1", "params")
MIN_PLOTTED_GAIN = -0.2  # far slower candidates would flatten the rest


def format_results(
    log: TrialLog, compute_score: Callable[[float], float], unscored: Iterable[Candidate]
) -> bytes:
    """Return the CSV: the baseline, each distinct machine code, the failures and `unscored`.

    A duplicate would take one of the rows that `run` measures, so only its original is listed.
    """
    # In this order, a candidate that another thread adds meanwhile is not omitted.
    trials, gains, text = log.list_trials(), log.estimate_gains(), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")

    def write_row(metadata: object, generation: int, score: str, params: object) -> None:
        writer.writerow([json.dumps(metadata), generation, score, json.dumps(params)])

    writer.writerow(HEADER)
    write_row({}, 0, f"{compute_score(0):.9g}", {})
    for arm in sorted(gains, key=lambda arm: (-gains[arm], arm)):
        trial, metadata = log.trials[arm], {"gain": round(math.expm1(gains[arm]), 6)}
        write_row(metadata, trial.generation, f"{compute_score(gains[arm]):.9g}", trial.params)
    for trial in trials:
        if trial.reason and not trial.same_as:
            write_row({"failure": trial.reason}, trial.generation, FAILED_SCORE, trial.params)
    listed_arms = {trial.arm for trial in trials}
    for candidate in unscored:
        if candidate.arm.id not in listed_arms:
            write_row({}, 0, "", format_params(candidate))
    return text.getvalue().encode()


def render_plot(log: TrialLog, target_name: str, threshold: float) -> bytes:
    """Return an SVG of each candidate's gain, and the best so far, against the number tried."""
    estimates, trials = log.estimate_gains(), log.list_trials()
    repeated = log.list_remeasured_arms()
    title = f"{target_name}: gain against candidates tried"
    chart = Chart(title, "Candidates tried", "Gain", percent="y", x_range=(0, len(trials)))
    chart.y_rules = {"": 0.0, "threshold": threshold}
    corner = (0, 0.0)  # where the best gain last rose
    for number, trial in enumerate(trials, start=1):
        if trial.gain is None:
            continue
        gain = math.expm1(estimates.get(trial.same_as or trial.arm, 0))
        style = "win" if trial.arm in repeated else "timing small"
        tooltip = f"{trial.arm}: {gain:+.2%}"
        chart.marks.append(Mark(style, number, max(gain, MIN_PLOTTED_GAIN), tooltip=tooltip))
        if gain > corner[1]:
            chart.marks.append(Mark("passed", *corner, end=(number, corner[1])))
            chart.marks.append(Mark("passed", number, corner[1], end=(number, gain)))
            corner = (number, gain)
    chart.marks.append(Mark("passed", *corner, end=(len(trials), corner[1])))
    legend = {"win": "measured twice", "passed": "best so far"}
    return render_template("report/trend.svg.j2", chart=chart, legend=legend).encode()

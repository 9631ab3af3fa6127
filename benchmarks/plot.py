"""Plot the share of runs that have found the true winner against the process count."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.cells import Cell, CellResult
from benchmarks.other_rules import THRESHOLD


def plot_power(results: Mapping[Cell, CellResult], gains: Sequence[float], path: Path) -> None:
    from matplotlib.figure import Figure

    cells = [cell for cell in results if cell.gains == gains]
    trace_names = list(dict.fromkeys(cell.trace_name for cell in cells))
    figure = Figure(figsize=(3.6 * len(trace_names), 3.8), layout="constrained")
    panels = dict(
        zip(
            trace_names,
            figure.subplots(1, len(trace_names), sharey=True, squeeze=False)[0],
            strict=True,
        )
    )
    limits = np.geomspace(4, 2500, 400)
    for cell in cells:
        result, panel = results[cell], panels[cell.trace_name]
        power = [
            100 * (result.passed & (result.process_counts <= limit)).mean() for limit in limits
        ]
        false_rate = results[
            Cell(cell.trace_name, (THRESHOLD,) * len(gains), cell.rule)
        ].passed.mean()
        style = {"lw": 2.6} if cell.rule == "acf-gate" else {"lw": 1.3}
        panel.semilogx(limits, power, label=f"{cell.rule} ({false_rate:.1%})", **style)
        panel.set(title=cell.trace_name, xlabel="benchmark processes")
    for panel in panels.values():
        panel.grid(alpha=0.3)
        panel.legend(
            title="rule (false passes)",
            loc="upper center",
            bbox_to_anchor=(0.5, -0.2),
            fontsize=8,
            ncols=2,
            frameon=False,
            title_fontsize=8,
        )
    panels[trace_names[0]].set_ylabel(f"runs that found the {gains[0]:.0%} gain, %")
    figure.savefig(path, dpi=110)

"""Replay noise traces with known gains through acf-gate and four other rules; print Markdown."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import noise, search
from benchmarks.cells import RULES, Cell, CellResult, make_single_winner_gains, replay_cell
from benchmarks.other_rules import THRESHOLD
from benchmarks.plot import plot_power
from benchmarks.replay import ReplayOptions
from validator.decision.stats.ranks import Vector

SCENARIOS = {
    "None faster": make_single_winner_gains(0.0),
    "All at 1%": (THRESHOLD,) * 5,
    "One at 2%": make_single_winner_gains(0.02),
    "One at 3%": make_single_winner_gains(0.03),
    "One at 5%": make_single_winner_gains(0.05),
}
# Modules that can also be run alone, some with flags of their own.
STANDALONE_PARTS = (
    "live wall scores reading interfaces status loader "
    "search_rate base_comparison carry_over library"
).split()
Table = Mapping[str, Mapping[str, Cell]]


def make_rule_table(traces: Sequence[str]) -> Table:
    return {
        f"{trace}: {rule}": {
            scenario: Cell(trace, gains, rule) for scenario, gains in SCENARIOS.items()
        }
        for trace in traces
        for rule in RULES
    }


def make_gate_table(
    traces: Sequence[str], columns: Mapping[str, tuple[Sequence[float], ReplayOptions]]
) -> Table:
    return {
        trace: {
            name: Cell(trace, gains, options=options) for name, (gains, options) in columns.items()
        }
        for trace in traces
    }


def make_false_pass_table(traces: Sequence[str]) -> Table:
    """Return cells with every candidate at the threshold, where a false pass is likeliest."""
    columns = {
        "1 candidate": (1, ReplayOptions()),
        "5": (5, ReplayOptions()),
        "50": (50, ReplayOptions()),
        "5, single scores": (5, ReplayOptions(trial_count=1)),
        "1, ten cases": (1, ReplayOptions(case_count=10)),
        "1, 2% timer": (1, ReplayOptions(tick=0.02)),
    }
    return make_gate_table(
        traces,
        {name: ((THRESHOLD,) * count, options) for name, (count, options) in columns.items()},
    )


def make_power_table(traces: Sequence[str]) -> Table:
    columns = {
        "3%, alone": (make_single_winner_gains(0.03, 1), ReplayOptions()),
        "3% among 5": (make_single_winner_gains(0.03), ReplayOptions()),
        "5% among 50": (make_single_winner_gains(0.05, 50), ReplayOptions()),
        "3%, single scores": (make_single_winner_gains(0.03), ReplayOptions(trial_count=1)),
        "3%, ten cases": (make_single_winner_gains(0.03), ReplayOptions(case_count=10)),
        "5%, 2% timer": (make_single_winner_gains(0.05), ReplayOptions(tick=0.02)),
    }
    return make_gate_table(traces, columns)


def make_fault_table(traces: Sequence[str]) -> Table:
    """Return cells with configurations 2% apart, or faults. Only the fourth column should pass."""
    at_threshold = (THRESHOLD,) * 5
    columns = {
        "All at 1%, two configurations": (at_threshold, ReplayOptions(config_count=2)),
        "Three configurations": (at_threshold, ReplayOptions(config_count=3)),
        "A continuum": (at_threshold, ReplayOptions(config_count=-1)),
        "One at 10%, three configurations": (
            make_single_winner_gains(0.1),
            ReplayOptions(config_count=3),
        ),
        "3%, wrong 1 time in 20": (
            make_single_winner_gains(0.03),
            ReplayOptions(wrong_result_rate=0.05),
        ),
        "3%, twice as slow 1 in 20": (
            make_single_winner_gains(0.03),
            ReplayOptions(slow_process_rate=0.05),
        ),
    }
    return make_gate_table(traces, columns)


def print_search_table(traces: Mapping[str, Vector], replay_count: int, seed: int) -> None:
    print("\n## A whole search\n\n| | `top = 5` | `auto` | `auto`, leaders measured again |")
    print("|---|--:|--:|--:|")
    for name, trace in traces.items():
        cells = (
            search.replay_search(trace, top, replay_count, seed, remeasure)
            for top, remeasure in [(5, False), (None, False), (None, True)]
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_table(
    title: str, table: Table, submit_cell: Callable[[Cell], Callable[[], CellResult]]
) -> dict[Cell, CellResult]:
    pending = {cell: submit_cell(cell) for row in table.values() for cell in row.values()}
    columns = list(next(iter(table.values())))
    print(f"\n## {title}\n\n| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, row in table.items():
        print(
            f"| {name} | {' | '.join(str(pending[cell]()) for cell in row.values())} |", flush=True
        )
    return {cell: result() for cell, result in pending.items()}


def main() -> None:
    parts = ("rules", "false-passes", "power", "faults", "search", *STANDALONE_PARTS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--replays", type=int, default=2000, help="for each cell")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument(
        "--tape",
        type=Path,
        action="append",
        dest="traces",
        help="a noise trace to use in place of the defaults",
    )
    parser.add_argument("--plot", type=Path, help="picture of power against process count")
    arguments = parser.parse_args()
    requested = arguments.only or parts

    rng = np.random.default_rng(arguments.seed)
    models = {name: model(rng) for name, model in noise.MODELS.items()}
    if arguments.traces:
        main_traces = stress_traces = noise.read_traces(arguments.traces)
    else:
        main_traces = noise.read_second_halves() or {
            name: models[name] for name in ("quiet", "rough")
        }
        stress_traces = models
    traces = {**main_traces, **stress_traces}
    for name, trace in traces.items():
        print(f"{name}: process means deviate by {np.log(trace.mean(axis=1)).std():.1%}")
    print(
        "\nA cell: runs that pass (with any true winner), then mean processes + those of the soak."
    )

    with ProcessPoolExecutor() as pool:

        @cache  # some cells appear in two tables
        def submit_cell(cell: Cell) -> Callable[[], CellResult]:
            return pool.submit(
                replay_cell, traces[cell.trace_name], cell, arguments.replays, arguments.seed
            ).result

        if "rules" in requested:
            results = print_table(
                "Five rules, five candidates", make_rule_table(list(main_traces)), submit_cell
            )
            if arguments.plot:
                plot_power(results, SCENARIOS["One at 2%"], arguments.plot)
        if "false-passes" in requested:
            print_table("False passes", make_false_pass_table(list(stress_traces)), submit_cell)
        if "power" in requested:
            print_table("Gains found", make_power_table(list(stress_traces)), submit_cell)
        if "faults" in requested:
            print_table(
                "Autotuner variation and intermittent faults",
                make_fault_table(list(main_traces)),
                submit_cell,
            )
    if "search" in requested:
        print_search_table(main_traces, arguments.replays, arguments.seed)
    for part in STANDALONE_PARTS:
        if part in requested:
            subprocess.run([sys.executable, "-m", f"benchmarks.{part}"], check=True)


if __name__ == "__main__":
    main()

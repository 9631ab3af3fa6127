"""One cell of a results table: replays of one rule on one noise trace, with known gains."""

import zlib
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field

import numpy as np

from benchmarks.other_rules import OTHER_RULES, THRESHOLD
from benchmarks.replay import ReplayOptions, TraceReplay, select_with_acf_gate
from validator.decision.stats.ranks import Vector

RULES = {"acf-gate": select_with_acf_gate, **OTHER_RULES}


@dataclass(frozen=True)
class Cell:
    trace_name: str
    gains: Sequence[float]
    rule: str = "acf-gate"
    options: ReplayOptions = field(default_factory=ReplayOptions)


@dataclass(frozen=True)
class CellResult:
    """Arrays with an element for each replay."""

    passed: Vector  # with the true winner, if there is one
    process_counts: Vector
    soak_counts: Vector  # the part of `process_counts` that the soak took

    def __str__(self) -> str:
        soak_count = self.soak_counts.mean()
        soak = f" + {soak_count:.0f}" if soak_count >= 0.5 else ""
        return f"{self.passed.mean():.1%}, {self.process_counts.mean() - soak_count:,.0f}{soak}"


def make_single_winner_gains(gain: float, candidate_count: int = 5) -> tuple[float, ...]:
    """Return the gains of `candidate_count` candidates: `gain` for the first, 0 for the others."""
    return (gain, *[0.0] * (candidate_count - 1))


def replay_cell(trace: Vector, cell: Cell, replay_count: int, seed: int) -> CellResult:
    key = (seed, cell.trace_name, cell.gains, astuple(cell.options))
    first_seed = zlib.crc32(repr(key).encode())
    gains = {f"c{index}": gain for index, gain in enumerate(cell.gains)}
    rows = []
    for index in range(replay_count):
        replay = TraceReplay(trace, gains, cell.options, first_seed + index)
        winner = RULES[cell.rule](replay)
        passed = winner == "c0" if cell.gains[0] > THRESHOLD else winner is not None
        rows.append((passed, replay.process_count, replay.soak_count))
    return CellResult(*map(np.array, zip(*rows, strict=True)))

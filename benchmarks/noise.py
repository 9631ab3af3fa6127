"""Noise traces: a row per benchmark process of an unchanged program, a column per trial."""

import gzip
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.random import Generator

from tests.support.project import SHARED
from validator.decision.stats.ranks import Vector

PROCESS_COUNT, TRIAL_COUNT = 6000, 100
EXTERNAL_TRACES = ("gpu-long", "gpu-medium", "gpu-short", "modelled-quiet", "modelled-rough")


def _generate_trace(rng: Generator, offset_deviation: float, drift: float) -> Vector:
    """Return a trace with per-process offsets, slow drift, trial jitter and rare spikes."""
    drift_curve = np.convolve(rng.normal(size=PROCESS_COUNT + 499), 0.99 ** np.arange(500), "valid")
    offsets = drift * drift_curve / drift_curve.std() + rng.normal(
        0, offset_deviation, PROCESS_COUNT
    )
    shape = (PROCESS_COUNT, TRIAL_COUNT)
    spikes = (rng.random(shape) < 0.005) * rng.exponential(0.08, shape)
    return np.exp(offsets[:, None] + rng.normal(0, 0.006, shape) + spikes)


def generate_quiet(rng: Generator) -> Vector:
    return _generate_trace(rng, 0.0033, 0.0033)


def generate_rough(rng: Generator) -> Vector:
    return _generate_trace(rng, 0.0154, 0.0137)


def _make_scaled_model(
    scale: Callable[[Vector, Generator], Vector],
) -> Callable[[Generator], Vector]:
    """Return a model of quiet noise in which `scale` gives a factor for each process index."""
    indices = np.arange(PROCESS_COUNT, dtype=float)
    return lambda rng: generate_quiet(rng) * scale(indices, rng)[:, None]


MODELS: dict[str, Callable[[Generator], Vector]] = {
    "quiet": generate_quiet,
    "rough": generate_rough,
    "steady drift": _make_scaled_model(lambda indices, _: 1.001 ** abs(indices % 2000 - 1000)),
    "step": _make_scaled_model(lambda indices, _: 1 + 0.1 * (indices // 40 % 2)),
    "periodic load": _make_scaled_model(
        lambda indices, _: 1 + 0.03 * (indices % 2) + 0.02 * (indices % 6 == 0)
    ),
    "two-level processes": _make_scaled_model(
        lambda indices, rng: 1 + 0.05 * (rng.random(len(indices)) < 0.4)
    ),
    "heavy tails": _make_scaled_model(
        lambda indices, rng: 1 + 0.005 * rng.pareto(1.3, len(indices))
    ),
    "constant scores": lambda _: np.ones((PROCESS_COUNT, TRIAL_COUNT)),
}


def read_trace(path: Path) -> Vector:
    """Return the trace in `path`, which has gzipped JSON lines of `{"samples": [...]}`."""
    with gzip.open(path, "rt") as lines:
        return np.array([json.loads(line)["samples"] for line in lines])


def read_traces(paths: Iterable[Path]) -> dict[str, Vector]:
    """Return the traces in `paths`, by file name."""
    return {path.name.partition(".")[0]: read_trace(path) for path in paths}


def read_second_halves() -> dict[str, Vector]:
    """Return the half of each external trace that was not used for tuning, if present."""
    paths = (SHARED / "noise" / f"{name}.jsonl.gz" for name in EXTERNAL_TRACES)
    traces = read_traces(path for path in paths if path.exists())
    return {name: trace[len(trace) // 2 :] for name, trace in traces.items()}


@contextmanager
def load_all_cores() -> Iterator[None]:
    spin = [sys.executable, "-c", "while True: pass"]
    spinners = [subprocess.Popen(spin) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()

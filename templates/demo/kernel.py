"""A stand-in for a GPU kernel: evaluates a polynomial in the way that ACF_FILE selects."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

COEFFICIENTS = [1 / (power + 1) for power in range(24)]
POINTS = [index / 100 for index in range(1, 100)]


def sum_powers(x: float) -> float:
    """The baseline: one power for each term."""
    total = 0.0
    for power, coefficient in enumerate(COEFFICIENTS):
        total += coefficient * x**power
    return total


def apply_horner(x: float) -> float:
    """A faster evaluation, by Horner's rule."""
    total = 0.0
    for coefficient in reversed(COEFFICIENTS):
        total = total * x + coefficient
    return total


def skip_terms(x: float) -> float:
    """Faster still, and wrong."""
    return sum(coefficient * x**power for power, coefficient in enumerate(COEFFICIENTS[:4]))


def abort_process(x: float) -> float:
    """Exit with an error."""
    sys.exit("illegal memory access (a stand-in)")


def compile_kernel() -> Callable[[float], float]:
    """Return the kernel that ACF_FILE selects. Like ptxas, reject an invalid file."""
    if not (path := os.environ.get("ACF_FILE")):
        return sum_powers
    kernels = {
        "no-effect": sum_powers,
        "horner": apply_horner,
        "skip-terms": skip_terms,
        "crash": abort_process,
    }
    choice = Path(path).read_text().removeprefix("stand-in ")
    return kernels.get(choice) or sys.exit(f"{path} is not a stand-in control file")


def time_trial(kernel: Callable[[float], float]) -> float:
    """Return the microseconds that one pass over the points takes."""
    # CPU time, which other programs on the machine disturb less than they do the wall clock.
    start = time.thread_time_ns()
    for x in POINTS:
        kernel(x)
    return (time.thread_time_ns() - start) / 1000


def main() -> None:
    """Print the samples, or with --check, exit 0 if the results are correct."""
    kernel = compile_kernel()
    if "--check" in sys.argv:
        error = max(abs(kernel(x) - sum_powers(x)) for x in POINTS)
        sys.exit(f"off by {error:.3g}" if error > 1e-9 else 0)
    warmup, trials = int(os.environ["ACF_GATE_WARMUP"]), int(os.environ["ACF_GATE_TRIALS"])
    samples = [time_trial(kernel) for _ in range(warmup + trials)][warmup:]
    print(json.dumps({"case": "degree 23", "unit": "us", "samples": samples}))


if __name__ == "__main__":
    main()

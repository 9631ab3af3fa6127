"""The errors that end a run without a verdict, and their messages."""

import traceback

from validator.redact import redact_secrets


class GateError(Exception):
    """No verdict was reached. `code` is stable across releases; `output` is a command's."""

    def __init__(self, code: str, cause: str, remedy: str, output: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.code, self.output = code, output


class BaselineUnstableError(GateError):
    """The baseline succeeded during preparation and failed later."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(
            "baseline-unstable",
            f"The baseline failed during measurement. {message}",
            "Make `benchmark` and `check` reliable without an ACF, then rerun.",
            output,
        )


class BudgetTooSmallError(GateError):
    """`budget` is shorter than the smallest test that can confirm a gain."""

    def __init__(self, budget: float, pair_count: int, required_seconds: int) -> None:
        super().__init__(
            "budget-too-small",
            f"A `budget` of {budget:g} s is too short for the minimum of {pair_count} pairs, "
            f"which needs about {required_seconds} s.",
            "Raise `budget`, or report more trials in each benchmark process.",
        )


class GpuInterferenceError(GateError):
    """Telemetry invalidated consecutive rounds, or explains a failed process."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            "gpu-interference",
            f"Interference on the GPU ({cause}) invalidated the measurements.",
            "Stop other work on this GPU, check its cooling and power, then rerun.",
        )


class OutlierDominatedError(GateError):
    """Outliers dominate the mean of both arms."""

    def __init__(self, max_ratio: float) -> None:
        super().__init__(
            "outlier-dominated",
            f"Outliers dominate the baseline's mean: the slowest trial took {max_ratio:,.0f} times "
            "the median.",
            "Time on the GPU with events, warm up first, and keep other work off the machine. "
            "Or report each process's median, and set `trials-per-launch`.",
        )


class Interrupted(KeyboardInterrupt):
    """SIGINT, SIGTERM or SIGHUP was received."""


def describe_error(error: Exception) -> tuple[str, str]:
    """Return a message that ends in the error code, and the output to show below it."""
    if isinstance(error, GateError):
        return f"{redact_secrets(str(error))} [{error.code}]", error.output
    if isinstance(error, OSError):
        remedy = "Check the path, its permissions and the free disk space."
        return describe_error(GateError("os-error", f"{error}.", remedy))
    if isinstance(error, MemoryError):
        remedy = "Add memory, or report fewer samples."
        return describe_error(GateError("out-of-memory", "The gate ran out of memory.", remedy))
    trace = redact_secrets("".join(traceback.format_exception(error)))
    return "Internal error. Please report it with the traceback below. [internal-error]", trace

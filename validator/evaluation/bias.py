"""Keeping an accidental difference between arms from biasing their comparison.

Such a difference must also differ between pairs, where it is only noise. So no process sees the
files of an earlier one, and a build that may vary is repeated for every pair.
"""

from collections.abc import Sequence
from pathlib import PurePath

from validator.binding.compile_log import CompileLog
from validator.compilation.compiled import BuildInspection
from validator.errors import GateError
from validator.model.builds import Build

QUICK_BUILD_SECONDS = 1.0  # a faster build is repeated for every pair, reproducible or not
# Files are of one kind if they share a suffix and this many leading directories.
KIND_DEPTHS = {".": 2, "~": 3}


class BuildVariation:
    """Whether each pair needs its own builds, according to the builds so far."""

    def __init__(self) -> None:
        self.cause = ""  # why two builds of one arm may differ
        self.needs_rebuilds = False
        self._digests: dict[str, str] = {}

    def add_build(self, build: Build, compiled: BuildInspection) -> None:
        """Take into account one run of the `build` command, which produced `compiled`."""
        if self.cause:
            return
        if self._digests.setdefault(build.arm, compiled.digest) != compiled.digest:
            self.cause = "two builds of one arm came out differently"
        elif record := compiled.autotuner_record:
            self.cause = f"`build` leaves an autotuner's record, `{PurePath(record).name}`"
        self.needs_rebuilds |= bool(self.cause) or build.seconds < QUICK_BUILD_SECONDS


def require_autotuning(log: CompileLog) -> None:
    """Raise unless the process with `log` autotuned, as the first one of its arm did."""
    if log.is_observed and not log.has_autotuning:
        raise GateError(
            "stale-autotuner-state",
            "The first `benchmark` process ran an autotuner, and a later one did not. Its choice "
            "is cached where the gate cannot revert it, which would bias every pair.",
            "Pin the configuration, or leave TRITON_CACHE_DIR, TORCHINDUCTOR_CACHE_DIR and "
            "HELION_CACHE_DIR as the gate sets them, and keep any other cache in ACF_GATE_DIR.",
        )


def require_symmetric_writes(candidate_paths: Sequence[str], baseline_paths: Sequence[str]) -> None:
    """Raise if a candidate writes a kind of file in the tree or HOME, and the baseline does not.

    The baseline may then be reading a configuration that an autotuner cached in a manual run.
    """

    def group_by_kind(paths: Sequence[str]) -> dict[tuple[str, ...], str]:
        kinds = {}
        for path in sorted(paths, reverse=True):
            parts = path.split("/")[:-1]
            if depth := KIND_DEPTHS.get(path.partition("/")[0]):
                kinds[*parts[:depth], PurePath(path).suffix] = path
        return kinds

    baseline_kinds = group_by_kind(baseline_paths)
    for kind, path in group_by_kind(candidate_paths).items():
        if kind not in baseline_kinds:
            raise GateError(
                "stale-autotuner-state",
                f"A candidate's benchmark writes {path}, and the baseline's writes no such file. "
                "The baseline may be reading a cached autotuner configuration, which would bias "
                "every pair.",
                "Delete the files of earlier runs beside it, or keep such files in ACF_GATE_DIR.",
            )

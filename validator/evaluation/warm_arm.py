"""Running many candidates' cubins in one build, whose Triton cache stays warm.

Before each command, the cached cubins of the bound kernels are replaced. The wrapper returns the
same cubins on a cache miss, and the command's compile log must show that they were what ran.
"""

import json
import logging
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from validator.compilation.builder import TRACE_LOG
from validator.compilation.caches import CACHE_VARIABLES
from validator.evaluation.assembler import Assembly
from validator.evaluation.evaluator import Evaluator
from validator.evaluation.propagation import INVALID_CANDIDATE
from validator.model.arms import compute_sha256
from validator.model.builds import Build
from validator.model.samples import ProcessResult
from validator.system.commands import ACF_REJECTION
from validator.templates.acf_loader import COMPILE_LOG_VARIABLE

logger = logging.getLogger(__name__)

# Its ACF is invalid, so that a unit with no cubin to substitute fails instead of being assembled.
PLACEHOLDER = INVALID_CANDIDATE.replace_arm(id="warm")
MAX_UNVERIFIED_COUNT = 2  # consecutive candidates, after which each gets its own build
# A command launched every substituted cubin, only some, or loaded another cubin of such a kernel.
type LaunchStatus = Literal["verified", "incomplete", "stale"]


class WarmArm:
    """One arm of `evaluator` that runs whichever assembly it is given."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._build: Build | None = None
        self._cubin_paths: dict[str, Path] = {}  # that the wrapper returns, by `cubin_key`
        self._keys_by_hash: dict[str, str] = {}  # of every cubin that the cache may hold
        self._unverified_count = 0

    def accepts(self, assembly: Assembly) -> bool:
        """Return whether `assembly` has only JIT kernels, and substitution works for them."""
        is_observed = all(unit.usage == "launched" for unit in assembly.units)
        return is_observed and self._unverified_count < MAX_UNVERIFIED_COUNT

    def evaluate(self, arm: str, assembly: Assembly, with_check: bool) -> ProcessResult | None:
        """Benchmark and check `assembly`. Return None unless its cubins were what ran."""
        if not self.accepts(assembly):
            return None
        evaluator = self._evaluator
        build = self._install_cubins(assembly)
        if build.failure:
            self._build = None
            self._record_fallback("`build` failed")
            return None
        result, status = self._run_command(build, assembly, evaluator.measure_build)
        needs_check = with_check and evaluator.settings.has_check_command
        if needs_check and status == "verified" and not result.failure:
            failure, status = self._run_command(build, assembly, evaluator.run_check)
            result = replace(result, failure=failure, check_count=1)
        is_valid = status == "verified"
        if result.failure:  # it may have preceded a launch
            is_valid = status != "stale" and not ACF_REJECTION.search(result.failure.output)
        if not is_valid:
            self._record_fallback("a command did not launch the substituted cubins")
            return None
        if not result.failure:
            self._unverified_count = 0
        return replace(result, arm=arm)

    def _record_fallback(self, cause: str) -> None:
        self._unverified_count += 1
        logger.info("A candidate needs its own build: in the warm arm, %s.", cause)

    def _install_cubins(self, assembly: Assembly) -> Build:
        for key, source in assembly.cubins.items():
            self._cubin_paths[key] = self._evaluator.scratch / f"warm-{key}.cubin"
            shutil.copyfile(source, self._cubin_paths[key])
            self._keys_by_hash[compute_sha256(source.read_bytes())] = key
        if not self._build:
            cubins = {PLACEHOLDER.arm.id: self._cubin_paths}
            (self._build,) = self._evaluator.build_candidates([PLACEHOLDER], cubins=cubins)
        return self._build

    def _run_command[T](
        self, build: Build, assembly: Assembly, run: Callable[[Build], T]
    ) -> tuple[T, LaunchStatus]:
        """Return the result of `run`, and whether its command launched the cubins of `assembly`."""
        builder = self._evaluator.builder
        # Each time, since the end of a command restores the cache entries that `build` wrote.
        for name in CACHE_VARIABLES:
            for path in Path(build.environment[name]).rglob("*.cubin"):
                if key := self._keys_by_hash.get(compute_sha256(path.read_bytes())):
                    shutil.copyfile(self._cubin_paths[key], path)
        expected = _record_units(Path(build.environment[COMPILE_LOG_VARIABLE]).parent, assembly)
        result = run(builder.start_trace(build))
        units = builder.read_log(build, TRACE_LOG).units
        keys = {unit.kernel.key for unit in assembly.units}
        if any(unit.kernel.key in keys and unit.cubin_path not in expected for unit in units):
            return result, "stale"
        launched = {unit.cubin_path for unit in units if unit.usage == "launched"}
        return result, "verified" if expected <= launched else "incomplete"


def _record_units(wrapper_directory: Path, assembly: Assembly) -> set[Path]:
    """Store `assembly` as the wrapper does, under each cubin's hash. Return the cubins' paths."""
    paths = set()
    for unit in assembly.units:
        cubin = unit.cubin_path.read_bytes()
        directory = wrapper_directory / "units" / compute_sha256(cubin) / unit.kernel.key
        directory.mkdir(parents=True, exist_ok=True)
        record = {"cubin_key": unit.cubin_key, "options": unit.options, "log": unit.ptxas_log}
        record |= unit.kernel.to_json() | {"applied_target": "", "explicit_acf": ""}
        (directory / "unit.json").write_text(json.dumps(record))
        (directory / "output.cubin").write_bytes(cubin)
        paths.add(directory / "output.cubin")
    return paths

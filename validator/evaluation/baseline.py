"""The baseline, which every candidate is compared with, and the conditions that it must meet."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from validator.compilation.compiled import BuildInspection
from validator.errors import GateError
from validator.gpu.devices import are_devices_hidden
from validator.gpu.monitor import Gpu
from validator.model.arms import BASELINE_ARM, Candidate
from validator.model.builds import Build
from validator.model.reasons import Failure
from validator.model.samples import ProcessResult
from validator.readers.cases import CaseSet

BASELINE_CANDIDATE = Candidate(BASELINE_ARM, None)
# The loader's copy of an ACF. One in a wrapper's directory is bound, and has its own rule.
LOADER_ACF_PATH = re.compile(r"(?:/acf-loader-[^/]+/([0-9a-f]{64})|_wrapper/[0-9a-f]{64})\.acf$")
CONTAINER_REMEDY = (
    "GitHub starts a container action without `--gpus`. Make NVIDIA's runtime Docker's default "
    "(`nvidia-ctk runtime configure --runtime=docker --set-as-default`, then restart Docker), or "
    "run in the runner's own environment with `uses: OWNER/acf-gate/native@REF`."
)
DRIVER_REMEDY = "Run on a machine where `nvidia-smi` lists a GPU."


@dataclass(frozen=True)
class Baseline:
    """The baseline's build, and the results of its first benchmark process and check."""

    build: Build
    result: ProcessResult
    cases: CaseSet
    compiled: BuildInspection
    reverted_paths: tuple[str, ...]  # files that a benchmark process writes; the next sees none
    check_seconds: float

    @property
    def seconds(self) -> float:
        """The total duration of the build, the first benchmark process and the check."""
        return self.build.seconds + self.result.seconds + self.check_seconds

    def require_valid_code(self, architecture: int, candidate_hashes: Collection[str] = ()) -> None:
        """Raise if the kernels were built with an ACF, or cannot run on `architecture`."""
        self._require_no_acf(candidate_hashes)
        self._require_architecture(architecture)

    def _require_no_acf(self, candidate_hashes: Collection[str]) -> None:
        """Allow only another target's published ACF, applied by the loader."""
        for path in sorted(
            {kernel.acf_path for kernel in self.compiled.device_code.kernels} - {""}
        ):
            match = LOADER_ACF_PATH.search(path)
            if not match or match[1] in candidate_hashes:
                raise GateError(
                    "baseline-has-acf",
                    f"The baseline was built with an ACF: {path}.",
                    "Remove the fixed --apply-controls flag from the build. Use ACF_FILE, or the "
                    "loader with this target's name.",
                )

    def _require_architecture(self, architecture: int) -> None:
        """Refuse cubins for another GPU: the driver would compile their PTX without the ACF."""
        device = self.compiled.device_code
        built_for = sorted({kernel.architecture for kernel in device.kernels})
        is_compatible = any(kernel.supports_architecture(architecture) for kernel in device.kernels)
        if architecture and (built_for or device.ptx_architectures) and not is_compatible:
            names = ", ".join(f"sm_{number}" for number in built_for) or "no GPU, as PTX alone"
            raise GateError(
                "architecture-mismatch",
                f"The kernels are compiled for {names}, but this GPU is sm_{architecture}. The "
                "driver compiles their PTX, and applies no ACF.",
                f"Build with -arch=sm_{architecture}, or CMAKE_CUDA_ARCHITECTURES={architecture}.",
            )


class BaselineError(GateError):
    """A command failed with no ACF. `advice` suggests settings for output that was not parsed."""

    def __init__(self, failure: Failure, gpu: Gpu, advice: Sequence[str] = ()) -> None:
        code, cause = "baseline-failed", f"The baseline fails, with no ACF. {failure.message}"
        remedy = "Make `build`, `benchmark` and `check` work from the repository root first."
        if are_devices_hidden():
            cause += " CUDA_VISIBLE_DEVICES hides all GPUs."
        elif not gpu.devices:
            in_container = os.environ.get("ACF_GATE_CONTAINER") == "1"
            location = "in the action's container" if in_container else "on this machine"
            code = "gpu-unavailable"
            cause = f"No NVIDIA GPU or driver was found {location}. {failure.message}"
            remedy = (
                f"{CONTAINER_REMEDY if in_container else DRIVER_REMEDY} If the project needs no "
                "GPU, fix the command: it failed with no ACF."
            )
        super().__init__(code, cause, remedy, failure.output)
        self.failure, self.advice = failure, advice

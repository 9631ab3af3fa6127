"""A unit that the wrapper saw ptxas assemble."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from validator.model.kernels import BoundKernel

# In increasing order of use. nvcc's units are always "compiled": their launches are not observed.
type Usage = Literal["compiled", "autotuned", "launched"]


@dataclass(frozen=True)
class CompiledUnit:
    """One cubin that a command assembled or loaded, with the inputs that produced it."""

    kernel: BoundKernel
    cubin_key: str
    ptx_path: Path
    cubin_path: Path
    options: tuple[str, ...]  # ptxas's arguments without the input, the output and any ACF
    ptxas_log: str
    applied_target: str  # the target whose ACF the wrapper applied, or ""
    explicit_acf: str  # an ACF that the project itself passed to ptxas, or ""
    is_selected: bool = False  # acf_apply names its source for the gated target
    usage: Usage = "compiled"
    constants: Mapping[str, str] = field(default_factory=dict)  # Triton's, with num_warps
    dynamic_shared_bytes: int = 0
    triton_version: str = ""

    def describe(self) -> str:
        """Return the entry names and the constants, for a message."""
        return self.kernel.describe(self.constants)

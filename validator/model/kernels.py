"""Compiled kernels: their identity, and which of them an arm's ACF applies to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

Frontend = Literal["triton", "nvcc"]
# Why a timed kernel gets no ACF:
#   not-checked   `check` does not run it
#   excluded      `kernels` or acf_apply leaves it out, or it has another target's ACF
#   not-recorded  in a re-check, the provenance does not list it
#   not-wrapped   it bypassed the ptxas wrapper, so only its name is known
ExclusionReason = Literal["not-checked", "excluded", "not-recorded", "not-wrapped"]
# Why a target's ACF is not bound to kernels:
#   nvcc-stage        `stage` is nvcc
#   not-wrapped       no timed kernel passed through the ptxas wrapper
#   explicit-acf      the project passes ACF_FILE to a compiler itself
#   published-unbound the re-checked provenance lists no kernels
UnboundReason = Literal["nvcc-stage", "not-wrapped", "explicit-acf", "published-unbound"]


@dataclass(frozen=True, order=True)
class BoundKernel:
    """An element of the provenance's `bound_kernels`: a Triton kernel or a translation unit."""

    architecture: str  # as ptxas names it, such as "sm_90a"
    ptx_sha256: str
    entries: tuple[str, ...]
    frontend: Frontend

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Return the kernel that `to_json` returned `data` for."""
        entries = tuple(data.get("entries", ()))
        return cls(data["architecture"], data["ptx_sha256"], entries, data["frontend"])

    def to_json(self) -> dict[str, Any]:
        """Return the form that the provenance stores and the loader reads."""
        return vars(self) | {"entries": list(self.entries)}

    @property
    def key(self) -> str:
        """The identity that the wrapper looks up."""
        return f"{self.architecture}-{self.ptx_sha256}"

    def describe(self, constants: Mapping[str, str]) -> str:
        """Return the entry names and `constants`, for a message."""
        listing = ", ".join(f"{name}={value}" for name, value in constants.items())
        return ", ".join(self.entries) + (f" ({listing})" if listing else "")


@dataclass(frozen=True)
class ResourceUsage:
    """What one entry function needs."""

    register_count: int
    stack_bytes: int
    # Only ptxas's log has these, so they are None for a cubin that the wrapper did not assemble.
    spill_store_bytes: int | None
    spill_load_bytes: int | None
    shared_bytes: int  # static, plus Triton's dynamic allocation
    instruction_count: int  # without NOP padding


@dataclass(frozen=True)
class TimedKernel:
    """A kernel that an arm's benchmark runs. Resource usage is by entry name, if it is bound."""

    kernel: BoundKernel
    constants: dict[str, str] = field(default_factory=dict)  # Triton's, with num_warps
    exclusion_reason: ExclusionReason | None = None  # None if it is bound
    resources_before: dict[str, ResourceUsage] = field(default_factory=dict)
    resources_after: dict[str, ResourceUsage] = field(default_factory=dict)

    def describe(self) -> str:
        """Return the entry names and the constants, for a message."""
        return self.kernel.describe(self.constants)


@dataclass(frozen=True)
class ArmKernels:
    """One arm's timed kernels. For an arm without an ACF, those that an ACF would be bound to."""

    timed: tuple[TimedKernel, ...] = ()
    # What the wrapper is given: also the translation units in which only `check` has their code.
    bound_kernels: tuple[BoundKernel, ...] = ()
    # Digests of the machine code of all timed kernels, with this arm's knobs. Empty if any of that
    # code is unknown.
    code_digest_before: str = ""  # without the ACF
    code_digest_after: str = ""
    compilers: tuple[str, ...] = ()  # of the timed kernels, such as "ptxas 13.3.27"

    @property
    def bound(self) -> tuple[TimedKernel, ...]:
        """The timed kernels that get the ACF."""
        return tuple(kernel for kernel in self.timed if not kernel.exclusion_reason)

    @property
    def unbound(self) -> tuple[TimedKernel, ...]:
        """The timed kernels that get no ACF."""
        return tuple(kernel for kernel in self.timed if kernel.exclusion_reason)

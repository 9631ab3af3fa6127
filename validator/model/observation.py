"""What one build of a tree compiles with its published files, and what follows from that."""

import json
from dataclasses import dataclass
from typing import Literal

from validator.model.arms import compute_sha256
from validator.model.kernels import BoundKernel
from validator.model.reasons import Failure, Reason

DIGEST_LENGTH = 24  # short enough for a commit status

# What shows that an observation has passed:
#   provenance   it equals the one that the provenance records
#   base-record  its digest is recorded with the pass of the base commit
#   base-build   the base commit has a pass, and compiles the same code with the same compilers
CarryOverSource = Literal["provenance", "base-record", "base-build"]
OutdatedCause = Literal["kernel-changed", "some-kernels-changed", "compiler-missing"]


@dataclass(frozen=True)
class CodeObservation:
    """One benchmark process, and at most one `check`, of a target as production builds it."""

    arm: str  # the id of the published files, or BASELINE if production loads none
    code_digest: str  # of the machine code of all timed kernels; empty if unknown
    compilers: tuple[str, ...]
    case_names: tuple[str, ...]
    settings_digest: str
    applied_kernels: tuple[BoundKernel, ...] = ()  # those that got the published ACF
    is_checked: bool = False
    failure: Failure | None = None

    @property
    def digest(self) -> str:
        """The digest of everything that a pass depends on. Empty if the code is unknown."""
        fields = [self.arm, self.code_digest, self.compilers, self.case_names, self.settings_digest]
        digest = compute_sha256(json.dumps(fields).encode())[:DIGEST_LENGTH]
        return digest if self.code_digest else ""

    @property
    def blocking_failure(self) -> Failure | None:
        """`failure`, unless it only shows that `check` did not launch a tuned kernel."""
        return self.failure if self.failure and self.failure.reason != Reason.NOT_CHECKED else None

    def has_same_code(self, other: CodeObservation) -> bool:
        """Return whether both are known to time the same machine code on the same cases."""
        return bool(self.code_digest) and (
            (self.code_digest, self.case_names) == (other.code_digest, other.case_names)
        )


@dataclass(frozen=True)
class CarryOver:
    """An earlier pass that holds for the observed code."""

    source: CarryOverSource
    commit: str  # of that pass
    observation_digest: str
    gain: float | None  # from the provenance


@dataclass(frozen=True)
class OutdatedAcf:
    """A published ACF that production does not apply to some or all of its bound kernels."""

    cause: OutdatedCause
    sha256: str
    ptxas_release: str  # the ACF's
    lost_gain: float | None  # from the provenance; an upper bound if a part still applies
    missing_kernels: tuple[BoundKernel, ...]

    @property
    def is_partial(self) -> bool:
        """Whether the ACF still applies to other bound kernels."""
        return self.cause == "some-kernels-changed"

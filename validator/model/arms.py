"""The configurations that are measured: the baseline, the candidates and the published ACF."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

BASELINE = "baseline"
MAX_ACF_BYTES = 8 * 2**20
Role = Literal["baseline", "candidate", "shipped", "edited", "part"]
PUBLISHED: Role = "shipped"  # the stored role and label of the published files
Knobs = dict[str, Any]


def compute_sha256(data: bytes) -> str:
    """Return the SHA-256 of `data` in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def compute_arm_id(acf_sha256: str, knobs: Knobs | None) -> str:
    """Return an id that depends only on `acf_sha256` and `knobs`."""
    if knobs:
        return compute_sha256((acf_sha256 + json.dumps(knobs, sort_keys=True)).encode())[:16]
    return acf_sha256[:16] or BASELINE


@dataclass(frozen=True)
class Arm:
    """One way to build the kernel: the baseline, a candidate or the published ACF."""

    id: str
    label: str
    role: Role = "candidate"
    sha256: str = ""
    knobs: Knobs | None = None
    scores: tuple[float, ...] = ()
    claimed_gain: float | None = None
    is_deferred: bool = False  # measured only if the search's ranking turns out to be mostly noise

    @property
    def is_published(self) -> bool:
        """Whether it is the files that are already in `output-dir`."""
        return self.role == PUBLISHED

    def split_parts(self) -> tuple[Arm, Arm]:
        """Return the arm with only the knobs, and the arm with only the ACF."""
        return (
            Arm(compute_arm_id("", self.knobs), "knobs only", "part", knobs=self.knobs),
            Arm(compute_arm_id(self.sha256, None), "ACF only", "part", self.sha256),
        )


BASELINE_ARM = Arm(BASELINE, BASELINE, "baseline")


@dataclass(frozen=True)
class Candidate:
    """An arm with the bytes of its ACF."""

    arm: Arm
    acf: bytes | None

    @classmethod
    def create(cls, acf: bytes | None, knobs: Knobs | None, label: str, **arm_fields: Any) -> Self:
        """Return the candidate for `acf` and `knobs`, with `arm_fields` set on its arm."""
        digest = "" if acf is None else compute_sha256(acf)
        arm = Arm(
            compute_arm_id(digest, knobs), label, sha256=digest, knobs=knobs or None, **arm_fields
        )
        return cls(arm, acf)

    def replace_arm(self, **arm_fields: Any) -> Self:
        """Return a copy whose arm has the values `arm_fields`."""
        return replace(self, arm=replace(self.arm, **arm_fields))


@dataclass(frozen=True)
class CandidateSet:
    """The candidates to measure, and the metadata of their source."""

    candidates: tuple[Candidate, ...]
    notes: tuple[str, ...] = ()
    pareto_front: tuple[tuple[float, ...], ...] = ()
    cuda_version: str = ""

    @property
    def arms(self) -> tuple[Arm, ...]:
        """The baseline, then each candidate."""
        return (BASELINE_ARM, *(candidate.arm for candidate in self.candidates))

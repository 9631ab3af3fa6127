"""The measured gain of a published ACF, and the platform that it was validated on."""

from dataclasses import dataclass
from typing import Self

from validator.model.arms import Knobs
from validator.model.evidence import Evidence
from validator.model.kernels import ArmKernels, BoundKernel


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The content of `best.provenance.json`. A value that a file lacks is empty or None."""

    kernel: str
    variant: str
    sha256: str
    knobs: Knobs
    gain: float | None
    gain_low: float | None
    gain_high: float | None
    threshold: float | None
    gpu: str
    gpu_globs: tuple[str, ...]  # the GPUs that may load it; if empty, only `gpu`
    driver: str
    stage: str
    ptxas_release: str
    ptxas_version: str
    # If true, production must set them too, or the ACF applies to kernels that were not measured.
    needs_compiler_variables: bool
    changed_kernels: tuple[str, ...]
    commit: str
    measured_at: str
    gate_version: str
    bound_kernels: tuple[BoundKernel, ...] = ()  # empty if the ACF is unbound
    # What the pass was measured on. The digests are those of `ArmKernels` and `Evidence`.
    code_digest_before: str = ""
    code_digest_after: str = ""
    compilers: tuple[str, ...] = ()
    case_names: tuple[str, ...] = ()
    settings_digest: str = ""

    @classmethod
    def from_evidence(cls, evidence: Evidence) -> Self:
        """Return the provenance of the winner in `evidence`."""
        assert evidence.winner_outcome and evidence.winner_outcome.interval
        arm, interval = (
            evidence.get_arm(evidence.winner_outcome.arm),
            evidence.winner_outcome.interval,
        )
        machine, coverage = evidence.machine, evidence.kernel_coverage.get(arm.id)
        kernel, _, variant = evidence.target.partition("/")
        kernels = evidence.kernels.get(arm.id, ArmKernels())
        return cls(
            kernel=kernel,
            variant=variant,
            sha256=arm.sha256,
            knobs=arm.knobs or {},
            gain=round(interval.gain, 6),
            gain_low=round(interval.low, 6),
            gain_high=round(interval.high, 6),
            threshold=evidence.rules.threshold,
            gpu=machine.gpu,
            gpu_globs=evidence.workload.gpus,
            driver=machine.driver,
            stage=evidence.workload.stage,
            ptxas_release=machine.ptxas_release,
            ptxas_version=machine.ptxas_version,
            needs_compiler_variables=bool(evidence.compiler_variables and arm.sha256),
            changed_kernels=coverage.changed_kernels if coverage else (),
            commit=evidence.commit,
            measured_at=evidence.started_at,
            gate_version=evidence.gate_version,
            bound_kernels=kernels.bound_kernels if arm.sha256 else (),
            code_digest_before=kernels.code_digest_before,
            code_digest_after=kernels.code_digest_after,
            compilers=kernels.compilers,
            case_names=tuple(case.name for case in evidence.cases),
            settings_digest=evidence.settings_digest,
        )

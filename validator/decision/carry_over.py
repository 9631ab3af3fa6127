"""When an earlier pass holds for observed code, and when a published ACF is outdated."""

from validator.model.arms import compute_arm_id
from validator.model.evidence import Evidence
from validator.model.observation import CarryOver, CodeObservation, OutdatedAcf, OutdatedCause
from validator.model.provenance import Provenance


def get_recorded_observation(provenance: Provenance) -> CodeObservation:
    """Return what the pass in `provenance` was measured on."""
    return CodeObservation(
        compute_arm_id(provenance.sha256, provenance.knobs),
        provenance.code_digest_after,
        provenance.compilers,
        provenance.case_names,
        provenance.settings_digest,
    )


def is_checked_with_acf(observation: CodeObservation) -> bool:
    """Return whether the ACF was applied to known code, on which `check` passed."""
    is_applied = bool(observation.digest and observation.applied_kernels)
    return is_applied and observation.is_checked and not observation.failure


def find_carry_over(
    observation: CodeObservation,
    provenance: Provenance,
    base_commit: str = "",
    base_digest: str = "",
    base_observation: CodeObservation | None = None,
) -> CarryOver | None:
    """Return the pass that holds for `observation`. Give the base's values only if it has one."""
    if not is_checked_with_acf(observation):
        return None
    recorded, digest = get_recorded_observation(provenance), observation.digest
    if digest == recorded.digest:
        return CarryOver("provenance", provenance.commit, digest, provenance.gain)
    if digest == base_digest:
        return CarryOver("base-record", base_commit, digest, provenance.gain)
    # The base is built with this machine's compilers, which may be newer than those of its pass.
    # Where its pass has a digest, that one is known to differ.
    is_comparable = observation.compilers == recorded.compilers and not base_digest
    if is_comparable and base_observation and digest == base_observation.digest:
        return CarryOver("base-build", base_commit, digest, provenance.gain)
    return None


def needs_measurement(evidence: Evidence) -> bool:
    """Return whether production applies published files for which no earlier pass holds."""
    return evidence.has_active_files and not evidence.carry_over


def find_outdated_acf(observation: CodeObservation, provenance: Provenance) -> OutdatedAcf | None:
    """Return what production omits of a bound ACF, or None if it applies all."""
    applied_keys = {kernel.key for kernel in observation.applied_kernels}
    missing = tuple(kernel for kernel in provenance.bound_kernels if kernel.key not in applied_keys)
    if not missing or observation.blocking_failure:  # a failed command may have ended early
        return None
    cause: OutdatedCause = "some-kernels-changed" if applied_keys else "kernel-changed"
    if observation.arm != get_recorded_observation(provenance).arm:
        cause = "compiler-missing"  # the only case in which production loads none of the files
    return OutdatedAcf(cause, provenance.sha256, provenance.ptxas_release, provenance.gain, missing)

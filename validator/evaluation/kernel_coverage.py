"""What an arm's cubins record: the kernels that its ACF reached and changed, and their ptxas."""

from collections.abc import Iterable, Set
from dataclasses import replace

from validator.compilation.cubins import DeviceCode, Kernel
from validator.compilation.toolchain import parse_release
from validator.model.arms import Arm
from validator.model.evidence import KernelCoverage
from validator.model.machine import Machine
from validator.model.reasons import Failure, Reason


def find_tuned_kernels(arm: Arm, code: DeviceCode) -> list[Kernel]:
    """Return the kernels in `code` that were compiled with the ACF of `arm`."""
    return [kernel for kernel in code.kernels if kernel.acf_path.endswith(f"/{arm.sha256}.acf")]


def compute_kernel_coverage(
    tuned: list[Kernel], baseline: DeviceCode, architecture: int
) -> KernelCoverage:
    """Return which of `tuned` run on `architecture`, and which differ from `baseline`."""
    runnable = [
        kernel for kernel in tuned if not architecture or kernel.supports_architecture(architecture)
    ]
    names, baseline_hashes = {kernel.name for kernel in runnable}, baseline.hashes
    changed = {kernel.name for kernel in runnable if kernel.code not in baseline_hashes}
    return KernelCoverage(
        applied_kernels=tuple(sorted(names)),
        changed_kernels=tuple(sorted(changed)),
        jit_kernels=tuple(sorted({kernel.name for kernel in tuned} - names)),
    )


def detect_no_effect(
    arm: Arm, code: DeviceCode, baseline: DeviceCode, plain_hashes: Set[str]
) -> Failure | None:
    """Return a failure if all cubins are readable and the unbound ACF changed none of them."""
    tuned_hashes = {kernel.code for kernel in find_tuned_kernels(arm, code)}
    # Knobs can change a kernel launch without changing any code.
    if arm.knobs or not (tuned_hashes and code.complete):
        return None
    return detect_unchanged_code(arm, code.hashes == baseline.hashes, tuned_hashes <= plain_hashes)


def detect_unchanged_code(arm: Arm, is_baseline_code: bool, is_plain_code: bool) -> Failure | None:
    """Return the failure for the baseline's code, or the plain code: its ptxas's with no ACF."""
    if is_baseline_code:
        return Failure(Reason.NO_EFFECT, "Its machine code is the same as the baseline's.")
    # A published ACF that changes only the compiler is still measured: production may lose by that.
    if is_plain_code and not arm.is_published:
        return Failure(Reason.NO_EFFECT, "Its ptxas writes the same machine code without it.")
    return None


def identify_compiler(machine: Machine, kernels: Iterable[Kernel]) -> Machine:
    """Return `machine` with the ptxas that compiled `kernels`, if they name exactly one."""
    versions = {kernel.compiler for kernel in kernels} - {""}
    if len(versions) != 1 or (version := versions.pop()) in machine.ptxas_version:
        return machine
    return replace(
        machine, ptxas_path="", ptxas_version=version, ptxas_release=parse_release(version)
    )

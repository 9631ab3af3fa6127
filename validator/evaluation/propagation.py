"""Propagation checks: a command that succeeds with an invalid ACF or invalid knobs ignores them."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from validator.binding.kernels import CompiledUnit
from validator.compilation.kernel_selection import KernelSelection, read_device_code
from validator.compilation.variables import build_compiler_flags
from validator.errors import GateError
from validator.evaluation.evaluator import Evaluator
from validator.evaluation.runner import SamplingError
from validator.forkserver.servers import StartModeChangedError
from validator.model.arms import Arm, Candidate, Knobs
from validator.model.builds import Build
from validator.model.reasons import Failure, Reason
from validator.storage.published import create_binding_conflict_error

INVALID_ACF = b"acf-gate: this is deliberately not a control file\n"
INVALID_CANDIDATE = Candidate.create(INVALID_ACF, None, "invalid")
INVALID_KNOBS = "these words are deliberately not knobs"
ACF_REMEDY = (
    "Make it compile the kernel with PTXAS_OPTIONS, NVCC_APPEND_FLAGS or ACF_FILE applied, into "
    "the tree, ACF_GATE_DIR or a cache that the gate sets, and let a compiler error fail it. "
    "ptxas itself reads no variable. Triton needs 3.6 or later and stage = ptxas, and its "
    "`ptx_options` (or Helion's `advanced_controls_file`) replaces the variable. CuTe DSL, NVRTC "
    "or CuPy before CUDA 13.5, and prebuilt FlashInfer kernels cannot take an ACF."
)
CHECK_REMEDY = (
    "Make `check` launch the kernel with the same constants, argument types and alignment as "
    "`benchmark`, and pin any autotuner's configuration. Or let the benchmark be the check, with "
    '`check = "outputs"` or `check = "benchmark"`.'
)
OBSERVER_REMEDY = (
    " The gate sees Triton's launches through PYTHONPATH, so a script must extend that variable, "
    "not replace it, and must not start Python with -I or -E."
)
MAX_LISTED_KERNELS, MAX_DESCRIPTION_LENGTH = 5, 300


class UnusedInputError(GateError):
    """The ACF, or the knobs, would have no effect on `benchmark`."""


def verify_acf_propagation(evaluator: Evaluator, acf_hashes: Collection[str] = ()) -> None:
    """Raise unless the ACF reaches `benchmark` and `check`. Store the way it does in `spec`.

    `acf_hashes` are those of this target's candidates.
    """
    evaluator.report_step("checking ACF propagation")
    if evaluator.spec.unbound_reason or not _verify_wrapper(evaluator, acf_hashes):
        _verify_variables(evaluator)


def _verify_wrapper(evaluator: Evaluator, acf_hashes: Collection[str]) -> bool:
    """Verify that the wrapper applies an ACF. Return false, with the reason in `spec`, if not."""
    (build,) = evaluator.build_candidates([INVALID_CANDIDATE], kernels=())
    if does_benchmark_fail(evaluator, build):
        evaluator.spec.unbound_reason = "explicit-acf"
        return False
    selection = evaluator.select_kernels()
    if not evaluator.recheck_provenance:
        _require_bound_kernel(selection, evaluator.settings.kernels)
        _require_own_kernels(selection, evaluator.target.kernel, acf_hashes)
    elif not selection.bound:  # each recorded kernel is outdated, or is rejected as not checked
        return True
    (build,) = evaluator.build_candidates([INVALID_CANDIDATE], kernels=selection.kernels)
    if selection.is_autotuned:
        # An autotuner skips a configuration that fails to compile, so the commands may succeed.
        # Each candidate's traces show instead that both launch its machine code.
        _finish_verification(evaluator, build, "acf")
        return True
    if not does_benchmark_fail(evaluator, build):
        _retry_without_fork_server(evaluator, evaluator.settings.benchmark)
        # The PTX differs between arms, or a failed compilation is ignored.
        evaluator.spec.unbound_reason = "not-wrapped"
        return False
    _require_check_failure(evaluator, build, "Let a compiler error fail `check`.")
    return True


def _require_bound_kernel(selection: KernelSelection, entry_globs: Sequence[str]) -> None:
    if selection.bound:
        return
    reasons = selection.exclusions
    if unchecked := [unit for unit in selection.timed if reasons[unit.kernel.key] == "not-checked"]:
        entries = {entry for unit in unchecked for entry in unit.kernel.entries}
        related = [unit for unit in selection.checked if entries & {*unit.kernel.entries}]
        instead = f" It runs other code of that name: {_list_units(related)}." if related else ""
        raise UnusedInputError(
            "kernel-not-checked",
            f"`check` does not run the code that `benchmark` times: {_list_units(unchecked)}."
            f"{instead} An ACF applies only to compiled kernels that both run.",
            CHECK_REMEDY + OBSERVER_REMEDY * selection.has_unobserved_triton,
        )
    cause = f"match no glob in `kernels` ({', '.join(entry_globs)}), " if entry_globs else ""
    raise UnusedInputError(
        "no-kernel-selected",
        f"The timed kernels {cause}are in no source that acf_apply names, or have another "
        f"target's ACF: {_list_units(selection.timed)}.",
        "Select one of them in `kernels` or acf_apply, or time a kernel of this target.",
    )


def _require_own_kernels(
    selection: KernelSelection, target: str, acf_hashes: Collection[str]
) -> None:
    """Raise if the project binds a selected kernel to another target's ACF, not in `acf_hashes`."""
    for unit in selection.units:
        applied = {Path(kernel.acf_path).stem for kernel in read_device_code(unit).kernels}
        if unit.applied_target and applied.isdisjoint(acf_hashes):
            raise create_binding_conflict_error(target, unit.applied_target, unit.describe())


def _list_units(units: Sequence[CompiledUnit]) -> str:
    listed, omitted_count = units[:MAX_LISTED_KERNELS], len(units) - MAX_LISTED_KERNELS
    listing = "; ".join(unit.describe()[:MAX_DESCRIPTION_LENGTH] for unit in listed)
    return listing + (f"; and {omitted_count} more" if omitted_count > 0 else "")


def _verify_variables(evaluator: Evaluator) -> None:
    """Verify the propagation of an unbound ACF.

    ACF_FILE is tried alone first: if the project applies it itself, the compilers' variables
    would also reach kernels that get no ACF in production.
    """
    for compiler_variables in (False, True):
        options = replace(evaluator.spec.build_options, use_compiler_variables=compiler_variables)
        (build,) = evaluator.build_candidates([INVALID_CANDIDATE], options)
        if does_benchmark_fail(evaluator, build):
            break
    else:
        _retry_without_fork_server(evaluator, evaluator.settings.benchmark)
        raise UnusedInputError(
            "acf-not-applied",
            "The ACF does not reach the compiler: `benchmark` succeeded with an invalid one.",
            ACF_REMEDY,
        )
    remedy = "`benchmark` applies ACF_FILE itself, or through the loader, so `check` must too."
    _require_check_failure(evaluator, build, ACF_REMEDY if compiler_variables else remedy)
    evaluator.spec.build_options = options


def _require_check_failure(evaluator: Evaluator, build: Build, remedy: str) -> None:
    if does_check_pass(evaluator, build):
        _retry_without_fork_server(evaluator, evaluator.settings.check)
        raise GateError(
            "acf-not-applied",
            "The ACF does not reach the compiler: `check` succeeded with an invalid one.",
            remedy,
        )
    _finish_verification(evaluator, build, "acf")


def verify_knob_propagation(evaluator: Evaluator) -> None:
    """Raise unless the knobs reach `benchmark` and `check`."""
    evaluator.report_step("checking knob propagation")
    candidate = Candidate(Arm("invalid_knobs", "invalid"), None)
    options = replace(evaluator.spec.build_options, params=INVALID_KNOBS)
    (build,) = evaluator.build_candidates([candidate], options)
    cause = "The knobs do not reach `{}`: it succeeded with no JSON in ACF_GATE_PARAMS."
    remedy = "Make it run the kernel with the knobs from that variable, or the loader's `knobs`."
    if not does_benchmark_fail(evaluator, build, "invalid knobs"):
        raise UnusedInputError("knobs-not-applied", cause.format("benchmark"), remedy)
    if does_check_pass(evaluator, build, "invalid knobs"):
        raise GateError("knobs-not-applied", cause.format("check"), remedy)
    _finish_verification(evaluator, build, "knobs")


def is_compiled_ahead_of_time(evaluator: Evaluator) -> bool:
    """Return whether an ACF acts only through `build`, so that equal builds are equal arms."""
    baseline = evaluator.baseline
    if not baseline.compiled.digest or baseline.compiled.uses_jit:
        return False
    return not does_benchmark_fail(evaluator, inject_invalid_acf(evaluator, baseline.build))


def inject_invalid_acf(evaluator: Evaluator, build: Build, knobs: Knobs | None = None) -> Build:
    """Return `build` with an environment in which any further compilation gets an invalid ACF."""
    if not evaluator.spec.unbound_reason:
        binding = evaluator.create_binding(INVALID_ACF, knobs)
        return evaluator.builder.replace_binding(build, binding)
    path = evaluator.scratch / "invalid.acf"
    path.write_bytes(INVALID_ACF)
    os.utime(path, (1, 1))  # older than every output, so that make rebuilds nothing because of it
    environment = {**build.environment, "ACF_FILE": str(path)}
    if evaluator.spec.build_options.use_compiler_variables:
        environment |= build_compiler_flags(environment, str(path), evaluator.settings.stage)
    return replace(build, environment=environment)


def does_benchmark_fail(
    evaluator: Evaluator, build: Build, invalid_input: str = "an invalid ACF"
) -> bool:
    """Run `benchmark` even if `build` failed: success shows that it finds another arm's program."""
    _require_no_timeout("build", build.failure, invalid_input)
    try:
        failure = evaluator.run_benchmark(build, compare_outputs=False).result.failure
    except SamplingError:
        return True
    _require_no_timeout("benchmark", failure, invalid_input)
    return failure is not None


def does_check_pass(
    evaluator: Evaluator, build: Build, invalid_input: str = "an invalid ACF"
) -> bool:
    """Return whether `check` is a command that succeeds in `build`, despite `invalid_input`."""
    failure = evaluator.run_check(build)
    _require_no_timeout("check", failure, invalid_input)
    return evaluator.settings.has_check_command and failure is None


def _retry_without_fork_server(evaluator: Evaluator, command: str) -> None:
    """Restart unforked: a library may have read its compiler's options on import in the server."""
    if command in evaluator.fork_servers.clients:
        evaluator.fork_servers.disable_forking(command, "forked, it succeeded with an invalid ACF")
        raise StartModeChangedError


def _require_no_timeout(command: str, failure: Failure | None, invalid_input: str) -> None:
    if failure and failure.reason == Reason.TIMEOUT:
        raise GateError(
            "invalid-input-timeout",
            f"`{command}` hung with {invalid_input}, where it should fail at once.",
            "Make it exit on that error, or raise `timeout`.",
            failure.output,
        )


def _finish_verification(evaluator: Evaluator, invalid_build: Build, input_name: str) -> None:
    """Raise if `invalid_build` damaged the baseline, and record what it left unverified."""
    if not evaluator.settings.build:
        return
    build = evaluator.baseline.build
    result = evaluator.run_benchmark(build, compare_outputs=False).result
    if failure := result.failure or evaluator.run_check(build):
        raise GateError(
            "shared-build-output",
            f"Building another arm broke the baseline, so they share files. {failure.message}",
            "Make `build` write only in the tree or in ACF_GATE_DIR, by relative paths. An "
            "installation belongs in `setup`.",
            failure.output,
        )
    # After a failed build, `check` may have failed only because its program was never built.
    if invalid_build.failure and evaluator.settings.has_check_command:
        evaluator.spec.unverified_inputs |= {input_name}

"""Verifying that `check` runs the candidate, where an invalid input already fails `build`.

The build outputs that depend on a valid candidate's ACF or knobs are corrupted, and `check` must
then fail.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from validator.compilation.compiled import BUILD_METADATA
from validator.compilation.cubins import find_device_code
from validator.errors import GateError
from validator.evaluation.evaluator import Evaluator
from validator.evaluation.kernel_coverage import find_tuned_kernels
from validator.evaluation.propagation import (
    INVALID_KNOBS,
    does_benchmark_fail,
    does_check_pass,
    inject_invalid_acf,
)
from validator.model.arms import Candidate
from validator.model.builds import Build

# No program, library, source or text. An empty file would run as a successful shell script.
CORRUPT_HEADER = b"\xff\0acf-gate: this file is deliberately corrupt\n"
NOISE_RADIUS = 16  # bytes; part of a timestamp or build ID can agree between builds by chance
# Corrupting these would fail a `check` that calls the build tool, whichever program it then runs.
BUILD_TOOL_FILES = {"Makefile", "CMakeCache.txt", "build.ninja", "CTestTestfile.cmake"}
DAMAGE = "corrupted build outputs"


def verify_check_dependency(evaluator: Evaluator, candidate: Candidate) -> None:
    """Raise if `check` ignores an unverified input of `candidate`, whose build has passed it.

    An input stays unverified if `benchmark` does not depend on it either, for this candidate.
    """
    for input_name in sorted(evaluator.spec.unverified_inputs & list_inputs(candidate)):
        evaluator.report_step("checking that `check` runs the candidate")
        if _verify_input(evaluator, candidate, input_name):
            evaluator.spec.unverified_inputs -= {input_name}


def list_inputs(candidate: Candidate) -> set[str]:
    """Return which of "acf" and "knobs" `candidate` has."""
    is_present = {"acf": candidate.acf is not None, "knobs": bool(candidate.arm.knobs)}
    return {name for name in is_present if is_present[name]}


def _verify_input(evaluator: Evaluator, candidate: Candidate, input_name: str) -> bool:
    build = evaluator.builds[candidate.arm.id]
    if input_name == "acf":
        build = inject_invalid_acf(evaluator, build, candidate.arm.knobs)
    else:
        build = replace(build, environment={**build.environment, "ACF_GATE_PARAMS": INVALID_KNOBS})
    if not does_check_pass(evaluator, build, "an invalid ACF or invalid knobs"):
        return True  # it reads the input itself
    outputs = _list_outputs(evaluator, build)
    dependent, differing = _find_dependent_outputs(evaluator, candidate, input_name, outputs)
    # Removal is the fallback: it also affects a program that tolerates corrupt data, but it can
    # make `check` rerun the whole build.
    for damage_file, names in ((_corrupt_file, dependent), (Path.unlink, differing)):
        paths = [outputs[name] for name in names]
        for path in paths:
            damage_file(path)
        if not does_check_pass(evaluator, build, DAMAGE):
            return True
        for path in paths:  # each command's end restores the build
            damage_file(path)
        if does_benchmark_fail(evaluator, build, DAMAGE):
            raise _create_error(input_name, names)
    return False


def _list_outputs(evaluator: Evaluator, build: Build) -> dict[str, Path]:
    """Return the files that `build` wrote, by names that are equal for all arms."""
    return {
        name: path
        for name, path in evaluator.builder.inspect_build(build).outputs.items()
        if not (path.name in BUILD_TOOL_FILES or BUILD_METADATA.fullmatch(name))
    }


def _find_dependent_outputs(
    evaluator: Evaluator, candidate: Candidate, input_name: str, outputs: dict[str, Path]
) -> tuple[set[str], set[str]]:
    """Return the outputs that depend on the input, and a superset that may."""
    arm = replace(candidate.arm, id="probe")
    reference = Candidate(replace(arm, knobs=None), candidate.acf)
    if input_name == "acf":
        reference = Candidate(replace(arm, sha256=""), None)
        device_code = {name: find_device_code([path]) for name, path in outputs.items()}
        tuned = {name for name in outputs if find_tuned_kernels(candidate.arm, device_code[name])}
        if tuned and all(code.complete for code in device_code.values()):
            return tuned, tuned
    # One workspace, since programs embed their path. The reference is built before and after the
    # candidate, so that the two reference builds differ wherever a timestamp does.
    with TemporaryDirectory(dir=evaluator.scratch) as temporary:
        probes = (reference, Candidate(arm, candidate.acf), reference)
        copies = {
            name: [Path(temporary, f"{file_index}-{index}") for index in range(len(probes))]
            for file_index, name in enumerate(outputs)
        }
        for index, probe in enumerate(probes):
            (build,) = evaluator.build_candidates([probe])
            for name, path in _list_outputs(evaluator, build).items():
                if name in copies:
                    shutil.copyfile(path, copies[name][index])
        evaluator.release_build(build)
        differing = {name for name in outputs if not _are_identical(*copies[name][:2])}
        return {name for name in differing if differs_beyond_noise(*copies[name])}, differing


def _are_identical(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and filecmp.cmp(first, second, shallow=False)


def differs_beyond_noise(before: Path, candidate: Path, after: Path) -> bool:
    """Return whether `candidate` differs where the reference builds `before` and `after` agree."""
    paths = (before, candidate, after)
    before_size, size, after_size = (path.stat().st_size if path.exists() else -1 for path in paths)
    if before_size != after_size or size != before_size or size <= 0:
        return before_size == after_size != size
    before_bytes, candidate_bytes, after_bytes = (np.memmap(path, mode="r") for path in paths)
    is_different = before_bytes != candidate_bytes
    noisy_offsets = np.flatnonzero(before_bytes != after_bytes)
    for shift in range(-NOISE_RADIUS, NOISE_RADIUS + 1):
        is_different[np.clip(noisy_offsets + shift, 0, size - 1)] = False
    return bool(is_different.any())


def _corrupt_file(path: Path) -> None:
    """Replace the content, keeping the mode and the time, so that no build tool repairs it."""
    status = path.stat()
    path.unlink()
    # Change tracking compares times and sizes, so the size must differ.
    path.write_bytes(CORRUPT_HEADER * (2 if status.st_size == len(CORRUPT_HEADER) else 1))
    path.chmod(status.st_mode)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _create_error(input_name: str, output_names: Iterable[str]) -> GateError:
    subject, variable = ("ACF", "ACF_FILE") if input_name == "acf" else ("knobs", "ACF_GATE_PARAMS")
    listing = ", ".join(sorted(output_names)[:5]) or "none"
    return GateError(
        f"{input_name}-not-applied",
        f"`check` does not run the candidate: it succeeded with {variable} invalid and the build "
        f"outputs that depend on the {subject} ({listing}) corrupted, while `benchmark` failed.",
        f"Make `build` apply {variable} to the program that `check` runs, too.",
    )

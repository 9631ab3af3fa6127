"""Assembling the baseline's PTX with a candidate's ACF, without running a front end."""

import hashlib
import io
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

from validator.binding.assembly import assemble_unit
from validator.binding.kernels import CompiledUnit
from validator.compilation.kernel_selection import read_device_code
from validator.compilation.toolchain import Tool
from validator.errors import GateError
from validator.evaluation.runner import require_healthy_machine
from validator.gpu.monitor import Gpu
from validator.model.arms import BASELINE, Candidate, compute_sha256
from validator.model.reasons import Failure, Reason

# Notes record the ACF's path, and the other sections only describe the code.
IGNORED_SECTION = re.compile(r"\.note.*|.*\.(nv_)?debug.*|.*(strtab|symtab)(_shndx)?")


@dataclass(frozen=True)
class Assembly:
    """The cubins of one candidate's bound units."""

    units: tuple[CompiledUnit, ...]
    code_id: str  # equal for equal machine code; BASELINE if the ACF has no effect
    directory: Path | None = None  # holds the cubins, unless they are the baseline's

    @property
    def cubins(self) -> dict[str, Path]:
        """The cubins in the form that the wrapper takes."""
        return {unit.cubin_key: unit.cubin_path for unit in self.units}

    def remove_files(self) -> None:
        """Delete the cubins, unless they are the baseline's."""
        if self.directory:
            shutil.rmtree(self.directory, ignore_errors=True)


def compute_code_digest(units: Sequence[CompiledUnit]) -> str:
    """Return a hash of the code, constants and launch resources in the cubins of `units`."""
    from elftools.elf.elffile import ELFFile

    digest = hashlib.sha256()
    for unit in units:
        for section in ELFFile(io.BytesIO(unit.cubin_path.read_bytes())).iter_sections():
            if not IGNORED_SECTION.fullmatch(section.name):
                header = [section[name] for name in ("sh_size", "sh_flags", "sh_info")]
                digest.update(repr([section.name, header]).encode() + section.data())
    return digest.hexdigest()


def assemble_units(
    units: Sequence[CompiledUnit], acf: bytes | None, ptxas: Tool, scratch: Path, timeout: float
) -> Assembly:
    """Run `ptxas` on `units` in a new directory in `scratch`. Raise GateError if it fails."""
    directory, acf_path = Path(mkdtemp(prefix="assembly", dir=scratch)), None
    if acf is not None:  # the cubin records this path, by whose name the gate knows the ACF
        acf_path = directory / f"{compute_sha256(acf)}.acf"
        acf_path.write_bytes(acf)
    try:
        units = tuple(
            assemble_unit(
                unit, acf_path, ptxas.path, ptxas.release, directory / f"{index}.cubin", timeout
            )
            for index, unit in enumerate(units)
        )
    except GateError:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    return Assembly(units, compute_code_digest(units), directory)


def assemble_without_acf(
    units: Sequence[CompiledUnit], ptxas: Tool, scratch: Path, timeout: float
) -> list[CompiledUnit]:
    """Return `units` as `ptxas` assembles them with no ACF, reusing the cubins that it wrote."""
    plain_units = []
    for unit in units:
        kernels = read_device_code(unit).kernels
        if all(kernel.compiler and kernel.compiler in ptxas.version for kernel in kernels):
            plain_units.append(unit)
        elif ptxas.path:
            with suppress(GateError):  # each candidate then reports the failure
                plain_units += assemble_units([unit], None, ptxas, scratch, timeout).units
    return plain_units


@dataclass(frozen=True)
class Assembler:
    """Runs ptxas on the baseline's bound `units`. It is picklable and thread-safe."""

    units: tuple[CompiledUnit, ...]
    ptxas: Tool
    directory: Path
    timeout: float
    # The baseline's code, and the code that `ptxas` writes without an ACF. The gate rejects both.
    no_effect_digests: set[str]

    @classmethod
    def create(
        cls, units: tuple[CompiledUnit, ...], ptxas: Tool, directory: Path, timeout: float
    ) -> Assembler:
        """Return an assembler for `units`. Without any, it accepts no candidate."""
        plain_units = assemble_without_acf(units, ptxas, directory, timeout)
        digests = {compute_code_digest(units), compute_code_digest(plain_units)}
        return cls(units, ptxas, directory, timeout, digests)

    def assemble(self, candidate: Candidate) -> Assembly | Failure | None:
        """Return the cubins of `candidate`, or None if it needs the front end."""
        if not self.units or candidate.arm.knobs:
            return None
        if candidate.acf is None:
            return Assembly(self.units, BASELINE)
        try:
            assembly = assemble_units(
                self.units, candidate.acf, self.ptxas, self.directory, self.timeout
            )
        except GateError as error:
            failure = Failure(Reason.BUILD_FAILED, str(error), error.output)
            require_healthy_machine(failure, Gpu(), self.directory)
            return failure
        has_effect = assembly.code_id not in self.no_effect_digests
        return assembly if has_effect else replace(assembly, code_id=BASELINE)

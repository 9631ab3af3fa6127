"""What a wrapped arm compiled and ran, compared with the same knobs without an ACF."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from validator.binding.assembly import read_resource_usage
from validator.binding.compile_log import CompileLog
from validator.binding.kernels import CompiledUnit
from validator.compilation.cubins import COMPILER_PATTERN
from validator.compilation.kernel_selection import (
    CommandTrace,
    KernelSelection,
    collect_code_hashes,
    read_device_code,
    select_kernels,
)
from validator.evaluation.kernel_coverage import detect_unchanged_code
from validator.model.arms import Arm
from validator.model.kernels import ArmKernels, BoundKernel, ExclusionReason, TimedKernel
from validator.model.reasons import Failure, Reason

PTX_HEADER_BYTES = 512  # nvcc names its version there
NOT_LAUNCHED = Failure(
    Reason.NO_EFFECT,
    "With it, `benchmark` launches none of the kernels that it is bound to: an autotuner may "
    "choose another configuration.",
)


@dataclass(frozen=True)
class ArmTrace:
    """The logs of one build from empty caches, its first benchmark process and its first check."""

    arm: Arm
    build_log: CompileLog
    entry_globs: Sequence[str]
    architecture: int
    acf_kernels: Sequence[BoundKernel] | None  # what the wrapper binds; None without an ACF
    reference: KernelSelection | None  # of the same knobs without the ACF, if they were built
    commands: Mapping[str, CommandTrace] = field(default_factory=dict)  # "benchmark" and "check"

    @property
    def logs(self) -> list[CompileLog]:
        """The compile logs of `build` and of the traced commands."""
        return [self.build_log, *(command.log for command in self.commands.values())]

    @property
    def units(self) -> dict[str, CompiledUnit]:
        """Every unit in those logs, by kernel key."""
        return {unit.kernel.key: unit for log in self.logs for unit in log.units}

    @cached_property
    def selection(self) -> KernelSelection:
        """What the commands ran. Without a trace of `check`, the benchmark is the check."""
        if not (benchmark := self.commands.get("benchmark")):
            return KernelSelection()
        check = self.commands.get("check", benchmark)
        return select_kernels(self.build_log, benchmark, check, self.entry_globs, self.architecture)

    @property
    def _kernels(self) -> Sequence[BoundKernel]:
        return self.selection.kernels if self.acf_kernels is None else self.acf_kernels

    @cached_property
    def _bound(self) -> list[tuple[CompiledUnit, CompiledUnit]]:
        """Each timed unit that got the ACF: without it, and with it."""
        units = self.units
        keys = {kernel.key for kernel in self._kernels} & units.keys()
        timed = (self.reference or self.selection).timed
        return [(unit, units[unit.kernel.key]) for unit in timed if unit.kernel.key in keys]

    def save_selection(self, parent_directory: Path) -> KernelSelection:
        """Return the selection with copies of its units' files, which outlive this build."""

        def copy_unit(unit: CompiledUnit) -> CompiledUnit:
            directory = Path(mkdtemp(prefix="unit", dir=parent_directory))
            return replace(
                unit,
                ptx_path=unit.ptx_path.copy_into(directory),
                cubin_path=unit.cubin_path.copy_into(directory),
            )

        return replace(
            self.selection,
            timed=tuple(map(copy_unit, self.selection.timed)),
            check_units=tuple(map(copy_unit, self.selection.check_units)),
        )

    def detect_unchecked_code(self, is_recheck: bool) -> Failure | None:
        """Return a failure unless `check` ran the machine code of each unit that got the ACF."""
        if not (self._bound or is_recheck or self.arm.role == "part"):
            return (self.reference and self.reference.failure) or Failure(
                Reason.NOT_CHECKED, "With its knobs, `check` runs none of the timed kernels."
            )
        checked = collect_code_hashes(self.selection.checked)
        for before, after in self._bound:
            if not read_device_code(after).hashes <= checked:
                message = f"With this ACF, `check` did not run {before.describe()}."
                return Failure(Reason.NOT_CHECKED, message)
        return None

    def detect_no_effect(self, plain_hashes: Set[str]) -> Failure | None:
        """Return a failure if the ACF changed no launched unit. See `detect_unchanged_code`."""
        launched = {unit.kernel for unit in self.selection.timed}
        if self._bound and launched.isdisjoint(before.kernel for before, _ in self._bound):
            return NOT_LAUNCHED
        if self.arm.knobs:  # they can change only a kernel launch
            return None
        if not self._bound:
            return Failure(Reason.NO_EFFECT, "No timed kernel is one that it is bound to.")
        before, after = map(collect_code_hashes, zip(*self._bound, strict=True))
        return detect_unchanged_code(self.arm, before == after, after <= plain_hashes)

    def describe_kernels(self) -> ArmKernels:
        """Return the record for the evidence."""
        actual, reference = self.selection, self.reference or self.selection
        timed = {
            before.kernel.key: TimedKernel(
                before.kernel,
                dict(before.constants),
                None,
                read_resource_usage(before),
                read_resource_usage(after) if self.arm.sha256 else {},
            )
            for before, after in self._bound
        }
        for unit in actual.timed:
            reason: ExclusionReason = reference.exclusions.get(unit.kernel.key) or (
                "not-recorded" if unit.kernel in reference.kernels else "not-checked"
            )
            timed.setdefault(
                unit.kernel.key, TimedKernel(unit.kernel, dict(unit.constants), reason)
            )
        unwrapped = (
            TimedKernel(BoundKernel("", "", (name,), "triton"), {}, "not-wrapped")
            for name in actual.unwrapped_names
        )
        # A unit that no command of this arm compiled was neither timed nor checked with the ACF.
        known_keys = timed.keys() | {unit.kernel.key for unit in actual.checked}
        return ArmKernels(
            (*timed.values(), *unwrapped),
            tuple(kernel for kernel in self._kernels if kernel.key in known_keys),
            reference.code_digest,
            actual.code_digest,
            _list_compilers(actual.timed),
        )


def _list_compilers(units: Iterable[CompiledUnit]) -> tuple[str, ...]:
    """Return the name and version of each front end and ptxas that compiled one of `units`."""
    compilers = set()
    for unit in units:
        for kernel in read_device_code(unit).kernels:
            compilers.add(f"ptxas {kernel.compiler.rpartition('V')[2]}")
        with unit.ptx_path.open("rb") as file:
            header = COMPILER_PATTERN.search(file.read(PTX_HEADER_BYTES))
        version = header[0].decode().rpartition("V")[2] if header else unit.triton_version
        compilers.add(f"{unit.kernel.frontend} {version}".strip())
    return tuple(sorted(compilers))

"""Which compiled units each command ran, and which of them an ACF is bound to."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from validator.binding.compile_log import CompileLog
from validator.binding.kernels import CompiledUnit, Usage
from validator.compilation.cubins import DeviceCode, Kernel, find_device_code
from validator.model.arms import compute_sha256
from validator.model.kernels import BoundKernel, ExclusionReason
from validator.model.reasons import Failure


@dataclass(frozen=True)
class CommandTrace:
    """What one `benchmark` or `check` process compiled, launched and read."""

    log: CompileLog
    # The binaries among its arm's outputs that it read. None without access times.
    read_paths: tuple[Path, ...] | None = None


@dataclass(frozen=True)
class KernelSelection:
    """The units that an arm's benchmark ran, and why some of them get no ACF."""

    timed: tuple[CompiledUnit, ...] = ()
    exclusions: Mapping[str, ExclusionReason] = field(default_factory=dict)  # by kernel key
    # Units that only `check` runs, and that contain the machine code of a bound unit.
    check_units: tuple[CompiledUnit, ...] = ()
    checked: tuple[CompiledUnit, ...] = ()  # every unit that `check` ran
    unwrapped_names: tuple[str, ...] = ()  # timed kernels that bypassed the wrapper
    code_digest: str = ""  # of the machine code of all timed kernels; empty if some is unknown
    has_unobserved_triton: bool = False  # Triton is timed, and no use of it by `check` was seen
    is_autotuned: bool = False  # an autotuner chooses among configurations of every bound kernel
    failure: Failure | None = None  # of the commands that were to show all this

    @property
    def bound(self) -> tuple[CompiledUnit, ...]:
        """The timed units that get the ACF."""
        return tuple(unit for unit in self.timed if unit.kernel.key not in self.exclusions)

    @property
    def units(self) -> tuple[CompiledUnit, ...]:
        """Every unit that gets the ACF."""
        return self.bound + self.check_units

    @property
    def kernels(self) -> tuple[BoundKernel, ...]:
        """The identities of `units`."""
        return tuple(sorted(unit.kernel for unit in self.units))


@lru_cache(maxsize=4096)
def _read_cubin(path: Path, mtime_ns: int) -> DeviceCode:
    return find_device_code([path])


def read_device_code(unit: CompiledUnit) -> DeviceCode:
    """Return the device code in the cubin of `unit`."""
    return _read_cubin(unit.cubin_path, unit.cubin_path.stat().st_mtime_ns)


def collect_code_hashes(units: Iterable[CompiledUnit]) -> set[str]:
    """Return the hash of each kernel's machine code in the cubins of `units`."""
    return {kernel.code for unit in units for kernel in read_device_code(unit).kernels}


def select_kernels(
    build: CompileLog,
    benchmark: CommandTrace,
    check: CommandTrace,
    entry_globs: Sequence[str] = (),
    architecture: int = 0,
) -> KernelSelection:
    """Return the units to bind on a GPU of `architecture`. `entry_globs` narrows them."""
    compiled = (*build.units, *benchmark.log.units, *check.log.units)
    units = list({unit.kernel.key: unit for unit in compiled if unit.kernel.entries}.values())
    # A project that launches its cubins by other means shows only what it compiles or loads.
    has_launches = any(
        log.unwrapped_kernels or any(unit.usage != "compiled" for unit in log.units)
        for log in (benchmark.log, check.log)
    )
    usage: Usage = "launched" if has_launches else "compiled"
    timed, foreign_kernels = _find_executed(units, build, benchmark, usage, architecture)
    checked, _ = _find_executed(units, build, check, usage, architecture)
    if not check.log.is_observed:
        checked = _remove_possible_configurations(checked, build)

    exclusions: dict[str, ExclusionReason] = {}
    check_units: dict[str, CompiledUnit] = {}
    checked_keys = {unit.kernel.key for unit in checked}
    selected_keys = {unit.kernel.key for unit in compiled if unit.is_selected}
    for unit in timed:
        entries, globs = unit.kernel.entries, entry_globs or ["*"]
        is_included = any(fnmatchcase(entry, glob) for entry in entries for glob in globs)
        if selected_keys and unit.kernel.frontend == "nvcc":  # production tunes no other source
            is_included &= unit.kernel.key in selected_keys
        # An ACF on the command line is another target's, and has priority in the wrapper.
        if unit.explicit_acf or not is_included:
            exclusions[unit.kernel.key] = "excluded"
        elif unit.kernel.key not in checked_keys:
            if containers := _find_containing_units(unit, checked):
                check_units |= {other.kernel.key: other for other in containers}
            else:
                exclusions[unit.kernel.key] = "not-checked"
    bound_keys = {unit.kernel.key for unit in timed} - exclusions.keys()

    autotuned = {unit.kernel.entries for unit in compiled if unit.usage == "autotuned"}
    hashes = collect_code_hashes(timed) | {kernel.code for kernel in foreign_kernels}
    is_known = hashes and not benchmark.log.unwrapped_kernels
    names = {*benchmark.log.unwrapped_kernels, *(kernel.name for kernel in foreign_kernels)}
    return KernelSelection(
        tuple(timed),
        exclusions,
        tuple(unit for key, unit in check_units.items() if key not in bound_keys),
        tuple(checked),
        tuple(sorted(names - {entry for unit in timed for entry in unit.kernel.entries})),
        compute_sha256(" ".join(sorted(hashes)).encode()) if is_known else "",
        not check.log.is_observed and any(unit.kernel.frontend == "triton" for unit in timed),
        all(unit.kernel.entries in autotuned for unit in timed if unit.kernel.key in bound_keys),
    )


def _find_executed(
    units: Sequence[CompiledUnit],
    build: CompileLog,
    trace: CommandTrace,
    required_usage: Usage,
    architecture: int,
) -> tuple[list[CompiledUnit], list[Kernel]]:
    """Return those of `units` that a command ran, and the code it read that is in no unit.

    If the observer saw the command, a Triton kernel needs `required_usage`. Any other unit counts
    if the command assembled it, or read a file that holds its machine code.
    """

    def is_observed(unit: CompiledUnit) -> bool:
        return trace.log.is_observed and unit.kernel.frontend == "triton"

    own = {unit.kernel.key: unit for unit in trace.log.units if unit.kernel.entries}
    executed = [
        unit for unit in own.values() if not is_observed(unit) or unit.usage == required_usage
    ]
    read_code = find_device_code(path for path in trace.read_paths or () if path.exists())
    loaded_hashes = read_code.hashes
    known_hashes = collect_code_hashes(units if loaded_hashes else ())
    # The device linker can change a unit's code, which then matches by name alone.
    foreign = [kernel for kernel in read_code.kernels if kernel.code not in known_hashes]
    foreign_names = {(kernel.name, kernel.architecture) for kernel in foreign}
    decided_keys = own.keys() | {unit.kernel.key for unit in filter(is_observed, units)}
    built_keys = {unit.kernel.key for unit in build.units}
    for unit in (unit for unit in units if unit.kernel.key not in decided_keys):
        if trace.read_paths is None or not read_code.complete:
            is_loaded = unit.kernel.frontend == "nvcc" or unit.kernel.key in built_keys
        elif not loaded_hashes:  # the command reads the build's code in an unknown form
            is_loaded = unit.kernel.key in built_keys
        else:
            is_loaded = any(
                kernel.code in loaded_hashes or (kernel.name, kernel.architecture) in foreign_names
                for kernel in read_device_code(unit).kernels
            )
        if is_loaded:
            executed.append(unit)
    foreign = [
        kernel
        for kernel in foreign
        if not architecture or kernel.supports_architecture(architecture)
    ]
    return _select_architecture(executed, architecture), foreign


def _select_architecture(units: Sequence[CompiledUnit], architecture: int) -> list[CompiledUnit]:
    """Return, sorted, those of `units` that the driver selects on a GPU of `architecture`."""

    def get_number(unit: CompiledUnit) -> int:
        return int(re.sub(r"\D", "", unit.kernel.architecture) or 0)

    if architecture:
        first = architecture // 10 * 10
        units = [unit for unit in units if first <= get_number(unit) <= architecture]
        newest = {unit.kernel.entries: get_number(unit) for unit in sorted(units, key=get_number)}
        units = [unit for unit in units if get_number(unit) == newest[unit.kernel.entries]]
    return sorted(units, key=lambda unit: (unit.kernel.entries, unit.kernel.key))


def _remove_possible_configurations(
    checked: Sequence[CompiledUnit], build: CompileLog
) -> list[CompiledUnit]:
    """Without the launch observer, several JIT builds of one kernel may be an autotuner's."""
    built_keys = {unit.kernel.key for unit in build.units}
    jit_units = [
        unit
        for unit in checked
        if unit.kernel.frontend == "triton" and unit.kernel.key not in built_keys
    ]
    counts = Counter(unit.kernel.entries for unit in jit_units)
    return [unit for unit in checked if unit not in jit_units or counts[unit.kernel.entries] == 1]


def _find_containing_units(
    unit: CompiledUnit, checked: Iterable[CompiledUnit]
) -> list[CompiledUnit]:
    """Return translation units in `checked` that together contain all machine code of `unit`.

    A test program that includes the kernels' header is another translation unit than the benchmark.
    """
    if unit.kernel.frontend != "nvcc":
        return []
    hashes = read_device_code(unit).hashes
    containers = [other for other in checked if hashes & read_device_code(other).hashes]
    return containers if hashes <= collect_code_hashes(containers) else []

"""Assembles a saved unit with another ACF, and reads the resource usage of a cubin."""

import io
import re
import struct
from dataclasses import replace
from pathlib import Path

from validator.binding.kernels import CompiledUnit
from validator.errors import GateError
from validator.model.kernels import ResourceUsage
from validator.system import process
from validator.templates import acf_loader

INSTRUCTION_BYTES = 16  # from sm_70 on
OPCODE_MASK, NOP_OPCODE = 0xFFF, 0x918
# In .nv.info: the format of attributes that have a payload, and two of those attributes.
SIZED_FORMAT, FRAME_SIZE, REGISTER_COUNT = 4, 0x11, 0x2F
SPILLS = re.compile(
    r"Function properties for (\S+)\s+\d+ bytes stack frame, "
    r"(\d+) bytes spill stores, (\d+) bytes spill loads"
)


def assemble_unit(
    unit: CompiledUnit,
    acf_path: Path | None,
    ptxas_path: str,
    ptxas_release: str,
    cubin_path: Path,
    timeout: float,
) -> CompiledUnit:
    """Write `cubin_path` as the wrapper would with `acf_path`, and return `unit` for that cubin.

    Raise GateError if ptxas fails or exceeds `timeout` seconds.
    """
    cubin_path = cubin_path.absolute()
    ptx_path = cubin_path.with_name(f"{cubin_path.name}.ptx")
    ptx_path.write_bytes(acf_loader.lower_ptx_version(unit.ptx_path.read_bytes(), ptxas_release))
    options = [option for option in unit.options if option not in ("-v", "--verbose")]
    options += [f"--apply-controls={acf_path.absolute()}"] if acf_path else []
    command = [ptxas_path, "-v", *options]
    result = process.run_command(
        [*command, str(ptx_path), "-o", str(cubin_path)], cubin_path.parent, timeout
    )
    ptx_path.unlink()
    if not result.ok:
        raise GateError(
            "assembly-failed",
            f"{ptxas_path} failed on {unit.describe()}.",
            "Use an ACF that was made for this ptxas release.",
            result.tail,
        )
    return replace(unit, cubin_path=cubin_path, ptxas_log=result.text)


def read_resource_usage(unit: CompiledUnit) -> dict[str, ResourceUsage]:
    """Return the usage of each of `unit.kernel.entries`."""
    from elftools.elf.elffile import ELFFile

    cubin = ELFFile(io.BytesIO(unit.cubin_path.read_bytes()))
    sections = {section.name: section for section in cubin.iter_sections()}
    symbols = [symbol.name for symbol in sections[".symtab"].iter_symbols()]  # type: ignore[attr-defined]
    info = sections[".nv.info"].data() if ".nv.info" in sections else b""
    attributes, offset = {}, 0
    while offset + 4 <= len(info):
        value_format, attribute, size = struct.unpack_from("<BBH", info, offset)
        if value_format == SIZED_FORMAT and attribute in (FRAME_SIZE, REGISTER_COUNT):
            symbol_index, value = struct.unpack_from("<II", info, offset + 4)
            attributes[symbols[symbol_index], attribute] = value
        offset += 4 + (size if value_format == SIZED_FORMAT else 0)
    spills = {name: (int(out), int(back)) for name, out, back in SPILLS.findall(unit.ptxas_log)}

    usage = {}
    for section_name, section in sections.items():
        name = section_name.removeprefix(".text.")
        entry = acf_loader.normalize_symbols(name.encode())[0].decode()
        if name == section_name or entry not in unit.kernel.entries:
            continue
        shared = sections.get(f".nv.shared.{name}")
        opcodes = struct.iter_unpack(f"<H{INSTRUCTION_BYTES - 2}x", section.data())
        spill_store_bytes, spill_load_bytes = spills.get(name, (None, None))
        usage[entry] = ResourceUsage(
            register_count=attributes.get((name, REGISTER_COUNT), 0),
            stack_bytes=attributes.get((name, FRAME_SIZE), 0),
            spill_store_bytes=spill_store_bytes,
            spill_load_bytes=spill_load_bytes,
            shared_bytes=(shared["sh_size"] if shared else 0) + unit.dynamic_shared_bytes,
            instruction_count=sum(opcode & OPCODE_MASK != NOP_OPCODE for (opcode,) in opcodes),
        )
    return usage

"""Extract device code from cubin files, and from the fatbins in programs and libraries."""

import io
import mmap
import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from validator.model.arms import compute_sha256

ELF_MAGIC, FATBIN_MAGIC = b"\x7fELF", b"\x50\xed\x55\xba"
BINARY_MAGICS = (ELF_MAGIC, FATBIN_MAGIC, b"!<ar")
CUDA_MACHINE, NEW_CUDA_ABI = 190, 0x41
# The layout of a fatbin, as nvcc 13.3 writes it.
FATBIN = struct.Struct("<4sHHQ")  # magic, version, header size, size of the entries
# Kind, header size, payload size, compressed size, architecture, flags, uncompressed size.
ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
# `nvcc --concat` compresses several images as one GROUP entry. Its header continues with a member
# count, a table size, and an ENTRY for each member, whose second field is its payload offset.
GROUP_TABLE_OFFSET, ENTRY_VERSION = 8, b"\x01\x01"
PTX, CUBIN, GROUP = 1, 2, 256
LZ4, ZSTD = 0x2000, 0x8000
ACF_FLAG_PATTERN = re.compile(rb"-apply-controls[ =]([^\s\0]+)")
COMPILER_PATTERN = re.compile(rb"Cuda compilation tools, release [\w.]+, V[\w.]+")


@dataclass(frozen=True)
class Kernel:
    """A function's machine code, with the ACF and compiler that its cubin records."""

    name: str
    code: str  # SHA-256 of the machine code
    architecture: int  # 90 for sm_90
    acf_path: str
    compiler: str

    def supports_architecture(self, architecture: int) -> bool:
        """Return whether `architecture` has the same major version and no lower minor version."""
        return self.architecture // 10 == architecture // 10 and self.architecture <= architecture


@dataclass(frozen=True)
class DeviceCode:
    """The device code in a set of files. `complete` is false if a cubin could not be parsed."""

    kernels: frozenset[Kernel] = frozenset()
    ptx_architectures: frozenset[int] = frozenset()
    complete: bool = True

    @property
    def hashes(self) -> frozenset[str]:
        """The code hashes without names, which vary between builds in an anonymous namespace."""
        return frozenset(kernel.code for kernel in self.kernels)


def is_binary(path: str | Path) -> bool:
    """Return whether `path` is a program, a library, an object, a cubin or a fatbin."""
    with Path(path).open("rb") as file:
        return file.read(4) in BINARY_MAGICS


def find_device_code(paths: Iterable[Path]) -> DeviceCode:
    """Return the device code in `paths`, skipping files that contain none."""
    kernels: set[Kernel] = set()
    ptx_architectures: set[int] = set()
    complete = True
    for path in filter(is_binary, paths):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for kind, architecture, image in _iter_images(data):
                if kind == PTX:
                    ptx_architectures.add(architecture)
                elif kind == CUBIN and (parsed_kernels := _parse_kernels(image)) is not None:
                    kernels.update(parsed_kernels)
                else:
                    complete = False
    return DeviceCode(frozenset(kernels), frozenset(ptx_architectures), complete)


def _iter_images(data: mmap.mmap) -> Iterator[tuple[int, int, bytes]]:
    """Yield each image's kind, its architecture if it is in a fatbin, and a cubin's bytes."""
    fatbin_ranges = []
    for start in _find_offsets(data, FATBIN_MAGIC, FATBIN.size):
        _, version, fatbin_header_size, size = FATBIN.unpack_from(data, start)
        offset, end = start + fatbin_header_size, start + fatbin_header_size + size
        if (version, fatbin_header_size) != (1, FATBIN.size) or end > len(data):
            continue
        fatbin_ranges.append(range(start, end))
        while offset + ENTRY.size <= end:
            kind, header_size, size, compressed_size, architecture, flags, uncompressed_size = (
                ENTRY.unpack_from(data, offset)
            )
            image = b""
            if kind in (CUBIN, GROUP):
                image = _decompress_payload(
                    data[offset + header_size : offset + header_size + (compressed_size or size)],
                    flags,
                    uncompressed_size,
                )
            if kind == GROUP:
                yield from _split_group(data[offset + ENTRY.size : offset + header_size], image)
            else:
                yield kind, architecture, image
            offset += max(header_size + size, ENTRY.size)
    # A cubin may also be a separate file, or an array in a program.
    for start in _find_offsets(data, ELF_MAGIC, 64):
        machine, program_offset, sections, *sizes = struct.unpack_from(
            "<18xH12xQQ6xHHHH", data, start
        )
        if machine == CUDA_MACHINE and not any(start in fatbin for fatbin in fatbin_ranges):
            end = max(program_offset + sizes[0] * sizes[1], sections + sizes[2] * sizes[3])
            yield CUBIN, 0, data[start : start + end]


def _split_group(table: bytes, payload: bytes) -> list[tuple[int, int, bytes]]:
    """Return the members of a GROUP entry, or one unreadable cubin if `table` is malformed."""
    members, payload_end = [], 0
    # Headers vary in length with their names and options, so try every aligned offset.
    for start in range(GROUP_TABLE_OFFSET, len(table) - ENTRY.size + 1, 8):
        kind, offset, size, _, architecture, *_ = ENTRY.unpack_from(table, start)
        is_header = table[start + 2 : start + 4] == ENTRY_VERSION
        if is_header and payload_end <= offset < offset + size <= len(payload):
            payload_end = offset + size
            members.append((kind, architecture, payload[offset:payload_end]))
    is_complete = members and len(members) == int.from_bytes(table[:4], "little")
    return members if is_complete else [(CUBIN, 0, b"")]


def _find_offsets(data: mmap.mmap, magic: bytes, header_size: int) -> Iterator[int]:
    start = -1
    while 0 <= (start := data.find(magic, start + 1)) <= len(data) - header_size:
        yield start


def _decompress_payload(payload: bytes, flags: int, size: int) -> bytes:
    """Return the `size` bytes in `payload`, or no bytes if it is corrupt."""
    from compression import zstd

    import lz4.block

    try:
        if flags & ZSTD:
            return zstd.decompress(payload)
        return bytes(lz4.block.decompress(payload, size)) if flags & LZ4 else payload
    except zstd.ZstdError, lz4.block.LZ4BlockError:
        return b""


def _parse_kernels(image: bytes) -> list[Kernel] | None:
    """Return the kernels in the cubin `image`, or None if it cannot be parsed."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        cubin = ELFFile(io.BytesIO(image))
        sections = {
            section.name: section.data()
            for section in cubin.iter_sections()
            if section.name.startswith((".text.", ".note.nv.tkinfo"))
        }
    except ELFError, ValueError, OverflowError:
        return None
    note, flags = sections.pop(".note.nv.tkinfo", b""), cubin["e_flags"]
    architecture = (flags >> 8 if image[7] == NEW_CUDA_ABI else flags) & 0xFF
    acf_path, compiler = (
        (pattern.findall(note) or [b""])[-1].decode(errors="replace")
        for pattern in (ACF_FLAG_PATTERN, COMPILER_PATTERN)
    )
    return [
        Kernel(name.removeprefix(".text."), compute_sha256(code), architecture, acf_path, compiler)
        for name, code in sections.items()
    ]

"""The real ptxas, extended to accept stand-in ACFs, since no real one may be kept here.

A stand-in's `ptxas` lists the options that it stands for. Any other file goes to ptxas as it is.
"""
# ruff: noqa: PTH123  importing pathlib would double the run time

import json
import os
import re
import struct
import sys

real_ptxas, *arguments = sys.argv[1:]
flag = next(
    (argument for argument in reversed(arguments) if argument.startswith("--apply-controls=")), "="
)
path = flag.partition("=")[2]
try:
    with open(path, "rb") as file:
        options = json.load(file).get("ptxas", [])
except (OSError, ValueError):
    os.execv(real_ptxas, [real_ptxas, *arguments])
command = [real_ptxas, *(argument for argument in arguments if argument != flag), *options]
if os.spawnv(os.P_WAIT, real_ptxas, command):
    sys.exit(1)

# Record the path in the cubin's note, in the format of ptxas 13.3.
output_path = arguments[arguments.index("-o") + 1]
with open(output_path, "rb") as file:
    cubin = bytearray(file.read())
start, size, count = struct.unpack_from("<40xQ10xHH", cubin)
table, note_offset = cubin[start : start + size * count], re.search(rb"-arch sm_", cubin).start()
for entry in range(0, len(table), size):
    offset, length = struct.unpack_from("<24xQQ", table, entry)
    if offset <= note_offset < offset + length:
        note = (
            cubin[offset:note_offset]
            + f"-apply-controls {path} ".encode()
            + cubin[note_offset : offset + length]
        )
        struct.pack_into("<QQ", table, entry + 24, len(cubin), len(note))
        cubin += note + bytes(-(len(cubin) + len(note)) % 8)
struct.pack_into("<Q", cubin, 40, len(cubin))
with open(output_path, "wb") as file:
    file.write(cubin + table)

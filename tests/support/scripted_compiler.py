"""A compiler and a GPU in the test's own process, behind the loader's real ptxas wrapper.

A project's `src/TARGET.json` lists its kernels, and `requirements.txt` has its Triton version.
A kernel's PTX depends on its `code` and on Triton's major version. Its machine code is a hash of
the PTX, the ACF and the ptxas build.
"""

import hashlib
import json
import os
import random
import re
import struct
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

KERNEL_SOURCE = (
    "from tests.support.scripted_compiler import run_step\nrun_step(*SCRIPTED, open, print)\n"
)
PTX = """\
// Cuda compilation tools, release 0.0, V{triton}
// {comment}
.version 9.0
.target sm_90
.visible .entry {name}() {{ code {code} triton {triton[0]} }}
"""


class Code(NamedTuple):
    """What determines the machine code of one kernel."""

    ptx: str  # without comments
    acf: str  # its name, or ""
    compiler: str  # the ptxas build


class ExecError(BaseException):
    """The wrapper replaced its process. The argument is the exit status."""


def create_toolkit(directory, version):
    """Create a ptxas of the build `version`, and return the variables that select it."""
    path = directory / f"cuda-{version}/bin/ptxas"
    if not path.exists():
        path.parent.mkdir(parents=True)
        path.write_text(
            f"#!/bin/sh\n[ \"$1\" = --version ] && echo '{format_version(version)}' && exit\n"
            f'exec {sys.executable} -I -S {__file__} "$0" "$@"\n'
        )
        path.chmod(0o755)
    names = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")
    return dict.fromkeys(names, str(path)) | {"CUDA_HOME": str(path.parents[1])}


def format_version(version):
    return f"Cuda compilation tools, release {version.rpartition('.')[0]}, V{version}"


def encode_cubin(sections):
    """Return an sm_90 ELF file with `sections`, a dictionary of contents by name."""
    sections = {".shstrtab": b"", ".symtab": b"", **sections}
    names = sections[".shstrtab"] = "".join(f"\0{name}" for name in sections).encode() + b"\0"
    body, table = b"", bytes(64)
    for name, data in sections.items():
        offset, kind = (
            names.index(f"{name}\0".encode()),
            {".shstrtab": 3, ".symtab": 2}.get(name, 1),
        )
        table += struct.pack("<II16xQQI12xQ", offset, kind, 64 + len(body), len(data), 1, 24)
        body += data
    fields = (2, 190, 1, 64 + len(body), 90, 64, 0, 0, 64, len(sections) + 1, 1)
    return struct.pack("<16sHHI16xQI6H", b"\x7fELF\2\1\1", *fields) + body + table


def get_machine_code(code):
    return hashlib.sha256(json.dumps(code).encode()).digest()


def run_ptxas(command):
    """Act as the ptxas of `create_toolkit`. Return the exit status and the log."""
    version = re.search(r"cuda-([\d.]+)/bin", command[0])[1]
    acf_path = "".join(re.findall(r"--apply-controls=(\S+)", " ".join(command))[-1:])
    try:
        acf = json.loads(Path(acf_path).read_bytes())["name"] if acf_path else ""
    except ValueError:
        return 255, b"ptxas fatal   : Invalid controls file\n"
    ptx = Path(next(word for word in command if word.endswith(".ptx"))).read_text()
    code = Code(ptx.splitlines()[-1], acf, version)
    note = f"{format_version(version)}\0{acf_path and f'-apply-controls {acf_path}'}\0"
    text = f".text.{re.search(r'entry (\w+)', ptx)[1]}"
    sections = {text: get_machine_code(code), ".note.nv.tkinfo": note.encode()}
    cubin = encode_cubin(sections | {".code": f"<code>{json.dumps(code)}</code>".encode()})
    Path(command[command.index("-o") + 1]).write_bytes(cubin)
    return 0, b""


def compile_kernel(ptx, environment, acf_path=""):
    """Compile `ptx` as Triton does in `environment`. Return its `Code`, or exit on an error."""
    from unittest import mock  # not at the top, to keep ptxas quick as a process

    from validator.templates import acf_loader

    def replace_process(_, command):
        raise ExecError(run_ptxas(command)[0])

    with tempfile.TemporaryDirectory() as directory:
        source, output = Path(directory, "kernel.ptx"), Path(directory, "kernel.cubin")
        source.write_text(ptx)
        options = [f"--apply-controls={acf_path}"] if acf_path else []
        arguments = [*options, "--gpu-name=sm_90", str(source), "-o", str(output)]
        ptxas = Path(environment["TRITON_PTXAS_PATH"])
        with (
            mock.patch.object(os, "environ", dict(environment)),
            mock.patch.object(os, "execv", replace_process),
            mock.patch.object(sys, "stderr", mock.Mock()),
            mock.patch.object(acf_loader, "_run_ptxas", run_ptxas),
            suppress(ExecError),
        ):
            if ptxas.name == "acf-ptxas":
                config_path = str(ptxas.with_name("config.json"))
                acf_loader.run_wrapper(config_path, "TRITON_PTXAS_PATH", arguments)
            else:
                run_ptxas([str(ptxas), *arguments])
        if not output.exists():
            sys.exit("ptxas fatal   : Invalid controls file")
        return Code(*json.loads(re.search(rb"<code>(.*)</code>", output.read_bytes())[1]))


def compile_target(name, source, triton, environment, acf_path="", step="benchmark"):
    """Return the `Code` of each kernel that `step` runs. `check` omits the `unchecked` ones."""
    return [
        compile_kernel(
            PTX.format(name=f"{name}_{entry}", code=code, triton=triton, comment=source["comment"]),
            environment,
            acf_path,
        )
        for entry, code in source["kernels"].items()
        if step != "check" or entry not in source.get("unchecked", ())
    ]


def get_fault(code, fault_seed):
    """Return "wrong", "slow" or "": what an ACF does to this PTX and this ptxas build."""
    faults = random.Random(f"{fault_seed} {tuple(code)}").choices(["", "wrong", "slow"], [6, 1, 1])
    is_initial = "code 100 triton 3" in code.ptx and code.compiler == "14.0.1"
    return faults[0] if code.acf and fault_seed and not is_initial else ""


def compute_time(codes, fault_seed):
    """Return the mean time of `codes`. A kernel's `code` is its untuned time in microseconds."""

    def get_speedup(code):
        speedups = {"": 1, "A": 1.06, "B": 1.12, "C": 1.2, "D": 1.004}
        return 0.5 if get_fault(code, fault_seed) == "slow" else speedups[code.acf]

    times = [int(re.search(r"code (\d+)", code.ptx)[1]) / get_speedup(code) for code in codes]
    return sum(times) / len(times)


def run_step(step, environment, open_file, print_line):
    """Act as `benchmark` or `check`, and append each process that succeeds to KERNEL_CALLS."""
    name, fault_seed = environment["ACF_GATE_TARGET"], environment.get("FAULT_SEED")
    with open_file(f"src/{name}.json") as file, open_file("requirements.txt") as requirements:
        source, triton = json.load(file), requirements.read().removeprefix("triton==")
    acf_path = environment["ACF_FILE"] if source.get("is_explicit") else ""
    codes = compile_target(name, source, triton, environment, acf_path, step)
    if step == "check" and any(get_fault(code, fault_seed) == "wrong" for code in codes):
        sys.exit("wrong")
    if step == "benchmark":
        level = compute_time(codes, fault_seed) * float(environment.get("SLOWDOWN", 1)) ** bool(
            codes[0].acf
        )
        level *= random.gauss(1, float(environment.get("NOISE", 0.0005)))
        samples = [level * (1 + index / 1e4) for index in range(101)]
        print_line(json.dumps({"unit": "us", "samples": samples}))
    with Path(environment["KERNEL_CALLS"]).open("a") as file:
        file.write(json.dumps({"step": step, "target": name, "codes": codes}) + "\n")


if __name__ == "__main__":
    status, log = run_ptxas(sys.argv[1:])
    sys.stderr.buffer.write(log)
    sys.exit(status)

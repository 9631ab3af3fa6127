"""Gives a kernel the ACF that acf-gate validated, in production and under the gate alike.

    tuning = acf_loader.load("matmul", "tuning/matmul", triton=True)
    kernel[grid](..., **tuning.triton_options)

For a build, `python acf_loader.py matmul tuning/matmul --gpu NAME` prints the nvcc flags.
"""

from __future__ import annotations

import ctypes
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

PROVENANCE = "best.provenance.json"
UNUSABLE = (OSError, ValueError, LookupError, TypeError)


class Mismatch(RuntimeError):
    """With `strict`: the files, the GPU or the compiler are not those that were validated."""


class Tuning:
    """What to compile and launch a kernel with."""

    def __init__(self, path: str = "", params: str = "{}", stage: str = "ptxas") -> None:
        self._path, self.params, self.stage = path, params, stage
        self._shipped = b""

    @property
    def path(self) -> str:
        """The ACF; empty if there is none. A copy that was cleaned away is made again."""
        dynamo = sys.modules.get("torch.compiler")  # it cannot trace a look at the disk
        is_traced = dynamo and hasattr(dynamo, "is_compiling") and dynamo.is_compiling()
        if self._shipped and not is_traced and not _is_ours(self._path):
            self._path = _named_by_hash(self._shipped)
        return self._path

    @property
    def knobs(self) -> dict[str, Any]:
        """The winner's knobs. Parsed only here, so the gate can tell that they are used."""
        return dict(json.loads(self.params))

    @property
    def nvcc_flags(self) -> list[str]:
        """The flags that apply the ACF, at the stage that was validated."""
        flags = list(self.triton_options.values())
        return ["-Xptxas", *flags] if flags and self.stage == "ptxas" else flags

    @property
    def triton_options(self) -> dict[str, str]:
        """The launch arguments that apply the ACF."""
        return {"ptx_options": f"--apply-controls={self.path}"} if self._path else {}


def load(
    target: str,
    folder: str | Path,
    triton: bool = False,
    gpu: str | None = None,
    *,
    compiler: str = "",
    strict: bool = False,
) -> Tuning:
    """What ships in `folder`, the target's `output-dir`, for this GPU and compiler.

    `gpu` is a GPU's name, and `compiler` an nvcc or ptxas, in place of this machine's.
    Where nothing that ships fits, this warns and gives no ACF or, if `strict`, raises.
    """
    if os.environ.get("ACF_GATE_TARGET") == target:
        return Tuning(*(os.environ[f"ACF_{one}"] for one in ("FILE", "GATE_PARAMS", "GATE_STAGE")))
    # These are in the cache's key, since a forked worker may choose another GPU than its parent.
    device = _get_device_selector()
    compilers = (("the compiler", compiler),) if compiler else _compilers(triton)
    tuning, problem = _choose(target, Path(folder).absolute(), gpu, device, compilers)
    if problem and strict:
        raise Mismatch(f"{target} has no ACF that fits: {problem}")
    if problem:
        warnings.warn(f"{target} runs without its ACF: {problem}", stacklevel=2)
    return tuning


@cache
def _choose(
    target: str,
    folder: Path,
    gpu: str | None,
    device: tuple[str, bool],
    compilers: tuple[tuple[str, str], ...],
) -> tuple[Tuning, str]:
    """The one entry that fits, or nothing and the reason."""
    try:
        names = sorted(one.name for one in os.scandir(folder) if one.is_dir())
    except OSError as error:
        return Tuning(), str(error)
    fitting, problems = [], []
    for place in (folder, *(folder / name for name in names if name[0] != ".")):
        try:
            if not any((place / name).exists() for name in (PROVENANCE, "best.acf")):
                continue
            facts = json.loads((place / PROVENANCE).read_bytes())
            if not isinstance(facts, dict) or not isinstance(facts.get("gpus") or [], list):
                raise ValueError(f"{PROVENANCE} is not as the gate wrote it")
            if place != folder and not facts.get("variant"):
                if facts["target"] == target:
                    raise ValueError("this is no variant, so it is the folder to give the loader")
                continue
            _require("the target", target, facts["target"])
            name = _get_gpu_name(*device) if gpu is None else gpu
            _require("the GPU", name, facts["gpu"], facts.get("gpus"))
            for what, program in compilers if facts["sha256"] else ():
                _require(what, _release(program), facts["ptxas_release"])
            fitting.append((place, facts.get("ptxas_release"), _read(place, facts)))
        except UNUSABLE as error:
            lacking = f"{PROVENANCE} lacks " if isinstance(error, KeyError) else ""
            problems.append(f"in {place}, {lacking}{error}")
    if len(fitting) > 1:  # knobs alone fit any compiler, but yield to that compiler's own entry
        fitting = [one for one in fitting if one[1] == _release(compilers[0][1])] or fitting
    if len(fitting) > 1:
        return Tuning(), " and ".join(str(one[0]) for one in fitting) + " fit equally"
    return (fitting[0][2], "") if fitting else (Tuning(), "; ".join(problems))


def _require(what: str, found: str, validated: str, globs: list[str] | None = None) -> None:
    fits = any(fnmatchcase(found, glob) for glob in globs) if globs else found == validated
    if not (found and fits):
        wanted = " or ".join(globs or [validated or "none"])
        raise ValueError(f"{what} is {found or 'missing'}, and it was validated for {wanted}")


def _read(place: Path, facts: dict[str, Any]) -> Tuning:
    tuning = Tuning("", json.dumps(dict(facts["knobs"])), facts["stage"])
    if facts["sha256"]:
        acf = (place / "best.acf").read_bytes()
        if hashlib.sha256(acf).hexdigest() != facts["sha256"]:
            raise ValueError("best.acf is not the file that was validated")
        tuning._path, tuning._shipped = _named_by_hash(acf), acf
    return tuning


def _compilers(triton: bool) -> tuple[tuple[str, str], ...]:
    if triton:  # without these two, Triton uses a ptxas of its own
        variables = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")
        return tuple((name, os.environ.get(name, "")) for name in variables)
    return (("ptxas", _ptxas(os.environ.get("CUDA_HOME"), os.environ.get("PATH"))),)


@cache
def _ptxas(home: str | None, path: str | None) -> str:
    in_home = home and shutil.which("ptxas", path=Path(home, "bin"))
    return in_home or shutil.which("ptxas", path=path) or ""


def _output(*command: str) -> str:
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return ""


@cache
def _release(program: str) -> str:
    release = re.search(r"release (\d+\.\d+)", _output(program, "--version"))
    return release[1] if release else ""


_CUDA_NAME_QUERY = """
import ctypes
cuda, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256)
if not (cuda.cuInit(0) or cuda.cuDeviceGetName(name, len(name), 0)):
    print(name.value.decode())
"""


def _get_device_selector() -> tuple[str, bool]:
    """Return the first entry of CUDA_VISIBLE_DEVICES, and whether NVML numbers GPUs alike."""
    device = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    return device, not device.isdecimal() or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"


@cache
def _get_gpu_name(device: str, is_nvml_id: bool) -> str:
    """Return the name of CUDA's device 0, or "" if there is no GPU. Never start CUDA here.

    NVML numbers GPUs in PCI order and CUDA numbers them fastest first, so only CUDA can resolve an
    index among different models. Raise ValueError if it does not.
    """
    if device in ("", "-1"):
        return ""
    names = set(_query_gpu_names(device if is_nvml_id else None))
    if len(names) <= 1:
        return "".join(names)
    if name := _output(sys.executable, "-I", "-S", "-c", _CUDA_NAME_QUERY).strip():
        return name
    raise ValueError(
        f"CUDA device {device} may be any of {', '.join(sorted(names))}: pass `gpu`, or set "
        "CUDA_DEVICE_ORDER=PCI_BUS_ID"
    )


def _query_gpu_names(device: str | None) -> list[str]:
    """Return the name of `device`, an NVML index or UUID, or of every GPU if it is None.

    NVML is faster than nvidia-smi, but may fail in a forked process.
    """
    with suppress(OSError, AttributeError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInitWithFlags(0) == 0:
            count, handle = ctypes.c_uint(), ctypes.c_void_p()
            name = ctypes.create_string_buffer(96)  # NVML_DEVICE_NAME_V2_BUFFER_SIZE
            error, names = nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)), []
            for nvml_id in [device] if device else map(str, range(count.value)):
                if nvml_id.isdecimal():
                    error |= nvml.nvmlDeviceGetHandleByIndex_v2(int(nvml_id), ctypes.byref(handle))
                else:
                    error |= nvml.nvmlDeviceGetHandleByUUID(nvml_id.encode(), ctypes.byref(handle))
                error = error or nvml.nvmlDeviceGetName(handle, name, len(name))
                names.append(name.value.decode())
            nvml.nvmlShutdown()  # so that a later fork inherits no NVML state
            if not error:
                return names
    selector = [f"--id={device}"] if device else []
    output = _output("nvidia-smi", *selector, "--query-gpu=name", "--format=csv,noheader")
    return [line.strip() for line in output.splitlines()]


def _is_ours(path: str | Path) -> bool:
    try:
        return os.lstat(path).st_uid == os.getuid()
    except OSError:
        return False


def _named_by_hash(acf: bytes) -> str:
    """Triton's cache key holds the ACF's path, not its bytes, and options split at spaces."""
    plain = re.fullmatch(r"[\w./-]+", tempfile.gettempdir(), re.ASCII)
    folder = Path(plain[0] if plain else "/tmp", f"acf-loader-{os.getuid()}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_ours(folder):
        raise PermissionError(f"{folder} belongs to another user")
    copy = folder / f"{hashlib.sha256(acf).hexdigest()}.acf"
    # Replacing a file waits for the disk, which many kernels would add to every import.
    if not (_is_ours(copy) and copy.read_bytes() == acf):
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(acf)
        Path(file.name).replace(copy)
    return str(copy)


def _macro(name: str, value: object) -> str:
    flag = f"-D{name}={int(value) if isinstance(value, bool) else value}"
    if not re.fullmatch(r"-D\w+=[\w.:+-]+", flag, re.ASCII):  # builds split and unquote flags
        raise ValueError(f"the knob {name} is {value!r}, which cannot be given as a macro")
    return flag


def main() -> None:
    """Print the nvcc flags that apply a target's ACF. Exit 1 if what ships does not fit."""
    import argparse

    parser = argparse.ArgumentParser(description=main.__doc__)
    parser.add_argument("target")
    parser.add_argument("folder", help="the target's output-dir")
    parser.add_argument("--gpu", help="the name of the GPU to build for (this machine's)")
    parser.add_argument("--compiler", default="", help="the build's nvcc (CUDA_HOME's, or PATH's)")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--knobs", action="store_true", help="add each knob as -DNAME=VALUE")
    form.add_argument("--triton", action="store_true", help="print PTXAS_OPTIONS for Triton")
    given = parser.parse_args()
    if os.environ.get("ACF_GATE_TARGET") != given.target and not Path(given.folder).exists():
        return  # the first pass makes the folder
    try:
        tuning = load(
            given.target,
            given.folder,
            given.triton,
            given.gpu,
            compiler=given.compiler,
            strict=True,
        )
        flags = list(tuning.triton_options.values()) if given.triton else tuning.nvcc_flags
        flags += [_macro(*knob) for knob in tuning.knobs.items()] if given.knobs else []
    except (Mismatch, ValueError) as error:
        sys.exit(f"acf_loader: {error}")
    if flags:
        print(*flags)


if __name__ == "__main__":
    main()

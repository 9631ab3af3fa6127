"""Gives a kernel the ACF that acf-gate validated, in production and under the gate alike.

tuning = acf_loader.load("matmul", "tuning/matmul", triton=True)
kernel[grid](..., **tuning.triton_options)
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import tempfile
import warnings
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple


class Tuning(NamedTuple):
    """What to compile and launch a kernel with."""

    path: str = ""  # of the ACF; empty if there is none
    params: str = "{}"  # the knobs, as JSON
    stage: str = "ptxas"

    @property
    def knobs(self) -> dict[str, Any]:
        """The winner's knobs. Parsed only here, so the gate can tell that they are used."""
        return dict(json.loads(self.params))

    @property
    def nvcc_flags(self) -> list[str]:
        """The flags that apply the ACF, at the stage that was validated."""
        flag = f"--apply-controls={self.path}"
        return [] if not self.path else ["-Xptxas", flag] if self.stage == "ptxas" else [flag]

    @property
    def triton_options(self) -> dict[str, str]:
        """The launch arguments that apply the ACF."""
        return {"ptx_options": f"--apply-controls={self.path}"} if self.path else {}


@cache
def load(target: str, folder: str | Path, triton: bool = False, gpu: str | None = None) -> Tuning:
    """`folder` is the target's `output-dir`. `gpu` is the GPU's name, if nvidia-smi cannot tell.

    Gives nothing, with a warning, unless the files, the GPU and ptxas are the validated ones.
    """
    if os.environ.get("ACF_GATE_TARGET") == target:
        return Tuning(
            *(os.environ[f"ACF_{name}"] for name in ("FILE", "GATE_PARAMS", "GATE_STAGE"))
        )
    try:
        facts = json.loads(Path(folder, "best.provenance.json").read_bytes())
        acf = Path(folder, "best.acf").read_bytes() if facts["sha256"] else b""
        if facts["sha256"] and hashlib.sha256(acf).hexdigest() != facts["sha256"]:
            raise ValueError("best.acf is not the file that was validated")
        _require("the GPU", _gpu_name() if gpu is None else gpu, facts["gpu"])
        for name, program in _compilers(triton).items() if facts["sha256"] else ():
            release = re.search(r"release (\d+\.\d+)", _output(program, "--version"))
            _require(name, release[1] if release else "", facts["ptxas_release"])
        path = _named_by_hash(acf, facts["sha256"]) if facts["sha256"] else ""
        return Tuning(path, json.dumps(facts["knobs"]), facts["stage"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        warnings.warn(f"{target} runs without its ACF: {error}", stacklevel=2)
        return Tuning()


def _require(what: str, found: str, validated: str) -> None:
    if not found or found != validated:
        raise ValueError(
            f"{what} is {found or 'missing'}, and it was validated with {validated or 'none'}"
        )


def _compilers(triton: bool) -> dict[str, str]:
    if triton:  # without these two, Triton uses a ptxas of its own
        variables = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")
        return {name: os.environ.get(name, "") for name in variables}
    in_home = Path(os.environ.get("CUDA_HOME") or os.devnull, "bin/ptxas")
    return {"ptxas": str(in_home) if in_home.exists() else "ptxas"}


def _output(*command: str) -> str:
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return ""


def _gpu_name() -> str:
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return _output(
        "nvidia-smi", f"--id={first}", "--query-gpu=name", "--format=csv,noheader"
    ).strip()


def _named_by_hash(acf: bytes, digest: str) -> str:
    """Triton's cache key holds the ACF's path, not its bytes, and options split at spaces."""
    plain = re.fullmatch(r"[\w./-]+", tempfile.gettempdir())
    folder = Path(plain[0] if plain else "/tmp", f"acf-loader-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user")
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        file.write(acf)
    return str(Path(file.name).replace(folder / f"{digest}.acf"))

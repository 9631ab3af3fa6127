"""Gives a kernel the ACF that acf-gate validated, in production and under the gate alike.

tuning = acf_loader.load("matmul", "tuning/matmul", triton=True)
kernel[grid](..., **tuning.triton_options)
"""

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
    path: str  # of the ACF; empty if there is none
    knobs: dict[str, Any]
    stage: str = "ptxas"

    @property
    def nvcc_flags(self) -> list[str]:
        flag = f"--apply-controls={self.path}"
        return [] if not self.path else ["-Xptxas", flag] if self.stage == "ptxas" else [flag]

    @property
    def triton_options(self) -> dict[str, str]:
        return {"ptx_options": f"--apply-controls={self.path}"} if self.path else {}


@cache
def load(target: str, folder: str | Path, triton: bool = False, gpu: str | None = None) -> Tuning:
    """`folder` is the target's `output-dir`. `gpu` is the GPU's name, if nvidia-smi cannot tell.

    Gives nothing, with a warning, unless the files, the GPU and ptxas are the validated ones.
    """
    if os.environ.get("ACF_GATE_TARGET") == target:
        knobs = json.loads(os.environ["ACF_GATE_PARAMS"])
        return Tuning(os.environ["ACF_FILE"], knobs, os.environ["ACF_GATE_STAGE"])
    try:
        facts = json.loads(Path(folder, "best.provenance.json").read_bytes())
        acf = Path(folder, "best.acf").read_bytes() if facts["sha256"] else b""
        if facts["sha256"] and hashlib.sha256(acf).hexdigest() != facts["sha256"]:
            raise ValueError("best.acf is not the file that was validated")
        _require("the GPU", _gpu_name() if gpu is None else gpu, facts["gpu"])
        # Without these two, Triton uses a ptxas of its own.
        variables = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")
        programs = (
            {name: os.environ.get(name, "") for name in variables} if triton else {"ptxas": "ptxas"}
        )
        for name, program in programs.items() if facts["sha256"] else ():
            release = re.search(r"release (\d+\.\d+)", _output(program, "--version"))
            _require(name, release[1] if release else "", facts["ptxas_release"])
        path = _named_by_hash(acf, facts["sha256"]) if facts["sha256"] else ""
        return Tuning(path, facts["knobs"], facts["stage"])
    except (OSError, ValueError, KeyError) as error:
        warnings.warn(f"{target} runs without its ACF: {error}", stacklevel=2)
        return Tuning("", {})


def _require(what: str, found: str, validated: str) -> None:
    if found != validated:
        raise ValueError(
            f"{what} is {found or 'missing'}, but it was validated with {validated or 'none'}"
        )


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

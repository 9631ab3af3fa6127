"""The CUDA toolkit from PyPI, with a ptxas that takes stand-in ACFs."""

import sys
import sysconfig
from pathlib import Path

CUDA = Path(sysconfig.get_path("purelib"), "nvidia/cu13")
# For -cubin, -fatbin and -ptx. Parsing cuda_runtime.h takes most of a small kernel's compile time.
DEVICE_NVCC = "nvcc -D__CUDA_RUNTIME_H__ -include builtin_types.h"


def create_stand_in_toolkit(directory):
    """Create the toolkit in `directory`, and return the path of its ptxas."""
    toolkit = directory / "toolkit"
    (toolkit / "bin").mkdir(parents=True)
    for path in (*CUDA.iterdir(), *(CUDA / "bin").iterdir()):
        if path.name not in ("bin", "ptxas"):
            (toolkit / path.relative_to(CUDA)).symlink_to(path)
    path, script = toolkit / "bin/ptxas", Path(__file__).with_name("stand_in_ptxas.py")
    path.write_text(
        f'#!/bin/sh\ncase "$*" in *--apply-controls=*) ;; *) exec {CUDA}/bin/ptxas "$@" ;; esac\n'
        f'exec {sys.executable} -I -S {script} {CUDA}/bin/ptxas "$@"\n'
    )
    path.chmod(0o755)
    return str(path)

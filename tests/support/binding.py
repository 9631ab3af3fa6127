"""Runs real compilers under the gate's wrapper and under the production loader."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

from tests.support.toolkit import create_stand_in_toolkit
from validator.binding.compile_log import read_compile_log
from validator.binding.wrapper import Binding, create_arm_variables, create_log_variables
from validator.compilation.cubins import find_device_code

TEMPLATES = Path(__file__).parents[2] / "templates"
# Stand-in ACFs, which stand for the ptxas options that they list.
ACF, OTHER_ACF = (json.dumps({"ptxas": [option]}).encode() for option in ("-O0", "-O1"))
CUDA_SOURCE = (
    'extern "C" __global__ void k(float* x) { for (int i = 0; i < 9; ++i) x[i] *= x[i+1]; }'
)


def hash_acf(content):
    return hashlib.sha256(content).hexdigest()


def read_machine_code(path):
    """Return the machine code's hash and the ACF's hash, by entry name and architecture."""
    return {
        (kernel.name, kernel.architecture): (kernel.code, Path(kernel.acf_path).stem)
        for kernel in find_device_code([path]).kernels
    }


class Workspace:
    """A project on a machine with no GPU, whose ptxas 13.3 on PATH takes stand-in ACFs."""

    def __init__(self, root):
        self.root, self._counter = root, count()
        self.ptxas = create_stand_in_toolkit(root)
        # pip's ptxas has priority over PATH, and the real one does not take stand-in ACFs.
        (root / "nvidia").mkdir()
        (root / "nvidia/cu13").symlink_to(root / "toolkit")
        shutil.copy(TEMPLATES / "acf_loader.py", root)
        shutil.copy(Path(__file__).with_name("stand_in_triton.py"), root)
        (root / "k.cu").write_text(CUDA_SOURCE)
        self.environment = {
            "PATH": f"{root}/toolkit/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "CUDA_VISIBLE_DEVICES": "",
            "TMPDIR": str(root),
            "XDG_CACHE_HOME": str(root / "cache"),
            "TRITON_CACHE_DIR": str(root / "triton-cache"),
            "TRITON_DEFAULT_FP_FUSION": "1",
            **{name: os.environ.get(name, "") for name in ("PYTHONPATH", "PYTEST_VERSION")},
        }

    def run(self, *command, check=True, **variables):
        environment = self.environment | variables
        result = subprocess.run(
            command, cwd=self.root, env=environment, capture_output=True, text=True
        )
        assert not (check and result.returncode), result.stdout + result.stderr
        return result

    def run_python(self, source, **variables):
        return self.run(sys.executable, "-c", source, **variables)

    def run_arm(self, name, command, acf=None, kernels=(), cubins=None, **variables):
        """Run `command` in the arm `name`, and return its compile log."""
        binding = acf and Binding("gated", acf, self.ptxas, "13.3", kernels, cubins or {})
        log_path = self.root / f"{next(self._counter)}.log"
        variables |= create_arm_variables(self.root / name, self.environment, binding)
        self.run(*command, **variables, **create_log_variables(log_path), ACF_GATE_TARGET="gated")
        return read_compile_log(self.root / name, log_path)

    def publish(self, directory, acf, kernels, **changes):
        """Write `acf`, and a provenance that binds it to `kernels`, in `directory`."""
        directory = self.root / directory
        directory.mkdir(parents=True, exist_ok=True)
        provenance = {
            "version": 2,
            "target": directory.name,
            "gpu": "H100",
            "sha256": hash_acf(acf),
            "knobs": {},
            "stage": "ptxas",
            "ptxas_release": "13.3",
            "bound_kernels": [kernel.to_json() for kernel in kernels],
        }
        (directory / "best.acf").write_bytes(acf)
        (directory / "best.provenance.json").write_text(json.dumps(provenance | changes))

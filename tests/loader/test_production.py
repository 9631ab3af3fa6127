"""Production builds what the gate measured: real CMake, nvcc and Triton, with modelled times."""

import ctypes
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.artifacts import write_artifacts
from tests.support.binding import ACF, Workspace
from tests.support.cuda_source import CHANGES, SOURCE, needs_cmake
from tests.support.project import KERNEL, REPOSITORY, make_acf, run_git
from tests.support.toolkit import create_stand_in_toolkit
from tests.support.triton_project import write_triton_project
from tests.support.variants import select_fake_gpu
from validator.compilation.cubins import find_device_code

CMAKE = """\
cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 90-real)
set(CMAKE_CUDA_COMPILER_FORCED ON) # skips a test build, for speed
project(k CUDA)
include(acf_loader.cmake)
add_library(k STATIC %s)
%s
"""
APPLY = "acf_apply(k k.cu NAME matmul FOLDER tuning %s)"


@pytest.fixture
def shell(project, monkeypatch):
    """Return a function that runs a shell command with the toolkit on PATH."""
    monkeypatch.setattr("validator.evaluation.bias.QUICK_BUILD_SECONDS", 0)
    toolkit = Path(create_stand_in_toolkit(project.parent_directory)).parent
    path = os.pathsep.join((str(toolkit), str(Path(sys.executable).parent), os.environ["PATH"]))
    project.variables |= {"PATH": path, "TMPDIR": str(project.parent_directory)}
    environment = project.environment
    # The gate alone, in this process, is on a GPU.
    select_fake_gpu(project, 0)
    monkeypatch.setattr(
        "pynvml.nvmlLib", ctypes.CDLL(str(project.parent_directory / "libnvidia-ml.so.1"))
    )
    monkeypatch.setattr("pynvml._nvmlGetFunctionPointer_cache", {})

    def run(command, status=0, directory=project.root, **variables):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        result = subprocess.run(
            command, shell=True, cwd=directory, env=environment | variables, **output
        )
        assert bool(result.returncode) == bool(status), result.stdout
        return " ".join(result.stdout.split())

    return run


def read_kernels(*paths):
    """Return each kernel's machine code, and the hash that names its ACF."""
    found = find_device_code(paths).kernels
    return {kernel.name: (kernel.code, Path(kernel.acf_path).stem) for kernel in found}


def compute_sha256(data):
    return hashlib.sha256(data).hexdigest()


def create_copy_command(program):
    """Return a command prefix that copies `program` to a file named after the arm's ACF."""
    return f'cp {program} "$KERNEL_CALLS.$(basename "${{ACF_FILE:-baseline}}" .acf)" && '


def read_measured_kernels(project, name):
    return read_kernels(project.parent_directory / f"calls.{name}")


@needs_cmake
def test_cmake_builds_what_the_gate_measured(project, shell):
    """The gate's `build` never configures: it gets a directory that was configured by hand."""
    files = {"k.cu": SOURCE, "other.cu": SOURCE.replace("void k", "void other")}
    project.write(files | {"CMakeLists.txt": CMAKE % ("k.cu other.cu", APPLY % "")})
    run_git(project.root, "init")
    assert project.run_command("init").status == 0
    run_git(project.root, "add", ".")
    shell("cmake -B build -DACF_GPU='Fake GPU 1' && cmake --build build")
    library = project.root / "build/libk.a"
    untuned = read_kernels(library)

    project.write_script(runs="build/libk.a")
    benchmark = f"{create_copy_command('build/libk.a')}{KERNEL} benchmark"
    project.configure(build="cmake --build build", benchmark=benchmark)
    project.write_results(CHANGES)
    assert project.run("--target", "matmul").decisions == {"line 2": "KEPT"}
    provenance = json.loads(project.published_files["best.provenance.json"])
    assert (provenance["compiler_variables"], provenance["kernels"]) == (False, ["k"])
    assert read_measured_kernels(project, "baseline") == untuned == read_kernels(library)

    shell("cmake --build build")
    tuned = read_kernels(library)
    assert tuned == read_measured_kernels(project, compute_sha256(CHANGES))
    assert tuned["k"][0] != untuned["k"][0] and tuned["other"] == untuned["other"]
    assert "Building" not in shell("cmake --build build")


@needs_cmake
def test_build_directory_follows_the_published_acf_and_each_arm(project, shell):
    """With Ninja, in a directory whose name has a space."""
    if not shutil.which("ninja"):
        pytest.skip("needs Ninja")
    for name in ("acf_loader.py", "acf_loader.cmake"):
        shutil.copy(REPOSITORY / "templates" / name, project.root)
    source = "#ifndef NAME\n#define NAME k\n#endif\n" + SOURCE.replace("void k", "void NAME")
    project.write({"k.cu": source, "CMakeLists.txt": CMAKE % ("k.cu", APPLY % "KNOBS")})
    write_artifacts(project.root / "tuning/h100", CHANGES, variant="h100")
    arm = {"ACF_GATE_TARGET": "matmul", "ACF_GATE_STAGE": "ptxas", "ACF_GATE_PARAMS": "{}"}

    def build_library(**variables):
        shell("cmake --build 'my build'", **variables)
        found = read_kernels(project.root / "my build/libk.a")
        return {name: acf_name for name, (_, acf_name) in found.items()}

    (project.parent_directory / "arm.acf").write_bytes(CHANGES)
    first = arm | {"ACF_FILE": str(project.parent_directory / "arm.acf")}
    shell("cmake -G Ninja -B 'my build' -DACF_GPU=H100", **first)
    assert build_library(**first) == {"k": "arm"}
    assert build_library(**arm, ACF_FILE="") == {"k": ""}
    assert build_library() == {"k": compute_sha256(CHANGES)}
    assert "Building" not in shell("cmake --build 'my build'")
    write_artifacts(
        project.root / "tuning/h100", make_acf("next"), variant="h100", knobs={"NAME": "wide"}
    )
    assert build_library() == {"wide": compute_sha256(make_acf("next"))}

    write_artifacts(project.root / "tuning/h100", CHANGES, variant="h100", ptxas_release="13.4")
    assert "compiler is 13.3, and it was validated for 13.4" in shell("cmake --build 'my build'", 1)
    project.write({"CMakeLists.txt": CMAKE % ("k.cu", APPLY % "OPTIONAL")})
    assert build_library() == {"k": ""}
    shutil.copy(REPOSITORY / "tests/stored/1/acf_loader.py", project.root)
    assert "too old" in shell("cmake --build 'my build'", 1)

    project.write({"k.cuh": "", "sub/CMakeLists.txt": APPLY.replace("k.cu", "../k.cu") % ""})
    for invalid_call, message in {
        APPLY.replace("k.cu", "k.cuh") % "": "not among the CUDA sources",
        APPLY % "GPU NVIDIA H100": "in quotes",
        "add_subdirectory(sub)": "which defines k",
    }.items():
        project.write({"CMakeLists.txt": CMAKE % ("k.cu k.cuh", invalid_call)})
        assert message in shell("cmake -B 'my build'", 1)


PYPROJECT = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "kernels"
version = "1"
[tool.setuptools]
packages = ["kernels"]
package-data.kernels = ["tuning/**/best.*"]
"""
# Launches the example on tensors that have only what it reads, and saves the cubins.
RUN_EXAMPLE = """\
import triton, triton.language as tl
from model import launched, read_acf, report_time
from kernels.rmsnorm import rmsnorm
class Tensor(triton.MockTensor):
    def new_empty(self, shape): return self
for columns in %s:
    tensor = Tensor(tl.float16, [4, columns])
    rmsnorm(tensor, tensor)
    open(f"%s/{columns}{read_acf(launched[-1]).get('name', '')}.cubin", "wb").write(launched[-1])
report_time(*launched)
"""


@pytest.mark.real_processes
def test_triton_from_a_wheel_runs_what_the_gate_measured(project, tmp_path):
    kernel = (REPOSITORY / "examples/triton/kernel.py").read_text()
    source = RUN_EXAMPLE % ([1024], tmp_path)
    write_triton_project(project, source, "", check="benchmark", output_dir="kernels/tuning")
    project.write(
        {
            "pyproject.toml": PYPROJECT,
            "kernels/__init__.py": "",
            "kernels/rmsnorm.py": kernel.replace("import acf_loader", "from . import acf_loader"),
        }
    )
    shutil.move(project.root / "acf_loader.py", project.root / "kernels")
    project.write_results(make_acf("fast", 1.05, ptxas=["-O0"]))
    assert project.run().decisions == {"line 2": "KEPT"}
    measured = read_kernels(tmp_path / "1024fast.cubin")
    assert measured != read_kernels(tmp_path / "1024.cubin")

    (tmp_path / "production").mkdir()
    production = Workspace(tmp_path / "production")
    site = production.root / "site packages"
    options = "--no-deps --no-index --no-build-isolation --no-compile --target".split()
    production.run(sys.executable, "-m", "pip", "install", *options, site, project.root)
    shutil.copy(project.root / "model.py", site)
    shutil.rmtree(project.root)
    for _ in ("cold", "warm"):
        result = production.run_python(RUN_EXAMPLE % ([1024, 4096], "."), PYTHONPATH=str(site))
        assert read_kernels(production.root / "1024fast.cubin") == measured and not result.stderr
        assert read_kernels(production.root / "4096.cubin")["rmsnorm_kernel"][1] == ""
        (production.root / "1024fast.cubin").unlink()


def test_exec_applies_an_acf_to_the_cuda_example(tmp_path):
    workspace = Workspace(tmp_path)
    build = ["nvcc", "-O3", "-arch=sm_90", "-cubin", REPOSITORY / "examples/cuda/main.cu"]
    (unit,) = workspace.run_arm("baseline", build).units
    workspace.publish("tuning", ACF, [unit.kernel])
    workspace.run(sys.executable, *"acf_loader.py --exec tuning --strict --".split(), *build)
    ((_, acf_hash),) = read_kernels(tmp_path / "main.cubin").values()
    assert acf_hash == compute_sha256(ACF)

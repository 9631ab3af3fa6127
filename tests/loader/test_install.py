"""`install` and --exec give production the cubins that the gate's wrapper built."""

import json
import shutil
import sys
from dataclasses import replace

import pytest

from tests.support.binding import (
    ACF,
    OTHER_ACF,
    TEMPLATES,
    Workspace,
    hash_acf,
    read_machine_code,
)
from validator.binding.kernels import BoundKernel

KERNEL = BoundKernel("sm_90a", "0" * 64, ("k",), "triton")
PRODUCTION = """
import acf_loader, json
%s
from stand_in_triton import launch
for block in (128, 256, 512):
    open(f"{block}.cubin", "wb").write(launch(block))
print(json.dumps(acf_loader.get_status()))
"""
PRINT_STATUS = "import acf_loader, json; %s; print(json.dumps(acf_loader.get_status()))"


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def get_states(result):
    return {status["target"]: status["state"] for status in json.loads(result.stdout)}


def test_triton_gets_each_bound_acf_from_cold_and_warm_caches(workspace):
    root = workspace.root

    def read_cubins():
        paths = (root / f"{block}.cubin" for block in (128, 256, 512))
        return [read_machine_code(path)["scale_kernel", 90] for path in paths]

    command = [sys.executable, "-c", PRODUCTION % ""]
    units = workspace.run_arm("baseline", command).units
    kernels = {unit.constants["BLOCK"]: unit.kernel for unit in units}
    untuned = read_cubins()
    workspace.run_arm("candidate", command, ACF, [kernels["128"]])
    validated = read_cubins()
    assert validated[0][0] != untuned[0][0] and validated[1:] == untuned[1:]

    workspace.publish("first/small", ACF, [kernels["128"]])
    workspace.publish("second/large", OTHER_ACF, [kernels["256"]])
    source = PRODUCTION % "acf_loader.install('first'); acf_loader.install('second', strict=True)"
    for _ in ("cold", "warm"):
        result = workspace.run_python(source)
        assert get_states(result) == {"small": "applied", "large": "applied"} and not result.stderr
        small, large, unbound = read_cubins()
        assert (small, large[1], unbound) == (validated[0], hash_acf(OTHER_ACF), untuned[2])
    workspace.run_python(source, ACF_DISABLE="1")
    assert read_cubins() == untuned

    workspace.run_python(PRODUCTION % "acf_loader.load('small', 'first/small', True, 'H100')")
    assert read_cubins() == validated

    workspace.publish("first/small", b"rejected by ptxas", [kernels["128"], kernels["256"]])
    late_install = "acf_loader.install('second')"
    result = workspace.run_python(PRODUCTION % "acf_loader.install('first')" + late_install)
    assert read_cubins() == untuned and get_states(result) == {"small": "skipped"}
    assert result.stderr.count("acf_loader: warning") == result.stderr.count("UserWarning") == 1


@pytest.mark.parametrize(
    "changes",
    [
        {"version": 3},
        {"sha256": "damaged"},
        {"gpu": "B200"},
        {"ptxas_release": "99.9"},
        {"bound_kernels": [{"architecture": "../x", "ptx_sha256": ""}]},
        {"version": 1},
    ],
    ids=str,
)
def test_an_unusable_target_is_skipped_with_one_warning(workspace, changes):
    workspace.publish("tuning/bad", ACF, [KERNEL], **changes)
    workspace.publish("tuning/good", ACF, [replace(KERNEL, architecture="sm_80")])
    result = workspace.run_python(PRINT_STATUS % "acf_loader.install('tuning', gpu='H100')")
    assert get_states(result) == {"bad": "skipped", "good": "installed"}
    assert result.stderr.count("UserWarning") == 1
    command = "acf_loader.py --exec tuning --gpu H100 --strict -- true".split()
    assert workspace.run(sys.executable, *command, check=False).returncode == 1


def test_targets_that_bind_one_kernel_to_different_acfs_are_skipped(workspace):
    workspace.publish("a", ACF, [KERNEL])
    workspace.publish("b", OTHER_ACF, [KERNEL])
    result = workspace.run_python(PRINT_STATUS % "acf_loader.install('a'); acf_loader.install('b')")
    assert get_states(result) == {"a": "skipped", "b": "skipped"}
    assert all(str(workspace.root / "a") in item["reason"] for item in json.loads(result.stdout))


def test_exec_gives_each_architecture_its_own_acf(workspace):
    targets = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in (80, 89, 90)]
    command = ["nvcc", "--threads=3", *targets, "-fatbin", "k.cu", "-o", "k.fatbin"]
    kernels = sorted(unit.kernel for unit in workspace.run_arm("baseline", command).units)
    workspace.publish("tuning/a100", ACF, kernels[:1], target="k", variant="a100", gpu="A100")
    workspace.publish("tuning/h100", OTHER_ACF, kernels[2:], target="k", variant="h100")
    (workspace.root / "Makefile").write_text(f"all:\n\t{' '.join(command)}\n")
    assert not workspace.run(sys.executable, *"acf_loader.py --exec tuning -- make".split()).stderr
    code = read_machine_code(workspace.root / "k.fatbin")
    expected = {80: hash_acf(ACF), 89: "", 90: hash_acf(OTHER_ACF)}
    assert {architecture: acf for (_, architecture), (_, acf) in code.items()} == expected


CMAKE_LISTS = """\
cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 90-real)
set(CMAKE_CUDA_COMPILER_FORCED ON)
project(k CUDA)
include(acf_loader.cmake)
add_library(k STATIC k.cu)
if(APPLY)
  acf_apply(k k.cu NAME gated FOLDER tuning GPU H100)
endif()
"""


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_cmake_applies_an_acf_only_to_its_bound_unit(workspace):
    root, build = workspace.root, ["cmake", "--build", "build"]
    shutil.copy(TEMPLATES / "acf_loader.cmake", root)
    (root / "CMakeLists.txt").write_text(CMAKE_LISTS)
    workspace.run("cmake", "-B", "build", "-DAPPLY=ON", f"-DACF_PYTHON={sys.executable}")

    def read_acf():
        return read_machine_code(root / "build/libk.a")["k", 90][1]

    arm = {"ACF_FILE": "", "ACF_GATE_PARAMS": "{}", "ACF_GATE_STAGE": "ptxas"}
    (unit,) = workspace.run_arm("baseline", build, **arm).units
    workspace.publish("tuning", ACF, [unit.kernel], target="gated")
    workspace.run(*build)
    assert read_acf() == hash_acf(ACF)
    source = (root / "k.cu").read_text()
    (root / "k.cu").write_text(source.replace("i < 9", "i < 8"))
    workspace.run(*build)
    assert read_acf() == ""

    # This build directory holds the absolute path of the real nvcc.
    (root / "k.cu").write_text(source)
    workspace.run("cmake", "-B", "build", "-DAPPLY=OFF")
    workspace.run(sys.executable, "acf_loader.py", "--exec", "tuning", "--", *build)
    assert read_acf() == hash_acf(ACF)

"""The real nvcc, ptxas 13.3 and Triton, which compile without a GPU. Times are still modelled."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.cuda_source import CHANGES, NO_EFFECT, SOURCE, needs_cmake
from tests.support.project import REPOSITORY, build_fake_nvml, run_git, stat_files
from tests.support.toolkit import CUDA, DEVICE_NVCC, create_stand_in_toolkit
from validator.compilation.cubins import find_device_code
from validator.compilation.toolchain import Tool

NVCC = f'{DEVICE_NVCC} -arch=sm_90 -cubin k.cu -o "$ACF_GATE_DIR/k.cubin"'
NVCC_COMPRESSED = 'nvcc -arch=sm_90 -c -Xfatbin -compress-all k.cu -o "$ACF_GATE_DIR/k.cubin"'
DECISIONS = {"line 2": "REJECTED:no-effect", "line 3": "REJECTED:build-failed", "line 4": "KEPT"}
TRITON = """
import triton
from stand_in_triton import GPUTarget, scale_kernel
types = {"data": "*fp32", "BLOCK": "constexpr"}
source = triton.compiler.ASTSource(scale_kernel, types, {"BLOCK": 128})
triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"ptx_options": "-v"})
"""


@pytest.fixture
def ptxas(project, monkeypatch):
    """The scripted kernel simulates the ACF that the built cubins record."""
    monkeypatch.setattr("validator.evaluation.bias.QUICK_BUILD_SECONDS", 0)
    project.write({"k.cu": SOURCE})
    project.write_script(runs="$ACF_GATE_DIR/k.cubin")
    project.write_results(NO_EFFECT, b"garbage", CHANGES)
    return create_stand_in_toolkit(project.parent_directory)


def read_provenance(project):
    return json.loads(project.published_files["best.provenance.json"])


def test_nvcc_applies_acf_without_build_changes(project, ptxas):
    project.variables["NVCC_APPEND_FLAGS"] = "-Xptxas --apply-controls=/left/over.acf"
    project.configure(build=NVCC, ptxas=ptxas)
    assert project.run().decisions == DECISIONS
    assert sum(call["name"] == "idle" for call in project.read_calls()) == 1
    row = project.log[0]
    assert (row["framework"], row["ptxas_path"]) == ("cuda", ptxas)
    assert "release 13.3" in row["ptxas_version"] and "release 13.3" in row["nvcc_version"]
    fields = [
        read_provenance(project)[key] for key in ("ptxas_release", "compiler_variables", "kernels")
    ]
    assert fields == ["13.3", False, ["k"]]
    assert [kernel["entries"] for kernel in read_provenance(project)["bound_kernels"]] == [["k"]]


@pytest.mark.parametrize("mode", ["size", "speed"], ids=["zstd", "lz4"])
def test_a_compressed_fatbin_holds_the_same_code(tmp_path, mode):
    (tmp_path / "k.cu").write_text(SOURCE)
    compression_flags = ["-fatbin", "-Xfatbin", "-compress-all", f"--compress-mode={mode}"]
    for flags in (["-cubin"], compression_flags):
        subprocess.run([CUDA / "bin/nvcc", "-arch=sm_90", *flags, "k.cu"], cwd=tmp_path, check=True)
    uncompressed, unpacked = (
        find_device_code([tmp_path / name]) for name in ("k.cubin", "k.fatbin")
    )
    assert (
        unpacked.complete
        and unpacked.hashes == uncompressed.hashes
        and len(uncompressed.hashes) == 1
    )
    assert (
        [kernel.architecture for kernel in unpacked.kernels]
        == [*unpacked.ptx_architectures]
        == [90]
    )


# From nvcc 13.5: `--concat -fatbin`, for sm_80, 86, 89, 90, 100 and 103, and compute_90 and 100.
CONCAT_FATBIN = REPOSITORY / "tests/compilation/data/concat.fatbin"


def test_concatenated_fatbin_entry_yields_every_cubin():
    code = find_device_code([CONCAT_FATBIN])
    assert code.complete and code.ptx_architectures == {90, 100}
    assert {(kernel.name, kernel.architecture) for kernel in code.kernels} == {
        ("scale", architecture) for architecture in (80, 86, 89, 90, 100, 103)
    }


@pytest.mark.parametrize("offset", [0x50, 0x5A, 0xF8], ids=["count", "member version", "payload"])
def test_corrupt_concatenated_entry_is_incomplete(tmp_path, offset):
    data = bytearray(CONCAT_FATBIN.read_bytes())
    data[offset] ^= 1
    (tmp_path / "k.fatbin").write_bytes(data)
    assert not find_device_code([tmp_path / "k.fatbin"]).complete


def test_compressed_build_is_inspected_and_not_repeated(project, ptxas):
    project.write({"helper.cu": "__global__ void helper() {}"})
    helper = f'NVCC_APPEND_FLAGS= {DEVICE_NVCC} -cubin helper.cu -arch=sm_90 -o "$ACF_GATE_DIR/h"'
    # By their paths, so that the ACF is unbound: the scripted kernel cannot decompress a cubin.
    directory = ptxas.removesuffix("ptxas")
    helper, nvcc = helper.replace("nvcc", f"{directory}nvcc"), directory + NVCC_COMPRESSED
    project.configure(build=f"echo >> $KERNEL_CALLS.builds; {helper} && {nvcc}", ptxas=ptxas)
    project.write_script(like_triton=True)
    project.write_results(CHANGES)
    assert project.run().decisions == {"line 2": "KEPT"} and read_provenance(project)[
        "kernels"
    ] == ["k"]
    assert (project.parent_directory / "calls.builds").read_text() == "\n" * 6


def add_old_toolkit_to_path(project):
    old = "#!/bin/sh\necho 'Cuda compilation tools, release 13.0, V13.0.1'"
    project.write({"../old/ptxas": old, "../old/nvcc": old})
    for path in (project.parent_directory / "old").iterdir():
        path.chmod(0o755)
    project.variables["PATH"] = f"{project.parent_directory / 'old'}:{os.environ['PATH']}"


@pytest.mark.parametrize("selected_by", ["TRITON_PTXAS_PATH", "CUDA_HOME", "the build alone"])
def test_provenance_records_the_compiler_that_ran(project, ptxas, selected_by):
    add_old_toolkit_to_path(project)
    home = ptxas.removesuffix("/bin/ptxas")
    project.variables |= {
        "TRITON_PTXAS_PATH": {selected_by: ptxas},
        "CUDA_HOME": {selected_by: home},
    }.get(selected_by, {})
    by_path = selected_by == "the build alone"
    project.configure(build=f"{home}/bin/{NVCC}" if by_path else NVCC)
    project.write_results(CHANGES)
    assert project.run().status == 0 and read_provenance(project)["ptxas_release"] == "13.3"
    assert project.evidence["unbound_reason"] == ("not-wrapped" if by_path else None)
    assert read_provenance(project)["compiler_variables"] == by_path


@pytest.mark.parametrize("flags", ["-arch=compute_90", ""], ids=["PTX", "nvcc's default"])
def test_code_for_another_gpu_is_refused(project, ptxas, flags):
    build_fake_nvml(project.parent_directory)
    project.variables |= dict.fromkeys(
        ("LD_LIBRARY_PATH", "FAKE_NVML"), str(project.parent_directory)
    )
    project.variables["CUDA_VISIBLE_DEVICES"] = "0"
    project.configure(build=NVCC.replace("-arch=sm_90 -cubin", f"{flags} -fatbin"), ptxas=ptxas)
    project.run_subprocess("run").assert_error("architecture-mismatch", "-arch=sm_90")


def test_triton_compiled_by_build_is_bound_whatever_its_ptx_options(project, ptxas):
    shutil.copy(REPOSITORY / "tests/support/stand_in_triton.py", project.root)
    project.write({"build.py": TRITON})
    project.write_script(runs="$TRITON_CACHE_DIR/*/*.cubin")
    project.configure(build=f"{sys.executable} build.py", check="benchmark", ptxas=ptxas)
    project.write_results(CHANGES)
    assert project.run().status == 0 and project.log[0]["framework"] == "triton"
    (kernel,) = read_provenance(project)["bound_kernels"]
    assert kernel["entries"] == ["scale_kernel"]


def test_another_targets_published_acf_is_not_overridden(project, ptxas):
    project.write({f"../acf-loader-0/{'0' * 64}.acf": NO_EFFECT})
    other = f"-Xptxas --apply-controls={project.parent_directory}/acf-loader-0/{'0' * 64}.acf"
    other_build = f"{DEVICE_NVCC} -arch=sm_90 -cubin k.cu {other} && grep -q acf-loader k.cubin"
    target_build = NVCC + " ${ACF_FILE:+-Xptxas --apply-controls=$ACF_FILE}"
    project.configure(build=f"{other_build} && {target_build}", ptxas=ptxas)
    project.write_results(CHANGES)
    assert project.run().decisions == {"line 2": "KEPT"}


def test_a_baseline_built_with_an_acf_is_refused(project, ptxas):
    project.write({"fixed.acf": CHANGES})
    project.configure(build=f"{NVCC} -Xptxas --apply-controls=fixed.acf", ptxas=ptxas)
    project.run().assert_error("baseline-has-acf", "fixed.acf")


def test_bare_ptxas_reads_no_variable(project, ptxas):
    ptx = f"NVCC_APPEND_FLAGS= {DEVICE_NVCC} -arch=sm_90 -ptx k.cu -o $ACF_GATE_DIR/k.ptx"
    build = f"{ptx} && ptxas -arch=sm_90 $ACF_GATE_DIR/k.ptx -o $ACF_GATE_DIR/k.cubin"
    project.configure(build=build, ptxas=ptxas)
    project.run().assert_error("acf-not-applied")
    assert project.run("--build", f"{build} $PTXAS_OPTIONS").decisions == DECISIONS


@pytest.mark.parametrize(("stage", "arch"), [("ptxas", "sm_90"), ("nvcc", "sm_90")])
def test_real_toolkit_rejects_stand_in_acfs(project, ptxas, stage, arch):
    project.write_results(CHANGES)
    project.configure(build=NVCC.replace("sm_90", arch), ptxas=str(CUDA / "bin/ptxas"), stage=stage)
    project.run().assert_error("acfs-rejected", "ptxas 13.3", stage)


CMAKE = """\
cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 100)
project(k CUDA)
add_library(k STATIC k.cu)
"""


@pytest.mark.parametrize(
    ("files", "build", "program"),
    [
        (
            {"Makefile": f"k.o: k.cu\n\t{DEVICE_NVCC} -arch=sm_90 -cubin k.cu -o k.o\n"},
            "make",
            "k.o",
        ),
        pytest.param(
            {"CMakeLists.txt": CMAKE},
            "cmake -B build && cmake --build build",
            "build/libk.a",
            marks=needs_cmake,
        ),
    ],
    ids=["make", "CMake"],
)
def test_in_tree_build_with_existing_outputs(project, ptxas, files, build, program):
    project.write(files)
    for step in (["init"], ["add", "."]):
        run_git(project.root, *step)
    path = {"PATH": f"{os.path.dirname(ptxas)}:{os.environ['PATH']}"}  # noqa: PTH120
    subprocess.run(build, shell=True, cwd=project.root, env=os.environ | path, check=True)
    project.write_script(runs=program)
    project.configure(build=f"echo >> $KERNEL_CALLS.builds; {build}", ptxas=ptxas)
    project.write_results(CHANGES)
    before = stat_files(project.root)
    assert project.run().decisions == {"line 2": "KEPT"} and stat_files(project.root) == before
    pair_count = sum(round_["stage"] == "confirm" for round_ in project.evidence["rounds"])
    assert len((project.parent_directory / "calls.builds").read_text()) < 2 * pair_count


@needs_cmake
def test_cmake_configures_at_the_nvcc_stage(project, ptxas):
    """No stand-in ACF passes that stage, so the build step must be the one to reject it."""
    project.write({"CMakeLists.txt": CMAKE})
    project.write_script(runs="build/libk.a")
    project.configure(build="cmake -B build && cmake --build build", ptxas=ptxas, stage="nvcc")
    project.write_results(CHANGES)
    ran = project.run()
    assert "Build files have been written" in ran.stderr and "invalid compiler" in ran.stderr


def test_the_cuda_example_builds_and_needs_a_gpu_to_run(project):
    shutil.copytree(REPOSITORY / "examples/cuda", project.root, dirs_exist_ok=True)
    project.write_results(CHANGES)
    project.variables["ARCH"] = "sm_90"
    ran = project.run("--ptxas", str(CUDA / "bin/ptxas"))
    ran.assert_error("baseline-failed", "`benchmark`")
    assert "CUDA" in ran.stderr


def test_the_images_variables_find_the_headers_that_setup_installs(tmp_path):
    (variable,) = re.findall(r"(\w+)=\$FROM_SETUP/include", (REPOSITORY / "Dockerfile").read_text())
    (tmp_path / "cusparse.h").write_text("")
    (tmp_path / "cuda_fp16.h").write_text("#error not the toolkit's own")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/k.cu").write_text("#include <cusparse.h>\n#include <cuda_fp16.h>\n")
    command = [CUDA / "bin/nvcc", "-E", tmp_path / "src/k.cu", "-o", os.devnull]
    assert subprocess.run(command, env=os.environ | {variable: str(tmp_path)}).returncode == 0


def test_a_ptxas_that_cannot_be_executed_has_no_release(tmp_path):
    (tmp_path / "ptxas").write_bytes(b"\x7fELF for another architecture")
    (tmp_path / "ptxas").chmod(0o755)
    assert not Tool.query_version(str(tmp_path / "ptxas"), tmp_path).supports_acf

"""The gate binds ACFs to the translation units of real nvcc. Times are modelled."""

import pytest

from tests.support.project import KERNEL, build_fake_nvml, format_toml, make_acf
from tests.support.toolkit import DEVICE_NVCC, create_stand_in_toolkit
from tests.support.triton_project import run_first_round, write_triton_project

FAST = make_acf("fast", 1.05, ptxas=["-O0"])
SOURCE = """\
extern "C" __global__ void k(float* x) { for (int i = 0; i < SIZE; ++i) x[i] *= x[i + 1]; }
#ifdef REFERENCE
extern "C" __global__ void reference(float* x) { x[0] = 1; }
#endif
"""


@pytest.fixture
def ptxas(project, monkeypatch):
    monkeypatch.setattr("validator.evaluation.bias.QUICK_BUILD_SECONDS", 0)
    project.write({"k.cu": SOURCE})
    project.write_results(FAST)
    return create_stand_in_toolkit(project.parent_directory)


def configure_programs(project, ptxas, **flags):
    """Build a program with each of `flags`. A command reads the program of its own name."""
    steps = [
        f"{DEVICE_NVCC} -arch=sm_90 -cubin k.cu -o {name}.cubin {flags[name]}" for name in flags
    ]
    project.write_script(runs="$PROGRAM.cubin")
    commands = {name: f"PROGRAM={name} {KERNEL} {name}" for name in ("benchmark", "check")}
    project.configure(build=" && ".join(steps), ptxas=ptxas, **commands)


def configure_extension(project, ptxas, flags):
    """Compile at first use into the cache of torch extensions, as `load` does."""
    directory = "$TORCH_EXTENSIONS_DIR/k"
    build = (
        f"mkdir -p {directory}; touch {directory}/build.ninja; "
        f"test -e {directory}/k.so || {DEVICE_NVCC} {flags} -DSIZE=9 k.cu -o {directory}/k.so"
    )
    project.write_script(runs=f"{directory}/k.so")
    commands = {name: f"{build}; {KERNEL} {name}" for name in ("benchmark", "check")}
    project.configure(ptxas=ptxas, **commands)


def test_a_check_program_with_another_specialization_is_refused(project, ptxas):
    configure_programs(project, ptxas, benchmark="-DSIZE=9", check="-DSIZE=3")
    project.run().assert_error("kernel-not-checked", ": k.")


def test_a_check_program_with_the_same_machine_code_is_bound_too(project, ptxas):
    flags = {"benchmark": "-DSIZE=9", "check": "-DSIZE=9 -DREFERENCE", "unused": "-DSIZE=5"}
    configure_programs(project, ptxas, **flags)
    _, reasons, (kernels,) = run_first_round(project, FAST)
    assert reasons == [None]
    entries = sorted(sorted(kernel.entries) for kernel in kernels.bound_kernels)
    assert entries == [["k"], ["k", "reference"]]


def test_an_extension_that_check_loads_from_the_benchmarks_cache_is_bound(project, ptxas):
    configure_extension(project, ptxas, "-arch=sm_90 -cubin")
    _, reasons, (kernels,) = run_first_round(project, FAST)
    assert reasons == [None] and [kernel.describe() for kernel in kernels.bound] == ["k"]


@pytest.mark.real_processes
def test_doctor_lists_only_the_architecture_that_the_gpu_runs(project, ptxas):
    build_fake_nvml(project.parent_directory)
    names = ("LD_LIBRARY_PATH", "FAKE_NVML")
    project.variables |= dict.fromkeys(names, str(project.parent_directory))
    project.variables["CUDA_VISIBLE_DEVICES"] = "0"
    codes = " ".join(f"-gencode arch=compute_{number},code=sm_{number}" for number in (80, 90))
    configure_extension(project, ptxas, f"-fatbin {codes}")
    lines = project.run_command("doctor").stdout.splitlines()
    assert [line.split()[2:] for line in lines if "Would bind" in line] == [["k,", "sm_90"]]


def test_both_front_ends_are_bound_unless_kernels_excludes_them(project, ptxas):
    benchmark = "report_time(launch(128), open('k.cubin', 'rb').read())"
    settings = {"check": "benchmark", "build": f"{DEVICE_NVCC} -arch=sm_90 -cubin -DSIZE=9 k.cu"}
    write_triton_project(project, benchmark, "", **settings)
    _, reasons, (kernels,) = run_first_round(project, FAST)
    assert reasons == [None]
    assert sorted(kernel.frontend for kernel in kernels.bound_kernels) == ["nvcc", "triton"]
    assert [name.split()[0] for name in kernels.compilers] == ["nvcc", "ptxas", "triton"]
    project.run("--kernels", "gemm*").assert_error("no-kernel-selected", "gemm*", "scale_kernel")


def test_two_targets_cannot_bind_one_kernel_to_different_acfs(project, ptxas):
    project.write_script(runs="k.cubin")
    settings = format_toml(
        build=f"{DEVICE_NVCC} -arch=sm_90 -cubin -DSIZE=9 k.cu",
        benchmark=f"{KERNEL} benchmark",
        check="benchmark",
        ptxas=ptxas,
        soak=0,
    )
    tables = "".join(f'[targets.{name}]\ncandidates = "{name}/found.acf"\n' for name in "ab")
    other = make_acf("other", 1.05, ptxas=["-O0", "--fmad=false"])
    project.write({"acf-gate.toml": settings + tables, "a/found.acf": FAST, "b/found.acf": other})
    project.run().assert_error("binding-conflict", "a and b")
    assert [path.parent.name for path in project.root.glob("*/best.acf")] == ["a"]

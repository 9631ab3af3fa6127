"""The time that the loader adds to an import, to a ptxas call and to a kernel launch."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.support.binding import ACF, Workspace, hash_acf
from tests.support.project import build_fake_nvml
from tests.support.toolkit import CUDA
from validator.model.kernels import BoundKernel
from validator.templates import acf_loader

TARGET_COUNT, REPETITION_COUNT = 100, 9
TIMED_CALL = """
import time, acf_loader
from resource import getrusage
start_time = time.perf_counter(), sum(getrusage(-1)[:2]) + time.process_time()
%s
end_time = time.perf_counter(), sum(getrusage(-1)[:2]) + time.process_time()
assert len([item for item in acf_loader.get_status() if item["state"] == "installed"]) == %d
print(end_time[0] - start_time[0], end_time[1] - start_time[1])
"""
CALLS = {
    f"`install`, {TARGET_COUNT} targets": ("acf_loader.install('tuning')", TARGET_COUNT),
    "`load`, 1 target": ("acf_loader.load('k0', 'tuning/k0', triton=True)", 1),
}
# Each command writes more than 1 MB of PTX to large.ptx.
TRITON_SOURCE = """
import triton, triton.language as tl
from triton.backends.nvidia.compiler import CUDABackend
@triton.jit
def large_kernel(data):
    offsets = tl.arange(0, 4096)
    for index in tl.static_range(52):
        row = tl.load(data + index * 4096 + offsets)
        tl.store(data + index * 4096 + offsets, tl.exp(row) / tl.sum(row))
CUDABackend.make_cubin = lambda *_: b""
source = triton.compiler.ASTSource(large_kernel, {"data": "*fp32"})
target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
open("large.ptx", "w").write(triton.compile(source, target=target).asm["ptx"])
"""
CUDA_SOURCE = """
#include <cassert>
namespace {
template <int N> __global__ void k(float* x) {
#pragma unroll
  for (int i = 0; i < 16; ++i) { assert(x[i] > N); x[i] = expf(x[i + N]) / x[i]; }
}
template <int N> void run(float* x) { k<N><<<1, 1>>>(x); if constexpr (N > 0) run<N - 1>(x); }
}
void run_all(float* x) { run<45>(x); }
"""
PTX_COMMANDS = {
    "Triton": (sys.executable, "large.py"),
    "nvcc": ("nvcc", "-arch=sm_90", "-lineinfo", "-ptx", "large.cu"),
}
# Prints the number of function calls in one launch, and its least CPU time in microseconds.
TIMED_LAUNCH = """
import acf_loader, sys, time, timeit
acf_loader.install("tuning", strict=True)
from stand_in_triton import launch
launch(128), launch(128)
events = []
sys.setprofile(lambda frame, event, argument: events.append(event))
launch(128)
sys.setprofile(None)
seconds = timeit.repeat(lambda: launch(128), number=1000, repeat=30, timer=time.process_time)
print(sum(event.endswith("call") for event in events), min(seconds) * 1000)
"""


def measure_command(workspace: Workspace, *command: str) -> tuple[float, float]:
    """Return the wall and the CPU seconds of `command`."""

    def read_clocks() -> tuple[float, float]:
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = read_clocks()
    subprocess.run(command, env=workspace.environment, check=True)
    end = read_clocks()
    return end[0] - start[0], end[1] - start[1]


def measure_wrapper(workspace: Workspace, ptx_path: Path) -> list[tuple[float, ...]]:
    """Return the times of the wrapper for the bound `ptx_path`, with a ptxas that does no work."""
    directory = str(workspace.root)
    arguments = ["-arch=sm_90a", str(ptx_path), "-o", f"{directory}/large.cubin"]
    kernel = BoundKernel("sm_90a", acf_loader.PtxasCall(arguments).ptx_sha256, (), "triton")
    target = acf_loader.create_target(
        "large",
        directory,
        acf=acf_loader.store_acf(directory, ACF),
        sha256=hash_acf(ACF),
        ptxas="/bin/true",
        release="13.3",
        kernels=[kernel.to_json()],
    )
    wrapper = acf_loader.create_wrapper(directory, [target], {})["TRITON_PTXAS_PATH"]
    return [measure_command(workspace, wrapper, *arguments) for _ in range(REPETITION_COUNT)]


def print_row(name: str, samples: list[tuple[float, ...]]) -> None:
    wall, cpu = (1000 * median(column) for column in zip(*samples, strict=True))
    print(f"| {name} | {wall:.0f} ms | {cpu:.0f} ms |")


def main() -> None:
    """Print medians over new processes, with a fake NVML."""
    print("\n## The loader\n\n| What | Wall time | CPU time |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(Path(directory))
        (workspace.root / "nvidia/cu13").unlink()  # to time the real ptxas --version
        build_fake_nvml(workspace.root)
        workspace.environment |= dict.fromkeys(("LD_LIBRARY_PATH", "FAKE_NVML"), directory)
        workspace.environment |= {"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        workspace.environment["PATH"] = f"{CUDA}/bin:{os.defpath}"
        for index in range(TARGET_COUNT):
            acf = os.urandom(4096)
            kernel = BoundKernel("sm_90a", hash_acf(acf), (f"k{index}",), "triton")
            workspace.publish(f"tuning/k{index}", acf, [kernel], gpu="Fake GPU 1")
        for name, call in CALLS.items():
            caches = [f"{directory}/{call[1]}/{index}" for index in range(REPETITION_COUNT)]
            for suffix in (", first process", ""):
                results = [
                    workspace.run_python(TIMED_CALL % call, XDG_CACHE_HOME=cache)
                    for cache in caches
                ]
                samples = [tuple(map(float, result.stdout.split())) for result in results]
                print_row(name + suffix, samples)

        (workspace.root / "large.py").write_text(TRITON_SOURCE)
        (workspace.root / "large.cu").write_text(CUDA_SOURCE)
        for compiler, command in PTX_COMMANDS.items():
            workspace.run(*command)
            ptx_path = workspace.root / "large.ptx"
            name = f"The wrapper, {ptx_path.stat().st_size / 1e6:.2f} MB of {compiler}'s PTX"
            print_row(name, measure_wrapper(workspace, ptx_path))

        print("\n| A launch on the stand-in driver | Function calls | CPU time |\n|---|--:|--:|")
        for name, value in (("After `install`", ""), ("With ACF_DISABLE=1", "1")):
            output = workspace.run_python(TIMED_LAUNCH, ACF_DISABLE=value).stdout
            call_count, microseconds = output.split()
            print(f"| {name} | {call_count} | {float(microseconds):.1f} µs |")


if __name__ == "__main__":
    main()

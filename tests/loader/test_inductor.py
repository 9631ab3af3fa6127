"""The loader under PyTorch and Helion. TORCH_PYTHON selects another interpreter for Inductor."""

import importlib.util
import os
import shutil
import sys

import pytest

from tests.support.binding import ACF, TEMPLATES, Workspace, hash_acf, read_machine_code

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
COMMAND = [os.environ.get("TORCH_PYTHON", sys.executable), "main.py"]
MAIN = """
import acf_loader, pathlib, stand_in_triton, stand_in_inductor, torch
from stand_in_triton import launched, scale_kernel
DIRECTORY = pathlib.Path("tuning")
%s
torch.compile(scale, fullgraph=True)(torch.ones(128))
open("launched.cubin", "wb").write(launched[-1])
print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"])
"""
WITH_LOAD = """
def scale(data):
    assert acf_loader.load("unshipped", "toolkit", gpu="H100").knobs == {}
    tuning = acf_loader.load("scale", DIRECTORY, triton=True, gpu="H100", strict=True)
    scale_kernel[(1,)](data, **tuning.knobs, **tuning.triton_options)
    return data
"""
WITH_INSTALL = """
import acf_loader, os
acf_loader.install("tuning")
import stand_in_triton, stand_in_inductor, torch
from torch._inductor import async_compile, config
config.cpu_backend, config.compile_threads = "triton", int(os.environ["THREAD_COUNT"])
async_compile.AsyncCompile.wait_pool_ready()
from triton.backends.nvidia.compiler import CUDABackend
del CUDABackend.make_cubin  # so that only a worker or a cache can supply a cubin
def scale(data):
    stand_in_triton.scale_kernel[(1,)](data, BLOCK=128)
    return data * 3 + 1
torch.compile(scale, fullgraph=True)(torch.ones(128))
for index, cubin in enumerate(stand_in_triton.launched):
    open(f"{index}.cubin", "wb").write(cubin)
print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"])
"""
# The workers of PyTorch 2.13 look for a GPU driver before they compile.
WITHOUT_DRIVER = """
import acf_loader
acf_loader.call_after_import(
    "torch._inductor.runtime.triton_helpers",
    lambda module: setattr(module, "set_driver_to_gpu", lambda: None),
)
"""


@pytest.fixture
def workspace(tmp_path):
    shutil.copy(TEMPLATES.parent / "tests/support/stand_in_inductor.py", tmp_path)
    workspace = Workspace(tmp_path)
    workspace.environment["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / "inductor-cache")
    del workspace.environment["PYTEST_VERSION"]  # compile workers use Triton's real cache key
    return workspace


def read_launched_acf(workspace):
    return read_machine_code(workspace.root / "launched.cubin")["scale_kernel", 90][1]


def test_load_applies_an_unbound_acf(workspace):
    workspace.publish("tuning", ACF, [], target="scale", version=1, knobs={"BLOCK": 128})
    (workspace.root / "main.py").write_text(MAIN % WITH_LOAD)
    workspace.run(*COMMAND)
    assert read_launched_acf(workspace) == hash_acf(ACF)


def test_install_reaches_compile_workers_and_bypasses_untuned_caches(workspace):
    def read_cubins():
        return [read_machine_code(workspace.root / f"{index}.cubin") for index in (0, 1)]

    (workspace.root / "main.py").write_text(WITH_INSTALL)
    # Beside the script, so in a worker's path it precedes the launch observer.
    (workspace.root / "sitecustomize.py").write_text(WITHOUT_DRIVER)
    units = workspace.run_arm("baseline", COMMAND, THREAD_COUNT="2").units
    assert [unit.usage for unit in units] == ["launched", "launched"]
    assert any(workspace.root.glob("inductor-cache/fxgraph/*"))
    untuned = read_cubins()
    workspace.publish("tuning", ACF, [unit.kernel for unit in units])

    assert workspace.run(*COMMAND, THREAD_COUNT="2").stdout == "0\n"
    tuned = read_cubins()
    for before, after in zip(untuned, tuned, strict=True):
        ((code, acf_hash),) = after.values()
        assert acf_hash == hash_acf(ACF) and (code, "") not in before.values()
    assert workspace.run(*COMMAND, THREAD_COUNT="1").stdout == "1\n"
    assert read_cubins() == tuned


HELION = """
import acf_loader
acf_loader.install("tuning")
import stand_in_triton, torch, helion, helion.language as hl
@helion.kernel(config=helion.Config(block_sizes=[128]))
def scale(data):
    result = torch.empty_like(data)
    for tile in hl.tile(data.size(0)):
        result[tile] = data[tile] * 3 + 1
    return result
scale(torch.ones(1024))
open("launched.cubin", "wb").write(stand_in_triton.launched[-1])
"""


@pytest.mark.skipif(not importlib.util.find_spec("helion"), reason="needs Helion")
def test_install_applies_an_acf_to_a_helion_kernel(workspace):
    (workspace.root / "main.py").write_text(HELION)
    (unit,) = workspace.run_arm("baseline", [sys.executable, "main.py"]).units
    assert unit.usage == "launched"
    workspace.publish("tuning", ACF, [unit.kernel])
    workspace.run(sys.executable, "main.py")
    ((_, acf_hash),) = read_machine_code(workspace.root / "launched.cubin").values()
    assert acf_hash == hash_acf(ACF)


SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
extension = CUDAExtension("k", ["k.cu"], extra_compile_args={"nvcc": ["-arch=sm_90"]})
extension.libraries = []  # it uses none, and pip's toolkit has no libcudart.so
setup(name="k", version="1", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""


def test_exec_applies_an_acf_to_a_torch_extension_in_a_wheel(workspace):
    root = workspace.root
    (root / "package").mkdir()
    (root / "package/setup.py").write_text(SETUP)
    shutil.copy(root / "k.cu", root / "package")
    options = "--no-deps --no-index --no-build-isolation".split()
    command = [sys.executable, "-m", "pip", "wheel", *options, "./package"]
    (unit,) = workspace.run_arm("baseline", ["nvcc", "-arch=sm_90", "-cubin", "k.cu"]).units
    workspace.publish("tuning", ACF, [unit.kernel])
    workspace.run(sys.executable, *"acf_loader.py --exec tuning --strict --".split(), *command)
    shutil.unpack_archive(next(root.glob("k-1-*.whl")), root / "unpacked", "zip")
    (library,) = root.glob("unpacked/*.so")
    assert read_machine_code(library)["k", 90][1] == hash_acf(ACF)
    assert b"acf-toolkit-" not in library.read_bytes()

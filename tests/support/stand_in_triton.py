"""A Triton driver for an sm_90 GPU that compiles for real and launches nothing.

Importing this module activates the driver. `launch` appends each launched cubin to `launched`.
"""

import os
from types import SimpleNamespace

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

launched = []


class Driver:
    utils = SimpleNamespace(
        get_device_properties=lambda device: {"max_shared_mem": 1 << 17},
        load_binary=lambda name, cubin, shared, device: (1, cubin, 0, 0, 1024),
        unload_module=lambda module: None,
    )

    def launcher_cls(self, source, metadata):
        return lambda x, y, z, stream, cubin, *arguments: launched.append(cubin)

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device=None):
        return 0

    def get_active_torch_device(self):
        return "cpu"


triton.runtime.driver.set_active(Driver())
if os.environ.get("PYTEST_VERSION"):  # hashing Triton's own files takes most of a short process
    triton.runtime.cache.triton_key = lambda: triton.__version__


@triton.jit
def scale_kernel(data, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(data + offsets, tl.load(data + offsets) * 3 + 1)


def launch(block, **options):
    """Launch `scale_kernel`, and return its cubin."""
    scale_kernel[(1,)](triton.MockTensor(tl.float32), BLOCK=block, **options)
    return launched[-1]


def autotune(*blocks):
    """Launch `scale_kernel` through an autotuner in which the last of `blocks` is fastest."""
    times = iter(range(len(blocks), 0, -1))

    def measure(call, quantiles):
        call()
        return [next(times)] * 3

    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    tuned_kernel = triton.autotune(configs, key=[], do_bench=measure)(scale_kernel)
    tuned_kernel[(1,)](triton.MockTensor(tl.float32))

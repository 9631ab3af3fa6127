"""Importing this module makes TorchInductor run Triton kernels on CPU tensors as on an sm_90 GPU.

It needs `stand_in_triton`, and compiles in its own process, without the static launcher.
"""

from contextlib import nullcontext

import torch
import torch.utils._triton

torch.utils._triton.has_triton = lambda **_: True  # before the modules below copy it

from torch._dynamo import device_interface  # noqa: E402
from torch._inductor import config  # noqa: E402
from torch._inductor.runtime import hints, triton_helpers, triton_heuristics  # noqa: E402

PROPERTIES = hints.DeviceProperties("cuda", 0, 132, 90, 9, 65536, 2048, warp_size=32)
interface = device_interface.CpuInterface
interface.raise_if_triton_unavailable = classmethod(lambda cls, device=None: None)
device_interface.DeviceGuard = lambda *_: nullcontext()
hints.DeviceProperties.create = classmethod(lambda cls, device: PROPERTIES)
triton_helpers.set_driver_to_cpu = triton_helpers.set_driver_to_gpu = lambda: None
triton_heuristics.CachingAutotuner.get_device_interface = lambda self: interface
config.compile_threads = 1
config.use_static_cuda_launcher = config.use_static_triton_launcher = False

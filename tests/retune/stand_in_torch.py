"""The part of PyTorch that examples/library calls, on the stand-in driver. Copy it as torch.py.

A launch takes a modelled time: 1 ms, divided by the kernel's `speedups` in the cubin's ACF.
"""

import json
import random
import re
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import triton
from stand_in_triton import launched

float16, int8 = triton.language.float16, triton.language.int8


class Tensor(triton.MockTensor):
    def __init__(self, shape, dtype, device="cuda"):
        super().__init__(dtype, shape)

    def new_empty(self, shape):
        return Tensor(shape, self.dtype)

    def zero_(self):
        return self

    float = zero_


@cache
def read_acf(cubin):
    match = re.search(rb"-apply-controls ([^ ]+)", cubin)
    return json.loads(Path(match[1].decode()).read_bytes()) if match else {}


@cache
def compute_duration(cubin):
    speedups = read_acf(cubin).get("speedups", {})
    speedup = next((value for name, value in speedups.items() if name.encode() in cubin), 1)
    return random.SystemRandom().gauss(1, 0.001) / speedup


class Event:
    def __init__(self, enable_timing):
        self.launch_count = None

    def record(self):
        self.launch_count = len(launched)

    def elapsed_time(self, end):
        cubins = launched[self.launch_count : end.launch_count]
        return sum(map(compute_duration, cubins)) * random.gauss(1, 0.002)


def assert_close(actual, expected, rtol, atol):
    assert actual.shape == expected.shape and not read_acf(launched[-1]).get("is_wrong")


def return_input(source=None, *_, **__):
    return source


randn = empty = Tensor
manual_seed = return_input
cuda = SimpleNamespace(Event=Event, synchronize=return_input)
nn = SimpleNamespace(functional=SimpleNamespace(rms_norm=return_input, softmax=return_input))
testing = SimpleNamespace(assert_close=assert_close)

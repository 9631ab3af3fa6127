"""A named GPU for the gate in the test's own process, where NVML is not under test."""

from contextlib import contextmanager
from functools import partial
from unittest import mock

from validator.gpu import devices, monitor

GPU_NAMES = ("Fake GPU 1", "Fake GPU 2")


@contextmanager
def simulate_gpu(name):
    with (
        mock.patch.object(monitor, "Machine", partial(monitor.Machine, gpu=name)),
        mock.patch.object(devices, devices.get_gpu_name.__name__, lambda: name),
    ):
        yield

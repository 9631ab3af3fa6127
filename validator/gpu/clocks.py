"""Locking a GPU's clocks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pynvml

from validator.errors import GateError
from validator.gpu.devices import Device, open_nvml


@contextmanager
def lock_clocks(device: Device) -> Iterator[None]:
    """Hold `device` at its base clock in the block, and reset it on every way out."""
    base_clock = pynvml.NVML_CLOCK_LIMIT_ID_TDP
    with open_nvml(), ExitStack() as cleanup:
        handle = pynvml.nvmlDeviceGetHandleByUUID(device.uuid)
        cleanup.callback(_reset_clocks, handle)  # first, since a signal may follow the lock at once
        try:
            pynvml.nvmlDeviceSetGpuLockedClocks(handle, base_clock, base_clock)
        except pynvml.NVMLError as error:
            cleanup.pop_all()
            raise GateError(
                "clock-lock-failed",
                f"The GPU's clocks cannot be locked: {error}.",
                "That needs root, and the native action. Or lock them on the host, and turn "
                "`lock-clocks` off.",
            ) from None
        yield


def _reset_clocks(handle: Any) -> None:
    try:
        pynvml.nvmlDeviceResetGpuLockedClocks(handle)
    except pynvml.NVMLError as error:
        raise GateError(
            "clock-lock-failed",
            f"The GPU's clocks are still locked: {error}.",
            "Run `nvidia-smi --reset-gpu-clocks` on the host.",
        ) from None

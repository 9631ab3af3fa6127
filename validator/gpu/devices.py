"""The GPUs that this run may use, according to NVML and CUDA_VISIBLE_DEVICES."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pynvml

from validator.errors import GateError

NO_DRIVER_ERRORS = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
DRIVER_REMEDY = "Check the NVIDIA driver and GPU with `nvidia-smi`, then rerun."


@dataclass(frozen=True)
class Device:
    """One visible GPU."""

    uuid: str
    name: str
    architecture: int  # 90 for sm_90; 0 if NVML does not report it
    driver: str
    cuda_id: str  # its entry in CUDA_VISIBLE_DEVICES, with devices in PCI order


def query_nvml(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result of the NVML `function`, or None if this GPU or driver refuses it."""
    try:
        return function(*arguments)
    except pynvml.NVMLError:
        return None


@contextmanager
def open_nvml() -> Iterator[bool]:
    """Keep NVML initialized in the block, and yield whether a driver is present."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value not in NO_DRIVER_ERRORS:
            cause = f"NVML cannot start: {error}."
            raise GateError("gpu-unavailable", cause, DRIVER_REMEDY) from None
        has_driver = False
    else:
        has_driver = True
    try:
        yield has_driver
    finally:
        if has_driver:
            query_nvml(pynvml.nvmlShutdown)


def are_devices_hidden() -> bool:
    """Return whether CUDA_VISIBLE_DEVICES hides all GPUs."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip() in ("", "-1")


def list_visible_devices() -> list[Device]:
    """Return the visible GPUs: none if there is no driver, or if all are hidden."""
    if are_devices_hidden():
        return []
    with open_nvml() as has_driver:
        try:
            return _find_devices(os.environ.get("CUDA_VISIBLE_DEVICES", "")) if has_driver else []
        except pynvml.NVMLError as error:
            cause = f"NVML cannot open the GPU: {error}."
            raise GateError("gpu-unavailable", cause, DRIVER_REMEDY) from None


def get_gpu_name() -> str:
    """Return the name of the GPU that a run would measure on, or "" if there is none."""
    return next((device.name for device in list_visible_devices()), "")


def _find_devices(selection: str) -> list[Device]:
    responses = [_query_uuid(index) for index in range(pynvml.nvmlDeviceGetCount())]
    uuids = [response for response in responses if isinstance(response, str)]
    selected = _select_uuids(selection, responses) if selection else uuids
    if responses and not uuids:
        raise responses[0]
    # Programs parse the variable as a number. But CUDA counts only the GPUs that it may open, and
    # how it counts a failed GPU is undocumented.
    errors = {response.value for response in responses if not isinstance(response, str)}
    use_index = errors <= {pynvml.NVML_ERROR_NO_PERMISSION} and "-" not in selection
    return [_query_device(uuid, str(uuids.index(uuid)) if use_index else uuid) for uuid in selected]


def _query_uuid(index: int) -> Any:
    """Return the UUID of GPU `index`, or the NVML error: another user's GPU may deny access."""
    try:
        return pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(index))
    except pynvml.NVMLError as error:
        return error


def _select_uuids(selection: str, responses: list[Any]) -> list[str]:
    """Return the UUIDs that `selection` names. Its indices are those that nvidia-smi shows."""
    uuids = []
    for entry in map(str.strip, selection.split(",")):
        if entry.startswith("MIG-"):
            matches = [pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByUUID(entry))]
        elif entry.isdecimal():
            matches = responses[int(entry) : int(entry) + 1]
        else:
            matches = [uuid for uuid in responses if entry and str(uuid).startswith(entry)]
        if not matches:  # CUDA also stops at the first unknown entry
            break
        if not isinstance(matches[0], str):
            raise matches[0]
        uuids.append(matches[0])
    if responses and not uuids:
        raise GateError(
            "invalid-visible-devices",
            f"CUDA_VISIBLE_DEVICES is {selection}, which names no GPU that can be opened.",
            "Correct it, or make it empty to use no GPU.",
        )
    return uuids


def _query_device(uuid: str, cuda_id: str) -> Device:
    handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    major, minor = query_nvml(pynvml.nvmlDeviceGetCudaComputeCapability, handle) or (0, 0)
    driver = query_nvml(pynvml.nvmlSystemGetDriverVersion) or ""
    return Device(uuid, pynvml.nvmlDeviceGetName(handle), 10 * major + minor, driver, cuda_id)

"""Acquiring GPUs, and monitoring their health and telemetry."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext

import pynvml

from validator.errors import GateError
from validator.gpu.clocks import lock_clocks
from validator.gpu.devices import DRIVER_REMEDY, Device, list_visible_devices, open_nvml, query_nvml
from validator.gpu.lock import lock_gpu_group
from validator.model.machine import Machine
from validator.model.samples import Telemetry
from validator.system.files import MIB

SAMPLE_INTERVAL_SECONDS = 0.02
IDLE_TIMEOUT_SECONDS = 1.25  # NVML's utilization covers up to 1 s, including the last benchmark
MAX_IDLE_PERCENT = 2  # an estimate of what an idle desktop shows
MIN_CONTEXT_BYTES = 64 * MIB  # less than any CUDA context takes
THROTTLE_REASONS = {0x20: "thermal slowdown", 0x40: "thermal slowdown", 0x80: "power brake"}
FOREIGN_PROCESS = "another process"
FATAL_ERRORS = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)


class Gpu:
    """The devices that commands get, if any, without telemetry. The first is the measured one."""

    def __init__(self, devices: Sequence[Device] = (), clocks_locked: bool = False) -> None:
        self.devices = devices
        self.machine = Machine()
        self.variables: dict[str, str] = {}
        self.notes: tuple[str, ...] = ()
        if devices:
            self.machine = Machine(
                gpu=devices[0].name,
                gpu_uuid=devices[0].uuid,
                architecture=devices[0].architecture,
                driver=devices[0].driver,
                clocks_locked=clocks_locked,
            )
            self.variables = {
                "CUDA_VISIBLE_DEVICES": ",".join(device.cuda_id for device in devices),
                "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # NVML's order; CUDA's default is fastest first
            }

    def start_telemetry(self) -> None:
        """Mark the start of a benchmark process."""

    def collect_telemetry(self) -> Telemetry | None:
        """Return the telemetry since `start_telemetry`, if any is sampled."""
        return None

    def require_healthy(self) -> None:
        """Raise if a device is lost or needs a reset."""
        for device in self.devices:
            with open_nvml():
                try:
                    handle = pynvml.nvmlDeviceGetHandleByUUID(device.uuid)
                    pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
                except pynvml.NVMLError as error:
                    if error.value in FATAL_ERRORS:
                        cause = f"The GPU failed during the run: {error}."
                        raise GateError("gpu-lost", cause, DRIVER_REMEDY) from None


@contextmanager
def acquire_gpu(
    groups: Sequence[Sequence[Device]],
    with_clock_lock: bool,
    on_wait: Callable[[], None] = lambda: None,
) -> Iterator[Gpu]:
    """Wait until no other gate uses one of `groups` of devices, and hold it in the block."""
    if with_clock_lock and not groups[0]:
        raise GateError(
            "gpu-unavailable", "`lock-clocks` is on, but there is no GPU.", "Check the runner."
        )
    with (
        lock_gpu_group([[device.uuid for device in group] for group in groups], on_wait) as index,
        lock_clocks(groups[index][0]) if with_clock_lock else nullcontext(),
    ):
        yield Gpu(groups[index], with_clock_lock)


@contextmanager
def acquire_monitored_gpu(with_clock_lock: bool, on_wait: Callable[[], None]) -> Iterator[Gpu]:
    """Hold all visible GPUs in the block, and sample the telemetry of the first."""
    with acquire_gpu([list_visible_devices()], with_clock_lock, on_wait) as gpu:
        if not gpu.devices:
            yield gpu
            return
        with open_nvml(), closing(MonitoredGpu(gpu.devices, with_clock_lock)) as monitored_gpu:
            yield monitored_gpu


class MonitoredGpu(Gpu):
    """A GPU whose telemetry a thread samples continuously. NVML must stay initialized."""

    def __init__(self, devices: Sequence[Device], clocks_locked: bool) -> None:
        super().__init__(devices, clocks_locked)
        self._handle = pynvml.nvmlDeviceGetHandleByUUID(devices[0].uuid)
        self._samples: list[tuple[int | None, int | None, int]] = []
        self._initial_processes = processes = self._describe_foreign_processes()
        # Twice, since the previous gate's work may be just ending.
        if self._is_busy() and self._is_busy():
            raise GateError(
                "gpu-busy",
                f"The GPU is busy with other work: {processes or 'a process that cannot be seen'}.",
                "Stop other work on this GPU, or select another with CUDA_VISIBLE_DEVICES.",
            )
        if processes:
            self.notes = (
                f"The GPU is shared with {processes}. A round is invalid if that uses the GPU.",
            )
        self._was_busy = False
        self._closed = threading.Event()
        self._sampler = threading.Thread(target=self._sample_telemetry, daemon=True)
        self._sampler.start()

    def start_telemetry(self) -> None:
        """Mark the start of a benchmark process."""
        self._samples = []

    def collect_telemetry(self) -> Telemetry:
        """Return the telemetry since `start_telemetry`."""
        samples, self._samples = self._samples, []
        # Waiting for utilization to fall takes time, so only if a foreign process may exist.
        may_be_shared = self._get_used_bytes() is None or bool(self._describe_foreign_processes())
        was_busy, self._was_busy = self._was_busy, may_be_shared and self._is_busy()
        idle_bit = pynvml.nvmlClocksEventReasonGpuIdle
        active_samples = [sample for sample in samples if not sample[2] & idle_bit]
        reasons = 0
        for _, _, bits in active_samples:
            reasons |= bits
        interference_causes = [FOREIGN_PROCESS] if was_busy or self._was_busy else []
        interference_causes += [name for bit, name in THROTTLE_REASONS.items() if reasons & bit]
        clocks = [clock for clock, _, _ in active_samples or samples if clock]
        return Telemetry(
            min(clocks, default=None),
            max(clocks, default=None),
            max((temperature for _, temperature, _ in samples if temperature), default=None),
            reasons,
            next(iter(interference_causes), ""),
        )

    def close(self) -> None:
        """Stop sampling."""
        self._closed.set()
        self._sampler.join()

    def _sample_telemetry(self) -> None:
        handle, sensor = self._handle, pynvml.NVML_TEMPERATURE_GPU
        while not self._closed.wait(SAMPLE_INTERVAL_SECONDS):
            reasons = query_nvml(pynvml.nvmlDeviceGetCurrentClocksEventReasons, handle)
            clock = query_nvml(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM)
            temperature = query_nvml(pynvml.nvmlDeviceGetTemperature, handle, sensor)
            self._samples.append((clock, temperature, reasons or 0))

    def _get_used_bytes(self) -> int | None:
        memory = query_nvml(pynvml.nvmlDeviceGetMemoryInfo, self._handle, pynvml.nvmlMemory_v2)
        return int(memory.used) if memory else None

    def _describe_foreign_processes(self) -> str:
        """Name the processes on the GPU between commands. A container sees only their memory."""
        processes = query_nvml(pynvml.nvmlDeviceGetComputeRunningProcesses, self._handle) or []
        names = [
            f"`{query_nvml(pynvml.nvmlSystemGetProcessName, pid) or 'unnamed'}` (process {pid})"
            for pid in (process.pid for process in processes[:5])
        ]
        if not names and (used_bytes := self._get_used_bytes() or 0) > MIN_CONTEXT_BYTES:
            return f"a process that cannot be seen from here, which holds {used_bytes // MIB:,} MiB"
        return ", ".join(names)

    def _is_busy(self) -> bool:
        """Return whether the GPU stays in use while no command of the gate runs."""
        deadline = time.monotonic() + IDLE_TIMEOUT_SECONDS
        while utilization := query_nvml(pynvml.nvmlDeviceGetUtilizationRates, self._handle):
            if utilization.gpu <= MAX_IDLE_PERCENT:
                return False
            if time.monotonic() > deadline:
                return True
            time.sleep(SAMPLE_INTERVAL_SECONDS)
        # Where utilization is unavailable, as on MIG, any change in the foreign processes counts.
        return self._describe_foreign_processes() != self._initial_processes

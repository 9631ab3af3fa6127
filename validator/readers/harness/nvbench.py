"""Read NVBench's --json and --jsonbin."""

import math
from array import array
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from validator.readers.errors import CorruptOutputError, HarnessError, NoSamplesError
from validator.readers.harness.validation import read_skipped_case, validate_json
from validator.readers.reading import Reading, Source

# The tag of the mean time for each measurement type, in order of preference.
MEAN_TAGS = {
    "nv/cold": "nv/cold/time/gpu/mean",
    "nv/cpu_only": "nv/cpu_only/time/cpu/mean",
    "nv/batch": "nv/batch/time/gpu/mean",
}
MEAN_TOLERANCE = 1e-3  # samples are stored as 32-bit floats, and the mean is not


@dataclass
class _Datum:
    name: str
    value: Any = None  # numbers are stored as strings


@dataclass
class _Summary:
    tag: str
    data: list[_Datum] | None = None


@dataclass
class _State:
    """One device and one value of each axis."""

    name: str
    summaries: list[_Summary] | None = None
    is_skipped: bool = False
    skip_reason: str = ""


@dataclass
class _Benchmark:
    name: str
    states: list[_State] | None = None


def read_cases(benchmarks: Any, source: Source) -> list[Reading]:
    """Return a case for each state of each benchmark."""
    return [
        _read_case(f"{benchmark.name} {state.name}", state, source)
        for benchmark in validate_json(list[_Benchmark], benchmarks or [])
        for state in benchmark.states or ()
    ]


def _read_case(name: str, state: _State, source: Source) -> Reading:
    # NVBench also records an exception in the benchmark as a skip.
    if state.skip_reason.startswith("Unexpected error"):
        return Reading(name, error=HarnessError(f"NVBench reports for {name}: {state.skip_reason}"))
    if state.is_skipped:
        return read_skipped_case(name, state.skip_reason)
    summaries = {
        summary.tag: {datum.name: datum.value for datum in summary.data or ()}
        for summary in state.summaries or ()
    }
    measurement_type = next((tag for tag in MEAN_TAGS if f"{tag}/sample_size" in summaries), None)
    if measurement_type is None:  # it returned without calling `exec`
        return Reading(name)
    sample_count = validate_json(int, summaries[f"{measurement_type}/sample_size"].get("value"))
    if sample_count <= 0:
        cause = f"NVBench kept no sample of {name}, as happens while the GPU is throttled."
        return Reading(name, error=NoSamplesError(cause))
    mean = validate_json(float, summaries.get(MEAN_TAGS[measurement_type], {}).get("value"))
    sidecar = summaries.get(f"nv/json/bin:{measurement_type}/sample_times")
    if sidecar and (samples := _read_samples(name, sidecar, mean, source)):
        return Reading(name, "s", samples)
    note = "NVBench's sample files were not found, so its means were used." if sidecar else ""
    return Reading(name, "s", [mean], sample_count, note=note)


def _read_samples(name: str, sidecar: dict[str, Any], mean: float, source: Source) -> list[float]:
    """Return the samples in the `sidecar` file, or none if it is absent or from another run."""
    relative_path = PurePath(validate_json(str, sidecar.get("filename", "")))
    path = source.path.parent.joinpath(*relative_path.parts[-2:])
    if not path.is_file():
        return []
    samples = array("f")
    if path.stat().st_size != samples.itemsize * validate_json(int, sidecar.get("size")):
        raise CorruptOutputError(f"the sample file of {name} does not have the stated size")
    samples.frombytes(path.read_bytes())
    is_current = math.isclose(sum(samples), mean * len(samples), rel_tol=MEAN_TOLERANCE)
    return samples.tolist() if is_current else []

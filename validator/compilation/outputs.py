"""`check = "outputs"`: compare the arrays that a benchmark process saved with the baseline's."""

import filecmp
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from validator.errors import GateError

Array = NDArray[Any]
CHUNK_SIZE = 2**20  # elements
BFLOAT16 = np.dtype("V2")  # NumPy has no such type, and saves its two bytes unchanged
# 2 ULP for the 16-bit types. The wider types allow for a reordered sum: about 80 ULP for float32,
# which covers a few thousand terms.
DEFAULT_RTOL = {"bfloat16": 2**-6, "float16": 2**-9, "float32": 1e-5, "float64": 1e-9}
FLOAT16_MIN_SUBNORMAL = 2**-24
MIN_EXPONENT, EXPONENT_COUNT = -1074, 2100  # the range of `np.frexp` for float64
MAX_SENTINEL_COUNT = 8  # an array with at most this many distinct magnitudes holds constants
# Cancellation leaves about half as many values in each lower binade. A binade with this many times
# (plus this many more than) the values of a higher one belongs to a separate, smaller population.
MODE_RATIO, MODE_MARGIN = 3, 8
GAP_BINADES = 12  # so does any value below this many empty binades, but for 1 array in 4,000


class OutputMismatchError(Exception):
    """The saved arrays are invalid, or differ from the baseline's."""


@dataclass(frozen=True)
class ExpectedOutputs:
    """The directory of the baseline's arrays, and each array's `rtol` and `atol`."""

    directory: Path
    tolerances: dict[str, tuple[float, float]]

    @classmethod
    def load_directory(
        cls, directory: Path, rtol: float | None, atol: float | None
    ) -> ExpectedOutputs:
        """Load `directory`. Raise if its arrays and tolerances could not detect a wrong result."""
        tolerances, has_nonzero = {}, False
        for name, array in _load_arrays(directory).items():
            tolerances[name] = (0.0, 0.0)
            if default_rtol := DEFAULT_RTOL.get(_get_type_name(array)):
                if array.size and not any(np.isfinite(part).any() for part in _iter_floats(array)):
                    raise OutputMismatchError(f"{name} holds only NaN or infinity.")
                largest = max((part.max(initial=0) for part in _iter_magnitudes(array)), default=0)
                default_atol = min(_compute_default_atol(array, default_rtol), largest / 2)
                tolerances[name] = (
                    default_rtol if rtol is None else rtol,
                    float(default_atol) if atol is None else atol,
                )
                _require_zeros_to_fail(name, largest, *tolerances[name])
            has_nonzero |= any(chunk.tobytes().strip(b"\0") for chunk in _iter_chunks(array))
        if not tolerances:
            raise OutputMismatchError("It saved no .npy array in ACF_GATE_OUTPUTS.")
        if not has_nonzero:
            raise OutputMismatchError(
                "Its arrays hold only zeros, as would a kernel that does nothing."
            )
        return cls(directory, tolerances)

    def compare_directory(self, directory: Path) -> str:
        """Return the largest difference of the arrays in `directory`. Raise on a mismatch."""
        names = _list_files(self.directory)
        filecmp.clear_cache()
        identical_names = filecmp.cmpfiles(directory, self.directory, names, shallow=False)[0]
        if _list_files(directory) == identical_names == names:
            return "identical"
        actual, expected = _load_arrays(directory), _load_arrays(self.directory)
        if unmatched := actual.keys() ^ expected.keys():
            raise OutputMismatchError(f"Only one side saved {min(unmatched)}.")
        differences = {
            name: _compare_arrays(name, actual[name], expected[name], *self.tolerances[name])
            for name in expected
        }
        worst = max(differences, key=differences.__getitem__)
        if not differences[worst]:
            return "identical"
        return f"largest difference {differences[worst]:.3g}, in {worst}"


def _list_files(directory: Path) -> list[str]:
    paths = (path for path in directory.rglob("*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def _load_arrays(directory: Path) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name in _list_files(directory):
        if not name.endswith((".npy", ".npz")):
            raise OutputMismatchError(
                f"{name} cannot be compared: save only .npy and .npz files there."
            )
        try:
            saved = np.load(directory / name, mmap_mode="r", allow_pickle=False)
            if isinstance(saved, np.ndarray):
                arrays[name] = saved
            else:
                with saved:
                    arrays |= {f"{name}[{key}]": np.asarray(saved[key]) for key in saved}
        except (ValueError, EOFError, TypeError, SyntaxError, zipfile.BadZipFile) as error:
            raise OutputMismatchError(
                f"{name} is truncated or is not a numeric array ({error})."
            ) from None
    return arrays


def _get_type_name(array: Array) -> str:
    if array.dtype == BFLOAT16:
        return "bfloat16"
    return np.finfo(array.dtype).dtype.name if array.dtype.kind in "fc" else array.dtype.name


def _iter_chunks(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    return (flat[start : start + CHUNK_SIZE] for start in range(0, len(flat), CHUNK_SIZE))


def _widen_floats(chunk: Array) -> Array:
    if chunk.dtype == BFLOAT16:
        chunk = (np.frombuffer(chunk.tobytes(), "<u2").astype(np.uint32) << 16).view(np.float32)
    return chunk.astype(np.result_type(chunk, np.float64))


def _iter_floats(array: Array) -> Iterator[Array]:
    return map(_widen_floats, _iter_chunks(array))


def _iter_magnitudes(array: Array) -> Iterator[Array]:
    """Yield the finite, nonzero magnitudes of each chunk."""
    for magnitudes in map(np.abs, _iter_floats(array)):
        yield magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]


def _compute_default_atol(array: Array, rtol: float) -> float:
    """Return the rounding error that values which cancel to near zero inherit from typical ones.

    The typical value is taken from the population with the smallest magnitudes, so that mask
    values, outliers and rows on a larger scale cannot hide wrong small values.
    """
    histogram, distinct = np.zeros(EXPONENT_COUNT, dtype=np.int64), np.empty(0)
    for magnitudes in _iter_magnitudes(array):
        histogram += np.bincount(np.frexp(magnitudes)[1] - MIN_EXPONENT, minlength=EXPONENT_COUNT)
        if len(distinct) <= MAX_SENTINEL_COUNT:
            distinct = np.union1d(distinct, magnitudes)
    atol = FLOAT16_MIN_SUBNORMAL if array.dtype == np.float16 else 0.0
    if len(distinct) <= MAX_SENTINEL_COUNT:
        return atol
    binade_count = _count_smallest_population_binades(histogram)
    quantiles, weights = [], []
    for magnitudes in _iter_magnitudes(array):
        if len(population := magnitudes[np.frexp(magnitudes)[1] - MIN_EXPONENT < binade_count]):
            quantiles.append(np.quantile(population, [0.1, 0.5]))
            weights.append(len(population))
    first_decile, median = np.quantile(
        quantiles, 0.5, axis=0, weights=weights, method="inverted_cdf"
    )
    # The first decile bounds the share of hidden values where magnitudes have no typical scale.
    return atol + float(min(rtol * median, first_decile / 4))


def _count_smallest_population_binades(histogram: Array) -> int:
    """Return how many leading bins of the exponent `histogram` hold its smallest population."""
    cumulative = histogram.cumsum()
    median_index = int(cumulative.searchsorted(cumulative[-1] / 2))
    valley_index, empty_count = median_index, 0
    for index in reversed(range(median_index)):
        is_mode = histogram[index] > MODE_RATIO * histogram[valley_index] + MODE_MARGIN
        if is_mode or (histogram[index] and empty_count >= GAP_BINADES):
            return _count_smallest_population_binades(histogram[:valley_index])
        empty_count = 0 if histogram[index] else empty_count + 1
        if histogram[index] <= histogram[valley_index]:
            valley_index = index
    return len(histogram)


def _require_zeros_to_fail(name: str, largest: float, rtol: float, atol: float) -> None:
    if 0 < largest <= atol + rtol * largest:
        raise GateError(
            "tolerance-too-loose",
            f"With `atol` {atol:g} and `rtol` {rtol:g}, a kernel that wrote only zeros would pass: "
            f"no value in {name} is above {largest:.3g}.",
            "Lower them, or leave them unset to derive them from each array's type and magnitude.",
        )


def _compare_arrays(name: str, actual: Array, expected: Array, rtol: float, atol: float) -> float:
    """Return the largest difference. Raise OutputMismatchError if it exceeds the tolerances."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise OutputMismatchError(
            f"{name} is {actual.dtype}{list(actual.shape)}, "
            f"but the baseline's is {expected.dtype}{list(expected.shape)}."
        )
    pairs = zip(_iter_chunks(actual), _iter_chunks(expected), strict=True)
    unequal_pairs = (pair for pair in pairs if pair[0].tobytes() != pair[1].tobytes())
    if expected.dtype.kind in "biu":
        # Subtraction modulo 2**64 is exact here. float64 would round values above 2**53.
        gaps = (
            np.maximum(*pair).astype("u8") - np.minimum(*pair).astype("u8")
            for pair in unequal_pairs
        )
        if largest_gap := max((int(gap.max()) for gap in gaps), default=0):
            raise OutputMismatchError(f"{name} differs from the baseline's by up to {largest_gap}.")
        return 0.0
    largest, required_atol = 0.0, 0.0
    for pair in unequal_pairs:
        if _get_type_name(expected) not in DEFAULT_RTOL:
            raise OutputMismatchError(f"{name} differs from the baseline's, and must be the same.")
        actual_values, expected_values = map(_widen_floats, pair)
        if (np.isnan(actual_values) != np.isnan(expected_values)).any():
            raise OutputMismatchError(f"{name} has NaN at other indices than the baseline's.")
        differs = (actual_values != expected_values) & ~np.isnan(actual_values)
        errors = np.abs(actual_values[differs] - expected_values[differs])
        allowed = rtol * np.abs(np.where(np.isfinite(errors), expected_values[differs], 0))
        largest = max(largest, float(errors.max(initial=0)))
        required_atol = max(required_atol, float((errors - allowed).max(initial=0)))
    if required_atol <= atol:
        return largest
    # Rounded up, so that the printed value is sufficient.
    advice = f" If that is rounding error, set `atol = {1.05 * required_atol:.2g}`."
    raise OutputMismatchError(
        f"{name} differs from the baseline's by up to {largest:.3g}."
        + (advice if np.isfinite(required_atol) else "")
    )

"""Default tolerances detect wrong small values beside large ones, and allow rounding error."""

import numpy as np
import pytest

from validator.compilation.outputs import CHUNK_SIZE, ExpectedOutputs, OutputMismatchError

SIZE = 4096


@pytest.fixture
def compare_arrays(tmp_path):
    def compare_arrays(expected, actual):
        for name, array in (("expected", expected), ("actual", actual)):
            (tmp_path / name).mkdir(exist_ok=True)
            np.save(tmp_path / name / "x.npy", array)
        return ExpectedOutputs.load_directory(tmp_path / "expected", None, None).compare_directory(
            tmp_path / "actual"
        )

    return compare_arrays


def draw_normal(size=SIZE, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def convert_values(values, type_name):
    if type_name == "bfloat16":
        return (np.float32(values).view(np.uint32) >> 16).astype("<u2").view("V2")
    return values.astype(type_name)


LARGE_VALUES = {
    "mask": ("float32", np.full(SIZE, -1e9)),
    "lowest finite mask": ("float64", np.full(SIZE, np.finfo(float).min)),
    "mask added to scores": ("float32", draw_normal() - 1e4),
    "float16 mask": ("float16", np.full(SIZE, -65504)),
    "bfloat16 mask": ("bfloat16", np.full(SIZE, -1e4)),
    "two masks": ("float32", np.resize([-1e9, -1e30], SIZE)),
    "rows on a larger scale": ("float32", 1e9 * draw_normal()),
    "mask in whole chunks": ("float32", np.full(2 * CHUNK_SIZE, -1e9)),
}


@pytest.mark.parametrize("small_count", [1, 40, 2000])
@pytest.mark.parametrize(("type_name", "large"), LARGE_VALUES.values(), ids=LARGE_VALUES)
def test_large_values_do_not_hide_wrong_small_ones(compare_arrays, type_name, large, small_count):
    small = draw_normal(small_count, seed=1)
    expected, actual = (
        convert_values(np.concatenate([large, values]), type_name)
        for values in (small, 1.1 * small)
    )
    with pytest.raises(OutputMismatchError):
        compare_arrays(expected, actual)


def test_mask_does_not_hide_wrong_zeros(compare_arrays):
    mask = np.float32(np.resize([0, -1e9, -1e9], SIZE))
    with pytest.raises(OutputMismatchError):
        compare_arrays(mask, np.where(mask, mask, 1))


def test_magnitudes_without_a_typical_scale_hide_no_large_share(compare_arrays):
    values = np.float32(np.logspace(-12, 12, SIZE))
    with pytest.raises(OutputMismatchError):
        compare_arrays(values, np.where(values < 1e-8, 0, values))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("masked_share", [0, 0.8])
def test_reordered_sum_passes(compare_arrays, seed, masked_share):
    terms = np.float32(draw_normal((SIZE, 64), seed))
    expected, actual = terms.sum(axis=1), terms.cumsum(axis=1)[:, -1]
    for array in (expected, actual):
        array[: int(masked_share * SIZE)] = -1e9
    assert compare_arrays(expected, actual) != "identical"


@pytest.mark.parametrize(
    ("type_name", "expected", "actual"),
    [
        ("int64", 2**53, 2**53 + 1),
        ("int64", -(2**63), 2**63 - 1),
        ("uint64", 2**64 - 1, 2**64 - 3),
        (">i1", 127, -128),
        ("bool", 1, 0),
    ],
)
def test_integer_difference_is_exact(compare_arrays, type_name, expected, actual):
    with pytest.raises(OutputMismatchError, match=rf" {abs(actual - expected)}\.$"):
        compare_arrays(np.array([expected], type_name), np.array([actual], type_name))

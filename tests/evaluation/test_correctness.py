"""`check = "outputs"` and `check = "benchmark"`."""

import io
import re

import numpy as np
import pytest

from tests.support.project import make_acf
from validator.compilation.outputs import ExpectedOutputs, OutputMismatchError
from validator.errors import GateError

EXPECTED = np.array([[1, 2], [np.nan, np.inf]], dtype=np.float32)


@pytest.fixture
def compare_arrays(tmp_path):
    def compare_arrays(baseline=EXPECTED, rtol=None, atol=None, **arrays):
        for side, saved in (
            ("baseline", {"x": baseline, "y": EXPECTED}),
            ("candidate", {"y": EXPECTED} | arrays),
        ):
            (tmp_path / side).mkdir(exist_ok=True)
            for name, array in saved.items():
                np.save(tmp_path / side / name, array)
        return ExpectedOutputs.load_directory(tmp_path / "baseline", rtol, atol).compare_directory(
            tmp_path / "candidate"
        )

    return compare_arrays


def test_outputs_within_the_tolerance_pass(compare_arrays):
    assert (
        compare_arrays(x=EXPECTED) == compare_arrays(x=np.asfortranarray(EXPECTED)) == "identical"
    )
    assert "0.25" in compare_arrays(x=EXPECTED + 0.25, atol=0.3)


@pytest.mark.parametrize(
    ("arrays", "pattern"),
    [
        ({"x": EXPECTED, "y": EXPECTED + 0.25}, "y.npy.* 0.25"),
        ({"x": EXPECTED.ravel()}, r"float32\[4]"),
        ({"x": EXPECTED.astype(float)}, "float64"),
        ({"x": np.nan_to_num(EXPECTED, posinf=np.inf)}, "x.npy.*NaN"),
        ({"x": np.where(np.isinf(EXPECTED), -EXPECTED, EXPECTED)}, " inf"),
        ({}, "x.npy"),
        ({"baseline": np.array([10**9]), "x": np.array([10**9 + 1])}, "x.npy.* 1"),
    ],
)
def test_a_difference_is_reported_with_its_values(compare_arrays, arrays, pattern):
    with pytest.raises(OutputMismatchError, match=pattern):
        compare_arrays(**arrays)


def to_bfloat16(values, ulps=0):
    return ((np.float32(values).view(np.uint32) >> 16) + ulps).astype("<u2").view("V2")


def test_the_default_tolerance_follows_the_type(compare_arrays):
    values = np.random.default_rng(1).normal(size=(2000, 4096)).astype(np.float32)
    half = values[0].astype(np.float16)
    assert compare_arrays(half, x=np.nextafter(half, np.float16(9))) != "identical"
    assert compare_arrays(to_bfloat16(values[0]), x=to_bfloat16(values[0], 1)) != "identical"
    assert compare_arrays(values.sum(axis=1), x=values.cumsum(axis=1)[:, -1]) != "identical"
    for expected, wrong in (
        (half, half * 1.01),
        (to_bfloat16(values[0]), to_bfloat16(values[0], 9)),
    ):
        with pytest.raises(OutputMismatchError, match=r"x\.npy"):
            compare_arrays(expected, x=wrong)


def test_the_advice_names_a_tolerance_that_works(compare_arrays):
    with pytest.raises(OutputMismatchError) as error:
        compare_arrays(x=EXPECTED + 0.0123)
    assert compare_arrays(
        x=EXPECTED + 0.0123, atol=float(re.search(r"atol = (\S+)`", str(error.value))[1])
    )


def test_a_baseline_that_cannot_detect_errors_is_refused(compare_arrays):
    tiny = np.full(9, 3e-6, dtype=np.float32)
    with pytest.raises(GateError, match=r"x\.npy") as error:
        compare_arrays(tiny, x=tiny, atol=1e-2)
    assert error.value.code == "tolerance-too-loose"
    with pytest.raises(OutputMismatchError, match=r"x\.npy"):
        compare_arrays(tiny, x=0 * tiny)
    with pytest.raises(OutputMismatchError, match=r"x\.npy.*NaN"):
        compare_arrays(tiny * np.inf, x=tiny)


def test_every_file_is_compared_or_refused_by_name(compare_arrays, tmp_path):
    compare_arrays(x=EXPECTED)
    for side, array in (("baseline", EXPECTED), ("candidate", EXPECTED + 1)):
        np.savez(tmp_path / side / "more.npz", grad=array)
    with pytest.raises(OutputMismatchError, match=r"more.npz\[grad]"):
        compare_arrays(x=EXPECTED)
    (tmp_path / "baseline/grad.pt").touch()
    with pytest.raises(OutputMismatchError, match=r"grad\.pt"):
        compare_arrays(x=EXPECTED)


def test_nothing_is_unpickled(compare_arrays, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    with pytest.raises(OutputMismatchError, match=r"x\.npy"):
        compare_arrays(x=np.array([Payload()]))
    assert not (tmp_path / "unpickled").exists()


def make_save_script(*arrays):
    """Return a benchmark script that saves the next of `arrays` in each process."""
    files = [io.BytesIO() for _ in arrays]
    for file, array in zip(files, arrays, strict=True):
        np.save(file, array)
    data = [file.getvalue() for file in files]
    return f"open(env['ACF_GATE_OUTPUTS'] + '/x.npy', 'wb').write({data}[own % {len(data)}])"


def test_outputs_through_the_gate(project):
    project.configure(check="outputs")
    project.write_results(
        make_acf("wrong", 1.2, benchmark=make_save_script(EXPECTED + 1)),
        make_acf("silent", 1.2, benchmark=""),
        make_acf("ok", 1.05),
    )
    project.run().assert_error("baseline-failed", "ACF_GATE_OUTPUTS")
    project.write_script(benchmark=make_save_script(EXPECTED))
    assert list(project.run().decisions.values()) == ["KEPT", *["REJECTED:wrong-result"] * 2]
    assert "outputs: identical" in project.read_report()
    project.write_script(benchmark=make_save_script(*(EXPECTED + index for index in range(9))))
    project.run().assert_error("nondeterministic-outputs")


def test_every_process_is_compared(project):
    project.configure(check="outputs")
    project.write_script(benchmark=make_save_script(EXPECTED))
    project.write_results(
        make_acf("racy", 1.2, benchmark=make_save_script(*[EXPECTED] * 7, EXPECTED + 1))
    )
    assert project.run().decisions == {"line 2": "REJECTED:wrong-result"}


@pytest.mark.real_processes
def test_a_benchmark_that_checks_itself(project):
    project.configure(check="benchmark")
    project.write_results(
        make_acf("wrong", benchmark="assert 0"),
        make_acf("crash", benchmark="os.abort()"),
        make_acf("ok", 1.05),
    )
    assert project.run().decisions == {
        "line 2": "REJECTED:wrong-result",
        "line 3": "REJECTED:run-failed",
        "line 4": "KEPT",
    }

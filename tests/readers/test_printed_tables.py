"""Tables that harnesses print. PyTorch's come from PyTorch itself."""

import json
import math

import pytest

from tests.support.reading import ReaderSession, read_stdout
from validator.readers.errors import (
    BadOutputError,
    HarnessError,
    MissingCaseError,
    WrongResultError,
)


@pytest.fixture
def torch_benchmark():
    return pytest.importorskip("torch.utils.benchmark")


def build_measurement(module, microseconds, count=5, **task):
    spec = module.TaskSpec(**{"stmt": "f(x)", "setup": "import f", "label": "Add"} | task)
    return module.Measurement(
        1, [microseconds * 1e-6 * (1 + index % 2) for index in range(count)], spec
    )


@pytest.mark.parametrize("style", [None, "colorize", "highlight_warnings"])
def test_pytorchs_compare_tables(torch_benchmark, style):
    times = {("a | b", "ours"): 12.5, ("a | b", "ref"): 2500, ("(8, 8)", "ref"): 3}
    results = [
        build_measurement(torch_benchmark, microseconds, sub_label=row, description=column)
        for (row, column), microseconds in times.items()
    ]
    results += [
        build_measurement(torch_benchmark, 4000, label="Mul", description="ours", **task)
        for task in (
            {"sub_label": "x", "env": "old"},
            {"sub_label": "y", "env": "old"},
            {"sub_label": "x", "env": "new", "num_threads": 2},
        )
    ]
    table = torch_benchmark.Compare(results)
    if style:
        getattr(table, style)()
    assert read_stdout(f"warming up\n{results[0]}\n{table}\n") == {
        **{
            f"Add {row} {column}": ("us", [microseconds])
            for (row, column), microseconds in times.items()
        },
        "Mul (old) x ours 1 threads": ("ms", [4]),
        "Mul (old) y ours 1 threads": ("ms", [4]),
        "Mul (new) x ours 2 threads": ("ms", [4]),
    }


def test_pytorchs_measurements(torch_benchmark):
    session = ReaderSession()
    single = build_measurement(torch_benchmark, 12.5, count=1, label=None, stmt="a = 1\nf(a)")
    several = build_measurement(torch_benchmark, 2500, sub_label="n=8", description="ours")
    assert session.read(f"{single}\n{several}\n") == {
        "stmt: a = 1 f(a)": ("us", [12.5]),
        "Add: n=8 ours": ("ms", [2.5]),
    }


TRITON = """\
softmax:
        M      N  Our kernel (GB/s)  Torch (GB/s)
0    64.0  128.0         126.030779           NaN
1  4096.0  128.0           8.500000         131.5
done in 3 s
"""


def test_tritons_printed_table():
    assert read_stdout(TRITON) == {
        "Our kernel M=64 N=128": ("GB/s", [126.030779]),
        "Our kernel M=4096 N=128": ("GB/s", [8.5]),
        "Torch M=4096 N=128": ("GB/s", [131.5]),
    }
    both = read_stdout(TRITON + TRITON.replace("softmax", "norm"), result_columns="Torch")
    assert list(both) == ["norm Torch M=4096 N=128", "softmax Torch M=4096 N=128"]


def test_a_mean_line_wins_over_a_table():
    assert read_stdout(TRITON + "mean: 2 ms") == {"": ("ms", [2])}


TRITONBENCH = """\
Removed 2 outliers from 50 samples
  (M, N)    torch_add-latency    my-add-latency    my-add-speedup    my-add-accuracy
--------  -------------------  ----------------  ----------------  -----------------
  (8, 8)    0.020000 (±3.10%)     0.01 (±2.00%)                 2                  1
 (16, 8)    0.040000 (±1.00%)     not supported
 average                 0.03             0.005                 1                0.5
"""
AS_CSV = """\
(M, N);torch_add-latency;my-add-latency;my-add-speedup;my-add-accuracy\r
(8, 8);0.02;0.01;2.0;1.0\r
(16, 8);0.04;not supported;;\r
average;0.03;0.005;1.0;0.5\r
"""


@pytest.mark.parametrize(
    "output", [{"stdout": TRITONBENCH}, {"stdout": f"log\n{AS_CSV}done\n"}, {"file": AS_CSV}]
)
def test_tritonbenchs_table(output):
    session = ReaderSession(cases="my-add*")
    assert session.read(**output) == {"my-add latency (M, N)=(8, 8)": ("ms", [0.01])}
    assert "`my-add latency (M, N)=(16, 8)`" in session.notes


@pytest.mark.parametrize(
    ("cells", "error"),
    [
        ("0.001;20.0;0.0", WrongResultError),
        ('"CUDA error:\nan illegal memory access";;', HarnessError),
        ("not supported;;", MissingCaseError),
    ],
)
def test_tritonbenchs_outcomes(cells, error):
    session = ReaderSession()
    session.read(file=AS_CSV)
    with pytest.raises(error):
        session.read(file=AS_CSV.replace("0.01;2.0;1.0", cells))


def test_tritonbenchs_metrics():
    rates = ReaderSession().read(file="x;a-gbps\n1;80\naverage;80\n")
    assert rates == {"a gbps x=1": ("GB/s", [80])}
    with pytest.raises(BadOutputError, match="--metrics latency"):
        ReaderSession().read(file="x;a-speedup\n1;2\naverage;2\n")


def test_ligers_printed_series():
    def format_series(metric, unit, medians):
        series = {"kernel_name": "norm", "kernel_provider": "liger", "metric_name": metric}
        series |= {"metric_unit": unit, "x_name": "T", "x_values": [1, 2], "y_values_50": medians}
        series |= {"kernel_operation_mode": "full", "timestamp": "now", "y_values_20": [0, 0]}
        return f"********** Benchmark Data **********\n{json.dumps([series], indent=2)}\n"

    text = format_series("speed", "ms", [1.5, math.nan]) + format_series("memory", "MB", [9, 9])
    assert read_stdout(text) == {"norm liger full speed T=1": ("ms", [1.5])}
    with pytest.raises(BadOutputError):
        read_stdout(text[:-20])

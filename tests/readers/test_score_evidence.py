"""A printed number is the score, with a direction, only on sufficient evidence."""

import pytest

from tests.support.reading import ReaderSession, raises_gate_error, read_stdout
from validator.readers.errors import BadOutputError

TRITON_TABLE = "k:\n     N  Ours (GB/s)\n0  8.0        126.5\n"


@pytest.mark.parametrize("direction", [None, "min", "max"])
@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("time (ms): 1.25 TFLOPS: 80.5", "ms"),
        ("time (ms) 1.25 TFLOPS 80.5", "ms"),
        ("TFLOPS: 1.25 ms: 80.5", "TFLOPS"),
        ("TFLOPS: 80.5 ms: 1.25", "ms"),
        ("TFLOPS 1.25 ms 80.5 GB/s 900", "TFLOPS"),
        ("n=4096 GB/s=1.25 us=80.5", "GB/s"),
        ("elapsed_ms=1.25 gbps=80.5", "ms"),
        ("elapsed_s=1.25", "s"),
        ('{"tokens_per_sec": 1.25, "ms": 3}', "tokens per sec"),
        ("Latency [us]: 1.25 Bandwidth (GB/s): 80.5", "us"),
        ("Throughput (in GB/s) = 1.25", "GB/s"),
        ("samples per second: 1.25", "samples per second"),
        ("Bandwidth test: 1.25 ms 80.5 GB/s", "ms"),
        ("80.5 GB/s 1.25 ms", "ms"),
        ("mean: 1.25 ms 0.01", "ms"),
        ("copy 4 MB: 1.25 GB/s", "GB/s"),
        ("kernel 1.25 ms: 80.5 GB/s", "ms"),
        ("time: 1.25 ms Bandwidth (GB/s): 80.5", "ms"),
        ("median 1.25 TFLOPS (min 1.1)", "TFLOPS"),
    ],
)
def test_the_unit_is_found_on_either_side_of_the_value(text, unit, direction):
    assert read_stdout(text, score_regex=r"(1\.25)", direction=direction) == {"": (unit, [1.25])}


@pytest.mark.parametrize(
    ("text", "direction"),
    [
        ("kernel: 1.25 TFLOPS: 80.5", None),
        ("kernel: 1.25 TFLOPS: 80.5", "max"),
        ("kernel 1.25 TFLOPS 80.5", "min"),
        ("time: 1.25 TFLOPS: 80.5", "max"),
        ("time: 1.25 Bandwidth (GB/s) 80.5", "max"),
        ("throughput: 1.25", "min"),
        ("speed: 1.25", None),
        ("| TFLOPS | 1.25 |", None),
        ("fp16 tflops,1.25", None),
        ("tokens/sec/GPU = 1.25", None),
        ("tokensPerSecond: 1.25", None),
        ("TPS: 1.25", None),
        ("busbw 1.25", None),
        ("gb_s=1.25", None),
        ("samples_sec=1.25", None),
        ("Performance: 1.25 ns/day", None),
        ("perf=1.25", None),
        ("GEMM 4096 x 4096, in TFLOPS\nours 1.25", None),
        ("latency: 1.25", "max"),
        ("tok/s: 1.25 k", None),
        ("kernel  GB/s\n-----\nours  1.25", None),
        ("kernel | Time (ms) | TFLOPS\nours | 1.25 | 80.5", "max"),
    ],
)
def test_weak_or_conflicting_evidence_requires_result_unit(text, direction):
    settings = {"score_regex": r"(1\.25)", "direction": direction}
    with raises_gate_error("unknown-direction", "`result-unit`"):
        read_stdout(text, **settings)
    assert read_stdout(text, result_unit="ms", **settings) == {"": ("ms", [1.25])}


@pytest.mark.parametrize(
    "text",
    [
        "output mean: 0.4999",
        "[output] mean: 0.4999",
        "abs error (mean: 0.001)",
        "x.mean: 0.4999",
        "numpy mean: 2.5 ms\ntriton: 1.25 ms",
        "mean: 0.4999\ncompiled kernel: 1.25 ms",
        "mean: 0.4999\nkernel time: 1.25 ms",
        "abs error mean: 1e-4\nTFLOPS: 80.5",
        "memory mean: 80 MB\nkernel: 1.25 ms",
        "warmup mean: 2.5 ms\nkernel: 1.25 ms",
        "cuBLAS mean: 2.5 ms\nours: 1.25 ms",
        '{"lr": 0.1, "samples": [64, 128]}\nmean: 1.25 ms',
    ],
)
def test_a_number_that_may_not_be_the_score_is_rejected(text):
    with pytest.raises(BadOutputError, match="`score-regex`"):
        read_stdout(text)


@pytest.mark.parametrize(
    "text",
    [
        "mean: 1.25",
        "[rank 0] mean: 1.25",
        "time mean: 1.25",
        "kernel mean: 1.25",
        "built in 3 s\nmean: 1.25 ms",
        "Loading took 2.1 s\nmean: 1.25\ncompiled in 3 s",
    ],
)
def test_an_uncontested_mean_is_the_score(text):
    assert read_stdout(text)[""][1] == [1.25]


@pytest.mark.parametrize("line", ["input mean: 0.5", "mean: 0.5", "compile mean: 2.5 s"])
def test_a_table_takes_precedence_over_an_unrelated_mean(line):
    assert read_stdout(f"{line}\n{TRITON_TABLE}") == {"Ours N=8": ("GB/s", [126.5])}


@pytest.mark.parametrize("series", ["torch.compile", "Torch Compile", "Compiled"])
def test_a_compiled_series_is_a_score(series):
    table = f"N,Eager (ms),{series} (ms)\n8,2.5,1.25\n"
    assert ReaderSession().read(file=table)[f"{series} N=8"] == ("ms", [1.25])


def test_secondary_columns_are_not_scores():
    table = "N,time (ms),std (ms),compile (ms)\n8,1.25,0.01,900\n"
    assert ReaderSession().read(file=table) == {"time N=8": ("ms", [1.25])}
    with pytest.raises(BadOutputError, match="`result-columns`"):
        ReaderSession().read(file="N,time (ms),memory (MB)\n8,1.25,64\n")

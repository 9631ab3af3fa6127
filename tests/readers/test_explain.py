"""The description of a benchmark's output in `doctor`."""

import tomllib

import pytest

from tests.support.benchmark_outputs import SHAPES
from tests.support.reading import ReaderSession, read_stdout
from validator.readers.explain import describe_cases, suggest_score_regex
from validator.readers.reader import BenchmarkOutput


def describe_output(text, **settings):
    session = ReaderSession(**settings)
    session.read(text)
    return describe_cases(session.cases, session.process_result)


def test_each_case_is_shown_with_its_unit_direction_and_samples():
    text = '{"case": "a", "unit": "GB/s", "samples": [81.5, 82.5, 83.5, 84.5]}\n'
    text += '{"case": "b", "samples": [1.2345]}\n{"case": "c", "samples": [1]}'
    assert describe_output(text, cases="!c", holdout="b") == [
        "a: GB/s, higher is better, 4 samples: 81.5, 82.5, 83.5, ...",
        "b: no unit, lower is better, held out, 1 sample: 1.2345",
        "Left out by `cases`: `c`.",
    ]


@pytest.mark.parametrize(
    ("text", "is_coarse"),
    [
        ("mean: 0.00008 s", True),
        ('{"samples": [0.012, 0.012, 0.013]}', True),
        ("mean: 8.000e-5 s", False),
        ("mean: 48 bytes", False),
        ("mean: 1.5000 ms", False),
        ('{"samples": [10, 14, 12, 11]}', False),
    ],
)
def test_too_few_digits_are_reported(text, is_coarse):
    assert describe_output(text)[-1].startswith("Print more digits") == is_coarse


def suggest_regex(text, tmp_path):
    return suggest_score_regex(
        BenchmarkOutput(text, tmp_path / "result", tmp_path, 0), ReaderSession().settings
    )


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Namespace(n=4096, eps=0.1)\nKernel's time (avg): 12.345 us\n", [12.345]),
        ("Sum, Throughput = 3355.4432 GB/s, Time = 0.00008 s, Size = 64 Elements\n", [3355.4432]),
        ("n=1: 1.234 ms\nn=2: 2.345 ms\n", [1.234, 2.345]),
        ("seed 3\nelapsed=1.2345\n", [1.2345]),
        (SHAPES.replace("nan", "4.000").replace("500.000us", "0.500ms"), [3, 1, 2, 0.5, 4]),
    ],
)
def test_the_suggested_regex_reads_the_output(tmp_path, text, values):
    lines = suggest_regex(text, tmp_path)
    assert f"  {text.splitlines()[-1]}" in lines
    cases = read_stdout(text, score_regex=tomllib.loads(lines[-1])["score-regex"])
    assert [samples[0] for _, samples in cases.values()] == values


def test_output_that_no_regex_reads(tmp_path):
    assert "2>&1" in suggest_regex("done\n", tmp_path)[0]
    lines = suggest_regex("".join(f"step {index}\n" for index in range(5000)), tmp_path)
    assert len(lines) < 20 and "JSON line" in lines[-1]

"""Scores and samples on stdout."""

import contextlib
import json
import math
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.benchmark_outputs import SHAPES
from tests.support.project import make_acf
from tests.support.reading import ReaderSession, raises_gate_error, read_stdout
from validator.errors import GateError
from validator.readers.errors import BadOutputError, MissingCaseError, NoSamplesError
from validator.readers.units import get_conversion_factor, parse_unit


def read_score(text, regex=None):
    ((unit, values),) = read_stdout(text, direction="min", score_regex=regex).values()
    return values[0], unit


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mean: 1.23", (1.23, "")),
        ("warming up\r\nMean:\t1.23ms\r\n", (1.23, "ms")),
        ("\x1b[32mmean:\x1b[0m 1.23 µs", (1.23, "µs")),
        ("mean: 9e-04 s", (9e-4, "s")),
        ("mean: 1,234.5 GB/s", (1234.5, "GB/s")),
        ("mean: 1,234,567 ns", (1234567, "ns")),
        ("mean: 1.5 ± 0.1 ms", (1.5, "ms")),
        ("mean: 1.5 ms, std: 0.1 ms", (1.5, "ms")),
        ("mean: 1.234,0.1,100", (1.234, "")),
        ("mean: 1.5 std: 0.1", (1.5, "")),
        ("mean: 1.5 min: 1.2", (1.5, "")),
        ("mean: .5 (TFLOPS)", (0.5, "TFLOPS")),
        ("mean: 80 GB / s", (80, "GB / s")),
        ("mean: 80 M items/s", (80, "M items/s")),
        ("mean: 80 %", (80, "%")),
        ("mean: 80 (1/s)", (80, "1/s")),
        ("mean: 80 TFLOPS: done", (80, "TFLOPS")),
        ("mean: 1.5 ±2%", (1.5, "")),
        ("mean: 1.5 ms ± 100 us", (1.5, "ms")),
        ("mean: 1.5 ms [1.4, 1.6]", (1.5, "ms")),
        ("mean: 1.5 ms (± 0.1)", (1.5, "ms")),
        ("mean: 1.5 ms std dev: 0.1", (1.5, "ms")),
        ("mean: 1.5 ms (2.1x)", (1.5, "ms")),
        ("mean: 1.5 ms (n=100)", (1.5, "ms")),
        ("mean: 1.5 ms (800 GB/s)", (1.5, "ms")),
        ("mean: 1.5 ms over 100 runs", (1.5, "ms")),
        ("mean: 1.5 ms  800 GB/s", (1.5, "ms")),
        ("matmul (mean: 1.5 ms) done", (1.5, "ms")),
        ("50%\r100%\rmean: 1.5 ms.\r", (1.5, "ms")),
        ("geomean: 7\nmean: 2 ms\nmean: 2 ms", (2, "ms")),
    ],
)
def test_scores(text, expected):
    assert read_score(text) == expected


def test_a_narrow_regex_still_reads_the_whole_number():
    assert read_score("time=9e-04 s", r"time=([0-9.]+)") == (9e-4, "s")
    assert read_score("took 12.5 ms", r".*(\d) ms") == (12.5, "ms")


@pytest.mark.parametrize(
    "text",
    [
        *(f"mean: {value}" for value in ("0", "-1", "nan", "inf", "", "1e999", "1,5 ms", "1 234")),
        *(f"mean: {value}" for value in ("1.234,5", "1.2.3", "0:01.5", "1.5 x 10^-3")),
        "mean: 1\nmean: 2",
        '{"samples": []}',
        '{"samples": [1, true]}',
        '{"samples": [1, "2"]}',
        '{"samples": [1, NaN]}',
        '{"samples": [1, 2',
        "{'samples': [1, 2]}",
    ],
)
def test_invalid_values_are_rejected(text):
    with pytest.raises(BadOutputError):
        read_stdout(text)


def test_json_lines_among_other_output():
    text = 'log {\n{"step": 1}\n{"case": "n=4", "unit": "ms", "samples": [1, 2.5]}\r\nmean: 9\n'
    assert read_stdout(text) == {"n=4": ("ms", [1, 2.5])}


A, B = '{"case": "a", "samples": [1]}', '{"case": "b", "samples": [2]}'


@pytest.mark.parametrize(
    "text",
    [f"{A}\ntiming b... {B}", f"{A}{B}", f"{A} ok\n 50%|#| {{1/2}}\r[rank 0] {B} done"],
)
def test_a_json_line_that_shares_its_line_is_read(text):
    assert read_stdout(text) == {"a": ("", [1]), "b": ("", [2])}


@pytest.mark.parametrize(
    "rest", [f"timing b... {B[:-3]}", B.replace("[", "[50%"), B.replace(", ", ", 50%\n")]
)
def test_an_incomplete_json_line_is_an_error(rest):
    with pytest.raises(BadOutputError):
        read_stdout(f"{A}\n{rest}")


def test_a_slow_case_behind_progress_text_stops_the_candidate(project):
    glued = "lines[1] = 'timing b... ' + json.dumps(lines[1])"
    project.write_script(cases={"a": 1, "b": 1}, benchmark=glued)
    project.write_results(make_acf("lopsided", cases={"a": 1.1, "b": 0.5}))
    assert project.run().status == 1 and not project.published_files


def test_an_empty_sample_list_raises_no_samples():
    session = ReaderSession()
    session.read(A)
    with pytest.raises(NoSamplesError) as raised:
        session.read(A.replace("1", ""))
    assert isinstance(raised.value, BadOutputError)


BY_SHAPE = r"### (?P<section>.*) ###|^(?P<case>\w+ \w+): (?P<value>\S+)"


def test_named_groups_make_each_match_a_case():
    assert read_stdout(SHAPES, score_regex=BY_SHAPE, cases="*Ours*") == {
        "dim = 64, causal = False Ours fwd": ("ms", [1]),
        "dim = 64, causal = False Ours bwd": ("ms", [3]),
        "dim = 64, causal = True Ours fwd": ("us", [500]),
    }
    repeated = read_stdout(SHAPES, score_regex=r"(?P<case>Ours fwd): (?P<value>\S+)")
    assert repeated == {"Ours fwd": ("ms", [1]), "Ours fwd #2": ("us", [500])}
    rates = r"(?s)causal = (?P<case>\w+).*?Ours fwd.*?, (?P<value>\S+) (?P<unit>\w+)"
    assert read_stdout(SHAPES, score_regex=rates) == dict.fromkeys(
        ("False", "True"), ("TFLOPS", [500])
    )


def test_a_regex_without_the_required_groups_is_rejected():
    with pytest.raises(BadOutputError, match=r"\(\?P<case>"):
        read_stdout(SHAPES, score_regex=r"Ours fwd: (\S+)")
    with raises_gate_error("invalid-setting", "`value`"):
        read_stdout(SHAPES, score_regex=r"(?P<case>Ours fwd): (\S+)")


@pytest.mark.parametrize(
    ("text", "unit"), [("k 8 GB/s", "GB/s"), ("k 8 GB per s", "GB per s"), ("k 8 ms elapsed", "ms")]
)
def test_a_narrow_unit_group_still_reads_the_whole_unit(text, unit):
    assert read_score(text, r"(k) (?P<value>\d) (?P<unit>\w+)") == (8, unit)


def format_records(*names):
    return "\n".join(json.dumps({"case": name, "samples": [1]}) for name in names)


@pytest.mark.parametrize(
    ("cases", "expected_names"),
    [
        (["ours*"], ["ours[1]", "ours[2]"]),
        (["!ref*"], ["ours[1]", "ours[2]"]),
        (["ours*", "!ours[2]"], ["ours[1]"]),
        ("*[1]\r\n! ref*\r\n", ["ours[1]"]),
        (["ours?[12]?"], ["ours[1]", "ours[2]"]),
    ],
)
def test_cases_selects_by_name(cases, expected_names):
    session = ReaderSession(cases=cases)
    assert list(session.read(format_records("ours[1]", "ours[2]", "ref[1]"))) == expected_names
    assert "`ref[1]`" in session.notes
    assert list(session.read(format_records("ours[1]", "ours[2]", "ref[9]"))) == expected_names
    with pytest.raises(MissingCaseError):
        session.read(format_records("ours[2]", "ref[1]"))


def test_an_unmatched_pattern_is_reported():
    with raises_gate_error("invalid-case-selection", "`a`, `b`"):
        read_stdout(format_records("a", "b"), cases="c")
    with raises_gate_error("invalid-case-selection", "`cases`"):
        read_stdout(format_records("a", "b"), cases="!*")
    session = ReaderSession(cases="!c")
    assert len(session.read(format_records("a", "b"))) == 2 and "`!c`" in session.notes


def test_cases_survive_pickling():
    session = ReaderSession(cases="a")
    session.read(format_records("a", "b"))
    session.cases = pickle.loads(pickle.dumps(session.cases))
    assert list(session.read(format_records("b", "a"))) == ["a"]


def test_units_fix_scale_and_direction():
    assert get_conversion_factor("us", "milliseconds") == pytest.approx(1e-3)
    assert (
        get_conversion_factor("TFLOPS", "GFLOP/s")
        == get_conversion_factor("TB/s", "GB/s")
        == pytest.approx(1e3)
    )
    assert (
        get_conversion_factor("ms", "GB/s")
        is get_conversion_factor("ms", "")
        is get_conversion_factor("frobs", "knobs")
        is None
    )
    directions = [
        parse_unit(name).higher_is_better for name in ("ms/iter", "tokens/s", "cycles", "x")
    ]
    assert directions == [False, True, False, None]


def test_bits_are_not_bytes():
    assert (
        get_conversion_factor("GB/s", "Gbps")
        == get_conversion_factor("GBps", "Gb/s")
        == get_conversion_factor("B", "bit")
        == 8
    )
    assert get_conversion_factor("gbps", "GB/s") is get_conversion_factor("mJ", "MJ") is None


TIMES = ["ms", "µs", "Seconds", "msec/iter", "s per step", "s / it", "cycles", "ms elapsed"]
TIMES += ["ms (median)", "ticks", "J/s", "cache misses/s", "ms/s", "cycles/elem", "% of before"]
RATES = ["GB/s", "GB / s", "GB per second", "GB s^-1", "GB·s⁻¹", "M items/s", "Mitems / sec", "%"]
RATES += ["TFLOPS", "T FLOP/s", "MS/s", "1/s", "/s", "s^-1", "x", "× faster", "tok/s/GPU", "it/s"]
RATES += ["GB (per s)", "MB in 1 s", "items / 10 ms", "1e9/s", "Gbps", "MHz", "% of peak", "★"]
RATES += ["TFLOP/s (larger is better)", "million rows per min", "B/cycle", "GB/s effective"]
LAYOUTS = ["mean: {} {}", "mean: {} ({})", "Mean:\t{}  [{}]\r\n", "mean: {} ± 0.5 {}, n=3"]
LAYOUTS += ["mean: {} {} std: 0.1", "mean: {} {} | 3 runs", '{{"samples": [{}], "unit": "{}"}}']
LAYOUTS += ["N,Ours ({1})\n1,{0}\n"]


@settings(max_examples=600)
@given(
    st.sampled_from([(label, label in RATES) for label in TIMES + RATES]),
    st.sampled_from([str, str.lower, str.upper]),
    st.sampled_from(LAYOUTS),
    st.booleans(),
)
def test_a_slower_candidate_never_reads_as_faster(labelled, change_case, layout, sets_direction):
    """The direction is correct, or unset and an error."""
    (label, higher), channel = labelled, "file" if layout.startswith("N,") else "stdout"
    session = ReaderSession(direction=("max" if higher else "min") if sets_direction else None)
    try:
        session.read(**{channel: layout.format(80, change_case(label))})
    except GateError as error:
        assert not sets_direction and error.code == "unknown-direction"
        return
    slower = 72 if higher else 88
    ((_, values),) = session.read(**{channel: layout.format(slower, change_case(label))}).values()
    assert (values, session.cases.cases[0].higher_is_better) == ([slower], higher)


@pytest.mark.parametrize("label", ["GB / s", "%", "M items/s"])
def test_the_faster_candidate_wins_with_any_rate_label(project, label):
    project.write_script(benchmark=f"lines = [f'mean: {{80 / level}} {label}']")
    project.write_results(make_acf("slower", 0.9), make_acf("faster", 1.1))
    project.configure(direction="max", trials_per_launch=100)
    assert project.run().decisions == {"line 2": "REJECTED:slower", "line 3": "KEPT"}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("mean: 80 %", {}),
        ("GB/s mean: 80", {}),
        ("throughput=80", {"score_regex": "=(.*)"}),
        # The search's direction is the opposite of the benchmark's.
        ("mean: 80 GB/s effective", {"direction": "min"}),
        ("mean: 80 ms elapsed", {"direction": "max"}),
    ],
)
def test_an_unclear_direction_requires_result_unit(text, options):
    with raises_gate_error("unknown-direction", "`result-unit`"):
        read_stdout(text, **options)
    session = ReaderSession(result_unit="GB/s", **options)
    session.read(text)
    assert session.cases.cases[0].higher_is_better


def test_result_unit_does_not_hide_a_change_of_label():
    session = ReaderSession(result_unit="items/s")
    session.read("mean: 900 Kfrobs")
    with pytest.raises(BadOutputError, match=r"Mfrobs.*Kfrobs"):
        session.read("mean: 1.1 Mfrobs")


@given(
    st.floats(1e-9, 1e9),
    st.sampled_from(["", "e", ",.9f", ".12g", "E"]),
    st.sampled_from(["", " ms", "us"]),
)
def test_any_way_of_printing_a_number_reads_back(value, style, unit):
    digits = format(value, style)
    assert read_score(f"mean: {digits}{unit}\n") == (float(digits.replace(",", "")), unit.strip())


WORDS = [
    "mean:",
    " ",
    "1",
    "0",
    ",",
    ".",
    "e",
    "-",
    "ms",
    "/",
    "\n",
    "{",
    "}",
    "[",
    "]",
    '"samples":',
    "٣",
]


@given(
    st.lists(st.sampled_from(WORDS) | st.text(max_size=2)),
    st.sampled_from([None, r"(\d+)?", "(.*)", r"(?P<case>.)?(?P<value>\d*)(?P<unit>.)?"]),
)
def test_fuzzed_output_is_valid_or_rejected(words, regex):
    with contextlib.suppress(BadOutputError, GateError):
        cases = read_stdout("".join(words), score_regex=regex)
        assert all(0 < value < math.inf for _, values in cases.values() for value in values)


@given(st.permutations("abcd"), st.permutations("abcd"), st.sampled_from([("ms", 1), ("us", 1000)]))
def test_the_order_and_units_of_cases_do_not_matter(first, later, unit):
    def format_output(names, unit, scale):
        records = ({"case": name, "unit": unit, "samples": [scale * ord(name)]} for name in names)
        return "\n".join(map(json.dumps, records))

    session = ReaderSession()
    session.read(format_output(first, "ms", 1))
    values = [values[0] for _, values in session.read(format_output(later, *unit)).values()]
    assert values == pytest.approx([97, 98, 99, 100])

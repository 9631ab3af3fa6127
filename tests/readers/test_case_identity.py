"""A case keeps its identity under masking, and when its name includes an outcome."""

import json

import pytest

from tests.support.project import make_acf
from tests.support.reading import ReaderSession
from validator.readers.errors import MissingCaseError


def format_records(*names, value=1.0, unit="ms"):
    return "\n".join(json.dumps({"case": name, "unit": unit, "samples": [value]}) for name in names)


@pytest.mark.parametrize(
    "template",
    [
        "gemm m={size} tactic={outcome}",
        "gemm_tactic{outcome}/{size}",
        "BM_Gemm/{size}/iterations:{outcome}/manual_time",
        "n={size} ({outcome} iters)",
        "n={size} BLOCK_M={outcome} num_warps={outcome}",
        "n={size} best_config={{a: {outcome}, b: 2}}",
    ],
)
def test_names_that_differ_only_in_an_outcome_are_paired(template):
    def format_output(outcome, *sizes):
        return format_records(*(template.format(size=size, outcome=outcome) for size in sizes))

    session = ReaderSession(cases="!*777*")
    baseline = session.read(format_output(30, 128, 256, 777))
    assert session.read(format_output(12, 777, 256, 128)) == baseline
    with pytest.raises(MissingCaseError):
        session.read(format_output(12, 128, 512))


@pytest.mark.parametrize(
    ("baseline", "candidate", "value"),
    [
        (["k iters=10", "k iters=100"], ["k iters=10", "k iters=50"], 1.0),
        (["k tactic=1"], ["k tactic=2", "k tactic=3"], 1.0),
        (["./k --iters 100"], ["./k --iters 95"], 1.0),
        (["./k --num_iters=100"], ["./k --num_iters=95"], 1.0),
        (["total iters=100"], ["total iters=95"], 0.95),
        (["k iters=100"], ["k iters=50"], 0.5),
        (["k iters=100"], ["k iters=95"], 0.96),
        (["k iters=100"], ["k iters=70"], 0.8),
        (["k iters=1000"], ["k iters=985"], 0.985),
        (["k iters=1000"], ["k iters=975"], 0.995),  # a total, in a process that is 2% slow
        (["k iters=1000"], ["k iters=1015"], 1.015),  # a false gain if it is the baseline's
        (["k iters=100"], ["k iters=0"], 0.01),
        (["avg_pool iters=1000"], ["avg_pool iters=985"], 0.985),
        (["k runs=10 iters=100"], ["k runs=10 iters=50"], 0.5),
        (["k warmup_iters=10 iters=100"], ["k warmup_iters=10 iters=50"], 0.5),
        (["k block_size=16"], ["k block_size=32"], 1.0),
    ],
)
def test_different_workloads_are_not_paired(baseline, candidate, value):
    session = ReaderSession()
    session.read(format_records(*baseline))
    with pytest.raises(MissingCaseError):
        session.read(format_records(*candidate, value=value))


@pytest.mark.parametrize("unit", ["ms/iter", "us per call", "GB/s"])
def test_a_value_labelled_as_per_iteration_is_paired_at_any_count(unit):
    session = ReaderSession()
    session.read(format_records("k iters=1000", unit=unit))
    readings = session.read(format_records("k iters=985", value=0.985, unit=unit))
    assert readings == {"k iters=1000": (unit, [0.985])}


def test_a_time_that_was_independent_of_the_count_is_not_taken_for_a_total():
    session = ReaderSession()
    session.read(format_records("k iters=100"))
    for count in (105, 95):
        readings = session.read(format_records(f"k iters={count}", value=0.95))
        assert readings == {"k iters=100": ("ms", [0.95])}


@pytest.mark.parametrize(
    "template",
    [
        "routine,median_time,backend,m,tactic\nmm,2.5,cutlass,{size},[{outcome}, 1]\n",
        "N,iterations,best config,Ours (ms)\n{size},{outcome},BLOCK: {outcome} x,2.5\n",
        "N,time (ms),Ours (GB/s)\n{size},{outcome},2.5\n",
        "delay (ms),max_err,Ours (us)\n{size},{outcome},2.5\n",
        "Provider,Operation,Disposition,Status,m,iterations,Bytes,Runtime\n"
        "CUTLASS,gemm,passed,success,{size},{outcome},9,2.5\n",
    ],
)
def test_outcome_columns_do_not_identify_a_row(template):
    session = ReaderSession()
    baseline = session.read(file=template.format(size=8, outcome=3))
    assert session.read(file=template.format(size=8, outcome=7)) == baseline
    with pytest.raises(MissingCaseError):
        session.read(file=template.format(size=16, outcome=3))


def test_masked_names_stay_distinct_and_reveal_nothing(project, monkeypatch):
    shapes = ["1024x1024x1024", "2048x2048x2048", "4096x4096x4096"]
    monkeypatch.setenv("SHAPES", ",".join(shapes))
    project.write_script(cases=dict.fromkeys(shapes, 1))
    project.write_results(make_acf("fast", 1.05))
    project.configure(cases=["!2*"])
    result = project.run_subprocess("run", "--json")
    assert result.decisions == {"line 2": "KEPT"}
    assert [case["name"] for case in project.evidence["cases"]] == ["$SHAPES", "$SHAPES #3"]
    published = result.stdout + result.stderr + project.read_report() + json.dumps(project.evidence)
    assert not any(shape in published for shape in shapes)

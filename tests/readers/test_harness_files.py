"""Harnesses' result files: small ones made here, and real ones where available."""

import contextlib
import json
import shutil
from array import array
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.project import SHARED, make_acf
from tests.support.reading import ReaderSession, raises_gate_error
from validator.errors import GateError
from validator.readers.errors import BadOutputError, HarnessError, NoSamplesError, WrongResultError
from validator.readers.harness import google_benchmark, read_result
from validator.readers.reading import Source

FORMATS = SHARED / "formats"
requires_real_files = pytest.mark.skipif(
    not FORMATS.exists(), reason="needs the harnesses' real files"
)


def read_file(path, **options):
    return read_result(path.read_bytes(), Source(path, **options))


def build_google_json(*times, **extra):
    row = {"name": "k", "run_name": "k", "run_type": "iteration", "time_unit": "us", **extra}
    return {"context": {}, "benchmarks": [row | {"real_time": time} for time in times]}


def build_nvbench_json(sidecar=None, skipped=()):
    values_by_tag = {
        "nv/cold/time/gpu/mean": {"value": "2.0"},
        "nv/cold/sample_size": {"value": "100"},
    }
    values_by_tag |= (
        {"nv/json/bin:nv/cold/sample_times": {"filename": sidecar, "size": "2"}} if sidecar else {}
    )
    summaries = [
        {"tag": tag, "data": [{"name": name, "value": value} for name, value in data.items()]}
        for tag, data in values_by_tag.items()
    ]
    states = [
        {"name": name, "is_skipped": name in skipped, "summaries": summaries} for name in "ab"
    ]
    return {"devices": [], "benchmarks": [{"name": "k", "states": states}]}


def build_cutlass_csv(*outcomes, swizzle=1):
    header = "Problem,Provider,Operation,Disposition,Status,m,swizzle_size,Bytes,Runtime,GB/s\n"
    return header + "".join(
        f"{index},CUTLASS,gemm,{disposition},{status},{index},{swizzle},9,{runtime},\n"
        for index, (disposition, status, runtime) in enumerate(outcomes, start=1)
    )


LIGER_HEADER = (
    "kernel_name,kernel_provider,kernel_operation_mode,metric_name,metric_unit,x_name,x_value,"
    "y_value_50,extra_benchmark_config_str\r\n"
)
MINIMAL_FILES = {
    "google": (build_google_json(1, 3), "us"),
    "nvbench": (build_nvbench_json(), "s"),
    "hyperfine": ({"results": [{"command": "k", "times": [1, 3], "exit_codes": [0, 0]}]}, "s"),
    "pytest": (
        {"machine_info": {}, "benchmarks": [{"fullname": "k", "stats": {"data": [1, 3]}}]},
        "s",
    ),
    "pyperf": (
        {
            "version": "1.0",
            "metadata": {"name": "k"},
            "benchmarks": [{"runs": [{}, {"values": [1, 3]}]}],
        },
        "s",
    ),
    "triton": ("N,Ours (GB/s)\n64.0,2.0\n", "GB/s"),
    "flashinfer": ("routine,median_time,backend,tflops\nmm,2.0,cutlass,9\n", "ms"),
    "cutlass": (build_cutlass_csv(("passed", "success", 2)), "ms"),
    "liger": (LIGER_HEADER + "norm,liger,forward,speed,ms,H,8,2.0,\r\n", "ms"),
    "tritonbench": ("x_val;ours-latency\r\n8;2.0\r\naverage;2.0\r\n", "ms"),
    "json lines": ('{"case": "a", "samples": [2]}\n{"case": "b", "samples": [2]}\n', ""),
}


def serialize_document(document):
    return document if isinstance(document, str) else json.dumps(document)


@pytest.mark.parametrize(("document", "unit"), MINIMAL_FILES.values(), ids=MINIMAL_FILES)
def test_minimal_files_complete_and_truncated(tmp_path, document, unit):
    data, source = serialize_document(document).encode(), Source(tmp_path / "result")
    first = read_result(data, source)[0]
    assert (first.unit, fmean(first.values)) == (unit, 2)
    with pytest.raises(BadOutputError):
        read_result(data.partition(b"\r\naverage")[0][:-3], source)


INVALID_VALUES = st.sampled_from([None, 0, -1, "", "x", [], {}, [None], True, 1e999, 10**400])


@given(st.sampled_from([item for item, _ in MINIMAL_FILES.values()]), st.data())
def test_fuzzed_files_are_valid_or_rejected(document, data):
    def corrupt_node(node):
        if not isinstance(node, dict | list) or not node or not data.draw(st.integers(0, 9)):
            return data.draw(INVALID_VALUES)
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        copy = node.copy()
        copy[key] = corrupt_node(node[key])
        return copy

    if isinstance(document, str):
        index = data.draw(st.integers(0, len(document)))
        text = (
            document[:index] + data.draw(st.text(',"\n()0-.e', max_size=3)) + document[index + 1 :]
        )
    else:
        text = json.dumps(corrupt_node(document))
    with contextlib.suppress(BadOutputError, GateError):
        cases = ReaderSession().read(file=text)
        assert all(0 < value < 1e100 for _, values in cases.values() for value in values)


def test_a_reader_bug_is_not_reported_as_bad_output(monkeypatch):
    monkeypatch.setattr(google_benchmark, "_read_case", lambda name, runs: {}[name])
    with pytest.raises(KeyError):
        ReaderSession().read(file=json.dumps(build_google_json(1)))


@pytest.mark.parametrize("relative_path", ["out/r.json-bin/0.bin", "r.json-bin/0.bin"])
def test_nvbench_samples_are_found_beside_the_json(tmp_path, relative_path):
    result, samples = tmp_path / "out/r.json", tmp_path / "out/r.json-bin/0.bin"
    samples.parent.mkdir(parents=True)
    result.write_text(json.dumps(build_nvbench_json(relative_path)))
    samples.write_bytes(array("f", [1, 3]).tobytes())
    assert list(read_file(result)[0].values) == [1, 3]
    samples.write_bytes(array("f", [5, 7]).tobytes())  # another run's
    summary = read_file(result)[0]
    assert list(summary.values) == [2] and summary.note


def build_write_script(document):
    return f"open(env['ACF_GATE_RESULT'], 'w').write({serialize_document(document)!r}); lines = []"


def test_bad_result_files_reject_only_their_candidate(project):
    """An error reported with exit 0, and a time that is not finite."""
    timed = f"d = {build_google_json(1)}; (row,) = d['benchmarks']; "
    timed += "d['benchmarks'] = [row | {'real_time': x} for x in lines[0]['samples']]"
    fresh = f"{timed}; json.dump(d, open(env['ACF_GATE_RESULT'], 'w')); lines = []"
    scripts = {
        "missing": "lines = ['mean: 0.1 us']",
        "truncated": build_write_script(json.dumps(build_google_json(0.1))[:40]),
        "stale mtime": f"{fresh}; os.utime(env['ACF_GATE_RESULT'], (0, 0))",
        "stale content": build_write_script(build_google_json(0.1, 0.11, 0.12, 0.13, 0.14)),
        "out of memory": build_write_script(
            build_google_json(0, error_occurred=True, error_message="out of memory")
        ),
        "not a finite number": build_write_script(build_google_json(float("nan"))),
    }
    project.write_script(benchmark=fresh)
    project.write_results(
        *(make_acf(item, benchmark=code) for item, code in scripts.items()), make_acf("fast", 1.05)
    )
    result = project.run("--top", "9")
    assert result.decisions["line 8"] == "KEPT"
    reasons = [result.decisions[f"line {line}"].removeprefix("REJECTED:") for line in range(2, 8)]
    assert reasons == ["bad-output"] * 4 + ["run-failed", "bad-output"]


def test_a_state_skipped_on_one_side_disqualifies(project):
    """A state that both sides skip is excluded; a state that one side skips rejects it."""
    project.write_script(benchmark=build_write_script(build_nvbench_json(skipped="a")))
    project.write_results(
        make_acf("same"),
        make_acf("skips", benchmark=build_write_script(build_nvbench_json(skipped="ab"))),
    )
    result = project.run()
    assert result.decisions == {
        "line 2": "REJECTED:below-threshold",
        "line 3": "REJECTED:missing-case",
    }
    assert "`k a`" in result.target["notes"][0] and "k b" in result.get_explanation("line 3")


def test_a_directory_of_triton_csvs(project):
    report = "os.mkdir(r := env['ACF_GATE_RESULT']); open(r + '/plot.png', 'w'); lines = []\n"
    report += "for f in 'ab': open(f'{r}/{f}.csv', 'w').write(f'N,Ours,Torch\\n8.0,{level},1.5\\n')"
    project.write_script(benchmark=report)
    project.write_results(make_acf("fast", 1.05))
    project.run().assert_error("baseline-failed", "`result-columns`")
    flags = ["--result-columns", "Ours", "--trials-per-launch", "100"]
    project.run(*flags).assert_error("baseline-failed", "`result-unit`")
    assert project.run(*flags, "--result-unit", "ms").status == 0
    assert [case["name"] for case in project.evidence["cases"]] == ["a Ours N=8", "b Ours N=8"]


def test_nvbench_states_that_hold_no_time():
    def override_first_state(**state):
        document = build_nvbench_json()
        document["benchmarks"][0]["states"][0] |= state
        return json.dumps(document)

    def build_summaries(values_by_tag):
        return [
            {"tag": tag, "data": [{"name": "value", "value": values_by_tag[tag]}]}
            for tag in values_by_tag
        ]

    assert list(ReaderSession().read(file=override_first_state(summaries=None))) == ["k b"]
    batch = build_summaries({"nv/batch/sample_size": "9", "nv/batch/time/gpu/mean": "3"})
    assert ReaderSession().read(file=override_first_state(summaries=batch))["k a"] == ("s", [3])
    throttled = override_first_state(
        summaries=build_summaries({"nv/cold/sample_size": "0", "nv/cold/walltime": "15"})
    )
    with pytest.raises(NoSamplesError):
        ReaderSession().read(file=throttled)
    assert list(ReaderSession(cases="k b").read(file=throttled)) == ["k b"]
    with pytest.raises(WrongResultError):
        ReaderSession().read(
            file=override_first_state(is_skipped=True, skip_reason="Correctness check failed")
        )


@pytest.mark.parametrize(
    ("document", "error"),
    [
        ("", BadOutputError),
        (build_google_json(), BadOutputError),
        (build_cutlass_csv(), BadOutputError),
        ({"version": "1.0", "benchmarks": [{"runs": [{}]}]}, NoSamplesError),
        (
            {"results": [{"command": "k", "times": [1], "exit_codes": [None]}]},
            HarnessError,
        ),
        ({"results": [{"ms": 1}]}, BadOutputError),
        (build_google_json("fast"), BadOutputError),
    ],
)
def test_a_file_without_times_is_rejected(document, error):
    with pytest.raises(error):
        ReaderSession().read(file=serialize_document(document))


def test_triton_labels_gaps_and_repeats():
    table = "size (MB),p,Ours (fp16) (Latency (ms)),Ref (Latency (ms))\n1,0.5,2,\n1,0.5,3,\n"
    session = ReaderSession()
    assert session.read(file=table) == {
        "Ours (fp16) size (MB)=1 p=0.5": ("Latency (ms)", [2]),
        "Ours (fp16) size (MB)=1 p=0.5 #2": ("Latency (ms)", [3]),
    }
    assert "`Ref size (MB)=1 p=0.5`" in session.notes
    with raises_gate_error("unknown-direction", "Saved (ms)"):
        ReaderSession().read(file=table.replace("Latency", "Saved"))


FLASHINFER = "routine,median_time,backend,resolved_backend,refcheck_passed,sizes,repro_command\n"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("", "auto: routine=mm sizes=[1, 2]"),
        (
            "python b.py --routine mm --backends a b -vv --m 1,2 --output_path /x/1",
            "auto: mm --m 1,2",
        ),
    ],
)
def test_flashinfer_names_hold_only_inputs(command, name):
    session = ReaderSession()
    for row in ("mm,2,auto*,fa2,True", "mm,2,auto,fa3,None"):
        assert session.read(file=f"{FLASHINFER}{row},[1, 2],{command}\n") == {name: ("ms", [2])}
    with pytest.raises(WrongResultError):
        session.read(file=f"{FLASHINFER}mm,1,auto,fa2,False,[1, 2],{command}\n")


def test_flashinfer_names_keep_repeated_columns():
    table = "routine,median_time,backend,n,n,m,m\nmm,2,fa2,1,1,4,\n"
    assert list(ReaderSession().read(file=table)) == ["fa2: routine=mm n=1 n=1 m=4"]


def test_a_failure_that_flashinfer_only_prints_counts_unless_the_baseline_has_it_too():
    table = f"{FLASHINFER}mm,2,fa2,,,,\n"
    mismatch = "[ERROR] Output tensor mismatch from backend {}: {}/64 elements differ\n".format
    session = ReaderSession()
    session.read(mismatch("cudnn", 3), table)
    assert "cudnn" in session.notes
    assert session.read(mismatch("cudnn", 4), table)
    with pytest.raises(WrongResultError, match="fa2"):
        session.read(mismatch("cudnn", 3) + mismatch("fa2", 9), table)
    with pytest.raises(HarnessError, match="--routine x"):
        session.read("[ERROR] Error running test: --routine x\n", table)


def test_cutlass_outcomes():
    good, unsupported = ("passed", "success", 2), ("not_run", "not_supported", 0)
    session = ReaderSession(cases="*m=1")
    assert session.read(file=build_cutlass_csv(good, good, unsupported)) == {
        "CUTLASS gemm m=1": ("ms", [2])
    }
    assert session.read(file=build_cutlass_csv(("not_verified", "success", 2), swizzle=4))
    with pytest.raises(HarnessError):
        session.read(file=build_cutlass_csv(("failed", "internal", 0)))
    with pytest.raises(WrongResultError, match="m=2"):  # though that case is not timed
        session.read(file=build_cutlass_csv(good, ("incorrect", "success", 2)))


def test_the_cutlass_profiler_is_gated_at_the_path_that_it_makes(project):
    def build_profiler_script(disposition):
        path, table = (
            "env['ACF_GATE_RESULT'] + '.%s.csv'",
            build_cutlass_csv((disposition, "success", "%r")),
        )
        return (
            f"open({path} % 'gemm', 'w').write({table!r} % level); "
            f"open({path} % 'conv2d', 'w').write({build_cutlass_csv()!r}); lines = []"
        )

    project.write_script(benchmark=build_profiler_script("passed"))
    project.write_results(
        make_acf("wrong", 2, benchmark=build_profiler_script("incorrect")), make_acf("fast", 1.05)
    )
    decisions = project.run("--trials-per-launch", "100").decisions
    assert decisions == {"line 2": "REJECTED:wrong-result", "line 3": "KEPT"}


def test_result_file_is_never_replaced_by_what_was_printed():
    with pytest.raises(BadOutputError, match=r"data/out\.csv"):
        ReaderSession(result_file="data/out.csv").read("mean: 1 ms")


def test_liger_rows_keep_their_units_and_memory_is_not_averaged_in():
    config = '"{""M"": 2, ""dtype"": ""bf16""}"'
    table = LIGER_HEADER + f"norm,liger,,speed,ms,H,8,2,{config}\nnorm,liger,,memory,MB,H,8,9,\n"
    session = ReaderSession()
    assert session.read(file=table) == {"norm liger speed H=8 M=2 dtype=bf16": ("ms", [2])}
    assert "`memory`" in session.notes
    memory = ReaderSession(result_columns="memory").read(file=table)
    assert memory == {"norm liger memory H=8": ("MB", [9])}


REAL_FILES = {  # timed cases; then the first one's unit, samples or trials, and mean
    "nvbench/two-devices.json": (6, "s", 499, 0.001003472),
    "nvbench/skipped-states.json": (2, "s", 992, 0.0006543758),
    "nvbench/constructed-jsonbin.json": (2, "s", 3008, 0.002292999),
    "google-benchmark/single.json": (3, "ns", 1, 1268.449),
    "google-benchmark/repetitions.json": (3, "ns", 5, 1027.938),
    "google-benchmark/aggregates-only.json": (2, "ns", 5, 1033.546),
    "google-benchmark/manual-time.json": (2, "us", 3, 596.897),
    "google-benchmark/nan-counter.json": (1, "ns", 3, 530.4035),
    "google-benchmark/complexity.json": (3, "ns", 1, 551.2403),
    "hyperfine/two-commands.json": (2, "s", 10, 0.02393287),
    "hyperfine/parameters.json": (2, "s", 5, 0.01520586),
    "hyperfine/one-run.json": (1, "s", 1, 0.02386971),
    "pytest-benchmark/with-data.json": (3, "s", 20, 3.69743e-06),
    "pytest-benchmark/without-data.json": (3, "s", 20, 3.91919e-06),
    "pytest-benchmark/failed-assertion.json": (2, "s", 8, 4.8436e-05),
    "pyperf/single.json": (1, "s", 12, 7.050072e-06),
    "pyperf/suite.json": (2, "s", 9, 6.036155e-06),
    "pyperf/memory-bytes.json": (1, "byte", 3, 215420.7),
    "triton/bandwidth.csv": (6, "GB/s", 1, 126.030779),
    "triton/rope-latency.csv": (48, "ms", 1, 0.008064),
    "flashinfer/sample_testlist_output.csv": (111, "ms", 1, 0.011616),
    "cutlass/cutlass-profiler-tf32.csv": (4, "ms", 1, 88.5764),
    "liger/liger-all-benchmark-data-rms-norm.csv": (36, "ms", 1, 0.0136),
}


@requires_real_files
@pytest.mark.parametrize(("name", "expected"), REAL_FILES.items(), ids=REAL_FILES)
def test_real_files(name, expected):
    options = {"columns": ("FlashInfer", "Native", "vLLM"), "unit": "ms"} if "rope" in name else {}
    timed = [item for item in read_file(FORMATS / name, **options) if item.values]
    first = timed[0]
    actual = (
        len({item.name for item in timed}),
        first.unit,
        first.trial_count or len(first.values),
    )
    assert actual == expected[:3] and fmean(first.values) == pytest.approx(expected[3], rel=1e-6)


@requires_real_files
@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("google-benchmark/error-and-skip.json", HarnessError, "BM_Broken"),
        ("hyperfine/ignored-failure.json", HarnessError, r"\b3\b"),
        ("hyperfine/zero-times.json", BadOutputError, r"hyperfine.*\b0\b"),
        ("cutlass/cutlass-profiler-fp16-incorrect.csv", WrongResultError, "incorrect"),
        ("triton/rope-latency.csv", BadOutputError, "result-columns"),
    ],
)
def test_real_files_with_errors(name, error, message):
    with pytest.raises(error, match=message):
        ReaderSession().read(file=(FORMATS / name).read_text())


@requires_real_files
def test_real_nvbench_samples_and_their_absence(tmp_path):
    path = FORMATS / "nvbench/constructed-jsonbin.json"
    assert [len(item.values) for item in read_file(path)] == [3008, 352]
    shutil.copy(path, tmp_path)
    assert [item.trial_count for item in read_file(tmp_path / path.name)] == [3008, 352]


def test_only_fresh_rows_of_a_tracked_csv_are_read(project):
    old = f"{LIGER_HEADER}norm,liger,,speed,ms,H,8,2,\nother,liger,,speed,ms,H,8,2,\n"
    update = f"f = open('data/all.csv', 'a'); f.tell() or f.write({LIGER_HEADER!r}); "
    update += "f.write(f'norm,liger,,speed,ms,H,8,{level},\\n'); f.close()"
    project.write({"data/all.csv": old})
    project.write_script(benchmark=update)
    project.write_results(make_acf("fast", 1.05))
    project.configure(result_file="data/all.csv", trials_per_launch=100)
    assert project.run().decisions == {"line 2": "KEPT"}
    assert [case["name"] for case in project.evidence["cases"]] == ["norm liger speed H=8"]
    assert (project.root / "data/all.csv").read_bytes() == old.encode()


def test_a_process_without_samples_is_retried(project):
    project.write_results(
        make_acf("throttled", 1.05, benchmark="if own == 3: lines[0]['samples'] = []")
    )
    assert project.run().decisions == {"line 2": "KEPT"}
    project.write_results(make_acf("always", 1.1, benchmark="lines[0]['samples'] = []"))
    project.run().assert_error("no-samples")


def test_an_arms_own_paths_are_no_part_of_a_name(project):
    command = "env['ACF_GATE_DIR'] + '/bench -o ' + env['ACF_GATE_OUTPUTS']"
    result = f"{{'command': {command}, 'times': lines.pop()['samples']}}"
    write = f"f = open(env['ACF_GATE_RESULT'], 'w'); json.dump({{'results': [{result}]}}, f)"
    project.write_script(benchmark=f"{write}; f.close()")
    project.write_results(make_acf("fast", 1.05))
    assert project.run().decisions == {"line 2": "KEPT"}


def test_hyperfine_schema_version_2():
    def format_export(exit_code=0, version=2):
        runs = [
            {"time_wall_clock": {"value": value, "unit": "second"}, "exit_code": exit_code}
            for value in (1, 3)
        ]
        results = [{"command": "./k", "name": "k", "measurements": runs}]
        return json.dumps({"schema_version": version, "results": results})

    assert ReaderSession().read(file=format_export()) == {"k": ("s", [1, 3])}
    for exit_code in (3, None):
        with pytest.raises(HarnessError):
            ReaderSession().read(file=format_export(exit_code))
    with pytest.raises(BadOutputError, match="schema_version 3"):
        ReaderSession().read(file=format_export(version=3))

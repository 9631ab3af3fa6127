"""A faulty candidate is rejected while the others continue. Invalid input exits with status 2."""

import json

import pytest

from tests.support.project import HEADER, KERNEL, format_csv, is_running, make_acf

FAST = make_acf("fast", 1.05)
HIGH_VARIANCE = "lines[0]['samples'] = [level * generator.choice([0.85, 1.15]) for _ in range(100)]"
FAULTS = {
    "does not build": ("build-failed", {"build": "sys.exit('no')"}),
    "crashes late": ("run-failed", {"benchmark": "own > 8 and sys.exit(1)"}),
    "prints no score": ("bad-output", {"benchmark": "lines = ['hello']"}),
    "reports zero": ("bad-output", {"benchmark": "lines[0]['samples'][5] = 0"}),
    "reports NaN": ("bad-output", {"benchmark": "lines = ['mean: nan']"}),
    "drops a case": ("missing-case", {"cases": {"other": 1}}),
    "adds a case": ("missing-case", {"cases": {"only": 1, "other": 1}}),
    "is wrong": ("wrong-result", {"check": "sys.exit('off by 3')"}),
    "is wrong when rebuilt": ("wrong-result", {"check": "own and sys.exit(1)"}),
    "has a high variance": ("higher-variance", {"benchmark": HIGH_VARIANCE}),
}


@pytest.mark.parametrize(("reason", "script"), FAULTS.values(), ids=FAULTS)
def test_faulty_leader_is_rejected_and_the_runner_up_is_published(project, reason, script):
    project.configure(build=f"{KERNEL} build")
    project.write_results(make_acf("bad", 1.12, **script), FAST)
    assert project.run().decisions == {"line 2": f"REJECTED:{reason}", "line 3": "KEPT"}
    assert project.published_files["best.acf"] == FAST


@pytest.mark.real_processes
def test_crash_and_excessive_output_reject_only_their_candidates(project):
    print_forever = "while True: print('x' * 10**6)"
    project.write_results(
        make_acf("crashes", benchmark="os.abort()"),
        make_acf("verbose", benchmark=print_forever),
        FAST,
    )
    assert project.run().decisions == {
        "line 2": "REJECTED:run-failed",
        "line 3": "REJECTED:bad-output",
        "line 4": "KEPT",
    }


def test_reasons_for_candidates_that_run_well_but_do_not_gain(project):
    fast_outlier = "lines[0]['samples'][0] = 0.5"
    project.write_results(
        make_acf("outlier", 0.95, benchmark=fast_outlier), make_acf("same"), make_acf("slow", 0.95)
    )
    result = project.run()
    assert result.status == 1 and not project.published_files
    assert result.decisions == {
        "line 2": "REJECTED:lucky-min",
        "line 3": "REJECTED:below-threshold",
        "line 4": "REJECTED:slower",
    }


@pytest.mark.parametrize(("allowed", "gain"), [("2%", 0.95), ("10%", 0.904)])
def test_a_case_that_regresses_is_named(project, allowed, gain):
    project.write_script(cases={"a": 1, "b": 1, "c": 1})
    project.write_results(make_acf("uneven", cases={"a": 1.2, "b": 1.2, "c": gain}, noise=0))
    result = project.run("--max-regression", allowed)
    assert result.decisions == {
        "line 2": "REJECTED:case-regression"
    } and "`c`" in result.get_explanation("line 2")


@pytest.mark.real_processes
def test_timeout_kills_the_whole_process_group(project):
    pid_file = project.parent_directory / "child"
    hang = f"os.system('sleep 600 & echo $! > {pid_file}; wait')"
    project.write_results(make_acf("hangs", benchmark=hang), FAST)
    result = project.run("--timeout", "1.5")
    assert result.decisions == {"line 2": "REJECTED:timeout", "line 3": "KEPT"}
    assert not is_running(int(pid_file.read_text()))


@pytest.mark.real_processes
def test_stdin_binary_output_and_a_background_child_are_tolerated(project):
    pid_file = project.parent_directory / "pid_file"
    project.write_script(
        benchmark="sys.stdin.read(); os.write(1, b'\\xff\\0\\xfe\\n'); os.write(2, b'\\x80');"
        f"os.system('sleep 600 & echo $! >> {pid_file}')"
    )
    project.write_results(FAST)
    assert project.run().status == 0
    assert not any(map(is_running, pid_file.read_text().split()))


def test_a_candidate_that_the_compiler_refuses_did_not_build(project):
    project.write_results(b"for another toolkit", FAST)
    assert project.run().decisions["line 2"] == "REJECTED:build-failed"


@pytest.mark.parametrize("like_triton", [False, True])
@pytest.mark.parametrize("step", ["benchmark", "check"])
def test_a_command_that_ignores_the_acf_fails_the_propagation_check(project, step, like_triton):
    project.write_script(unwired={step: True}, like_triton=like_triton)
    project.write_results(FAST)
    project.run().assert_error("acf-not-applied", f"`{step}`")
    assert not project.published_files


@pytest.mark.parametrize("step", ["benchmark", "check"])
def test_a_command_that_ignores_the_knobs_fails_the_propagation_check(project, step):
    project.write_script(no_knobs={step: True})
    project.write_results({"speedup": 1.05})
    project.run().assert_error("knobs-not-applied", f"`{step}`")
    assert not project.published_files


@pytest.mark.parametrize("like_triton", [False, True])
def test_the_compilers_variables_are_set_only_where_they_are_needed(project, like_triton):
    has_flag = f"assert bool(env['PTXAS_OPTIONS']) == (bool(call['name']) and {like_triton})"
    project.write_script(like_triton=like_triton, benchmark=has_flag)
    project.write_results(FAST)
    assert project.run().status == 0
    assert (
        json.loads(project.published_files["best.provenance.json"])["compiler_variables"]
        == like_triton
    )


def test_a_cache_keyed_on_the_source_never_passes(project):
    """Seen in other tools: a binary cache ignored the compiler's options."""
    cached = project.parent_directory / "cached"
    project.configure(build=f"test -e {cached} || {{ {KERNEL} build && touch {cached}; }}")
    project.write_script(unwired={"benchmark": True, "check": True})
    project.write_results(FAST)
    project.run().assert_error("acf-not-applied")


def test_compiler_error_before_long_output_is_found(project):
    long_output = (
        "print('ptxas fatal : Invalid compiler controls file', 'ptx ' * 9000); sys.exit(1)"
    )
    project.write_results(make_acf("old", benchmark=long_output))
    project.run().assert_error("acfs-rejected")


@pytest.mark.parametrize("step", ["build", "benchmark", "check"])
def test_a_full_disk_is_no_verdict_on_a_candidate(project, step):
    project.configure(build=f"{KERNEL} build")
    project.write_results(
        make_acf("good", 1.2, **{step: "own == 1 and open('/dev/full', 'wb', 0).write(b'x')"}), FAST
    )
    project.run().assert_error("disk-full", "TMPDIR")
    assert not project.published_files


@pytest.mark.parametrize(
    ("rows", "code"),
    [
        ([HEADER, (0, 0, "*", '"ab"'), (0, 0, "", '"cd"')], "no-candidates"),
        ([HEADER], "no-candidates"),
        ([("a", "b"), (1, 2)], "invalid-results-csv"),
    ],
)
def test_no_valid_row_stops_before_benchmarking(project, rows, code):
    """Seen in other tools: asking for the best of only invalid scores raised no error."""
    project.write({"tuning/results.csv": format_csv(rows)})
    project.run().assert_error(code)
    assert project.read_calls(None) == [] and not project.published_files


@pytest.mark.parametrize(
    ("settings", "script", "error"),
    [
        ({"check": None}, {}, ["missing-setting", "--check"]),
        ({"treshold": "2%"}, {}, ["unknown-setting", "`threshold`"]),
        ({"candidates": "nowhere.csv"}, {}, ["candidates-not-found", "nowhere.csv"]),
        ({"setup": "exit 4"}, {}, ["setup-failed", "status 4"]),
        ({"holdout": "absent"}, {}, ["invalid-case-selection", "`holdout`"]),
        ({}, {"unit": "points"}, ["unknown-direction", "points"]),
        ({}, {"benchmark": "sys.exit(5)"}, ["baseline-failed", "status 5"]),
        ({}, {"check": "sys.exit(1)"}, ["baseline-failed", "`check`"]),
        ({}, {"benchmark": "own == 5 and not call['name'] and 1 / 0"}, ["baseline-unstable"]),
        (
            {"budget": 20},
            {"benchmark": "time.sleep(0.1); lines = ['mean: 1']"},
            ["budget-too-small"],
        ),
    ],
)
def test_an_error_exits_2_and_changes_nothing(project, settings, script, error):
    project.configure(**settings)
    project.write_script(**script)
    project.write_results(FAST)
    project.write({"tuning/best.acf": make_acf("old")})
    project.run().assert_error(*error)
    assert project.published_files == {"best.acf": make_acf("old")}
    assert not (project.root / "tuning/validation-log.csv").exists()


def test_a_toolkit_that_refuses_every_candidate_is_named(project):
    project.write({"bin/ptxas": "#!/bin/sh\necho 'Cuda compilation tools, release 12.8, V12.8.1'"})
    (project.root / "bin/ptxas").chmod(0o755)
    project.write_results(b"first", b"second")
    project.run("--ptxas", "bin/ptxas").assert_error("acfs-rejected", "12.8")

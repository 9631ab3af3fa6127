"""`acf-gate search` on the scripted kernel, whose ACF is unbound."""

import multiprocessing
import os
import re
import signal
import zipfile
from collections import Counter
from xml.etree import ElementTree

import pytest

from tests.support.project import (
    KERNEL,
    CommandResult,
    build_fake_nvml,
    make_acf,
    make_results_csv,
    wait_until,
)
from tests.support.search_results import approximate_scores, read_scores

FAST, SLOW = make_acf("fast", 1.25), make_acf("slow", 0.8)
GPU_LOST = 15


@pytest.fixture
def set_candidates(project, stand_in_compileiq):
    return lambda *acfs: project.variables.update(stand_in_compileiq(*acfs))


def count_calls(project, step="check"):
    return Counter(call["name"] for call in project.read_calls(step) if call["name"])


def test_a_search_writes_a_csv_that_run_accepts(project, set_candidates):
    set_candidates(SLOW, make_acf("wrong", 2, check="1/0"), FAST)
    start_method = multiprocessing.get_start_method(allow_none=True)
    result = project.run_command("search")
    assert result.status == 0 and "\x1b" not in result.stderr
    assert multiprocessing.get_start_method(allow_none=True) == start_method
    expected = {"baseline": 1, "fast": 0.8, "slow": 1.25, "wrong": "*"}
    assert read_scores(project) == approximate_scores(expected)
    assert count_calls(project, "benchmark")["fast"] == 2
    plot = ElementTree.parse(project.root / ".acf-gate/search/search.svg")
    assert len(plot.findall(".//{*}circle/{*}title")) == 2
    styles = {line.get("class").split()[-1] for line in plot.findall("{*}line")}
    assert all(f".{style} {{" in plot.find("{*}style").text for style in styles)
    assert project.run().decisions["line 3"] == "KEPT"


def test_a_rate_is_maximized(project, set_candidates):
    project.write_script(unit="GB/s")
    set_candidates(FAST, SLOW)
    project.run_command("search").assert_error("direction-mismatch")
    assert project.run_command("search", "--direction=max").status == 0
    assert list(read_scores(project)) == ["baseline", "slow", "fast"]  # the script divides by it


@pytest.mark.parametrize("source", ["old.csv", "acfs", "pack.zip"])
def test_from_scores_existing_acfs_without_an_engine(project, source):
    project.write({"old.csv": make_results_csv(SLOW, FAST), "acfs/a.acf": SLOW, "acfs/b.acf": FAST})
    with zipfile.ZipFile(project.root / "pack.zip", "w") as pack:
        pack.writestr("a.acf", SLOW)
        pack.writestr("b.acf", FAST)
    assert project.run_command("search", "--from", source).status == 0
    assert list(read_scores(project)) == ["baseline", "fast", "slow"]


def test_knobs_are_scored_and_written_back(project):
    project.write({"old.csv": make_results_csv(FAST, ({"speedup": 2}, SLOW))})
    assert project.run_command("search", "--from=old.csv", "--output=new.csv").status == 0
    assert read_scores(project, "new.csv")["slow"] == pytest.approx(0.625, rel=0.03)
    assert not (project.root / "tuning").exists()


def test_missing_requirements_are_reported_before_any_command(project, set_candidates):
    project.configure(setup="touch ran")
    project.run_command("search").assert_error("compileiq-missing", "pip install")
    project.run_command("search", "--from=none").assert_error("candidates-not-found", "none")
    set_candidates(FAST)
    project.run_command("search", "--space=x.bin").assert_error("search-space-missing", "x.bin")
    project.run_command("search", "--pool-size=2").assert_error("invalid-argument")
    project.run_command("search", "--output=.").assert_error("invalid-argument", "--output")
    project.write({"ptxas": "#!/bin/sh\necho 'Cuda compilation tools, release 13.5, V13.5.1'"})
    (project.root / "ptxas").chmod(0o755)
    result = project.run_command("search", "--ptxas=ptxas")
    result.assert_error("search-space-missing", "13.5", "nvidia-cuda-nvcc==13.3")
    assert not project.read_calls(None) and not (project.root / "ran").exists()


def test_an_engine_that_crashes_is_not_reported_as_a_missing_space(project, monkeypatch):
    project.write({"crashing/compileiq/__init__.py": "import os; os._exit(9)"})
    monkeypatch.setenv("PYTHONPATH", str(project.root / "crashing"))
    project.run_command("search").assert_error("search-engine-failed", "exit status 9")


def test_the_engine_gets_no_github_token_and_its_output_is_masked(project, set_candidates):
    set_candidates(FAST)
    log_path, password = project.parent_directory / "engine.log", "correct-horse-battery"
    script = f"env > {log_path}; echo $DB_PASSWORD >&2"
    project.write({"python": f'#!/bin/sh\n[ "$1" = -c ] || {{ {script}; exit 1; }}'})
    (project.root / "python").chmod(0o755)
    project.variables |= {"GITHUB_TOKEN": "token-of-the-job", "DB_PASSWORD": password}
    project.variables["ACF_GATE_SEARCH_PYTHON"] = str(project.root / "python")
    result = project.run_command("search")
    assert result.status == 2
    assert "token-of-the-job" not in log_path.read_text()
    assert "$DB_PASSWORD" in result.stderr and password not in result.stderr


def test_acfs_that_the_compiler_rejects_are_an_error(project, set_candidates):
    set_candidates(*(b"garbage %d" % index for index in range(20)))
    project.run_command("search", "--pool-size=6").assert_error("acfs-rejected")


def test_endless_failures_end_the_search_and_keep_the_csv(project, set_candidates):
    wrong = [make_acf(str(index), check="1/0") for index in range(40)]
    project.write_results(wrong[-1])
    set_candidates(*wrong)
    assert project.run_command("search", "--pool-size=6").status == 1
    assert len(count_calls(project)) == 19
    assert (project.root / "tuning/results.csv").read_text() == make_results_csv(wrong[-1])


def test_earlier_leaders_are_ranked_by_new_measurements(project, set_candidates):
    project.write_results(SLOW, FAST)
    set_candidates(make_acf("new", 1.1))
    assert project.run_command("search").status == 0
    assert list(read_scores(project)) == ["baseline", "fast", "new", "slow"]
    previous = project.root / ".acf-gate/search/previous.csv"
    assert previous.read_text() == make_results_csv(SLOW, FAST)


def test_a_spent_budget_keeps_the_csv(project, set_candidates):
    project.write_results(FAST)
    set_candidates(SLOW)
    project.write_script(benchmark="time.sleep(1)")  # the baseline alone spends the budget
    assert project.run_command("search", "--budget=1").status == 1
    assert (project.root / "tuning/results.csv").read_text() == make_results_csv(FAST)


def test_a_search_without_progress_stops_early(project, set_candidates):
    set_candidates(*(make_acf(str(index)) for index in range(200)))
    project.write_script(noise=0.0005)
    assert project.run_command("search", "--pool-size=10").status == 0
    assert 60 <= len(count_calls(project)) < 100


def test_equal_builds_run_once(project, set_candidates):
    project.configure(build=f"{KERNEL} build")
    project.write_script(
        build="open('program', 'w').write(str(script.get('speedup', 1.0)))",
        benchmark="open('program').read()",
        check="open('program').read()",
        unwired={"benchmark": True, "check": True},
    )
    set_candidates(FAST, make_acf("twin", 1.25), make_acf("same"), make_acf("same too"))
    assert project.run_command("search").status == 0
    assert set(read_scores(project)) == {"baseline", "fast", "same"}


@pytest.mark.real_processes
def test_a_hang_and_a_crash_cost_one_candidate_each(project, set_candidates):
    hang, crash = (
        make_acf("hang", benchmark="time.sleep(600)"),
        make_acf("crash", check="os.abort()"),
    )
    set_candidates(hang, crash, FAST)
    assert project.run_command("search", "--timeout=2").status == 0
    expected = {"baseline": 1, "fast": 0.8, "hang": "*", "crash": "*"}
    assert read_scores(project) == approximate_scores(expected)


@pytest.mark.real_processes
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_search_resumes_without_repeating_work(project, set_candidates, number):
    marker = project.parent_directory / "waiting"
    wait_once = f"own or (open('{marker}', 'w'), time.sleep(600))"
    acfs = [make_acf(str(index), 1 + index / 100) for index in range(8)]
    set_candidates(*acfs, make_acf("waits", benchmark=wait_once), FAST)
    process = project.start("search", "--pool-size=6")
    wait_until(marker.exists)
    process.send_signal(number)
    assert CommandResult.from_process(process).status == (2 if number == signal.SIGINT else -9)
    assert {"baseline", "0"} <= read_scores(project).keys()
    assert project.run_command("search", "--pool-size=6").status == 0
    assert count_calls(project) == dict.fromkeys([*"01234567", "waits", "fast"], 1)
    assert len(read_scores(project)) == 11


@pytest.mark.parametrize("change", [None, "source", "command", "README"])
def test_stored_scores_are_reused_only_under_equal_conditions(project, change):
    full = make_acf("full", benchmark="own or sys.exit('No space left on device')")
    project.write_results(FAST, full, SLOW)
    arguments = ["search", "--from=tuning/results.csv", "--top=1"]
    project.run_command(*arguments).assert_error("disk-full")
    assert read_scores(project)["slow"] == ""
    (log_path,) = project.root.glob(".acf-gate/search/*/trials.jsonl")
    log_path.write_text(log_path.read_text() + '{"trial": {"arm"')
    if change == "source":
        project.write_script(noise=0.001)
    elif change == "command":
        project.configure(benchmark=f"{KERNEL} benchmark --large")
    elif change:
        project.write({"README.md": "text", "search.log": "text"})
    assert project.run_command(*arguments).status == 0
    assert count_calls(project)["fast"] == (2 if change in ("source", "command") else 1)
    assert len(read_scores(project)) == 4


def test_a_search_that_resumes_with_another_output_saves_that_csv(project):
    full = make_acf("full", benchmark="own or sys.exit('No space left on device')")
    project.write({"old.csv": make_results_csv(FAST, full)})
    project.write_results(SLOW)
    project.run_command("search", "--from=old.csv", "--output=new.csv").assert_error("disk-full")
    assert project.run_command("search", "--from=old.csv").status == 0
    assert count_calls(project)["fast"] == 1
    assert (project.root / ".acf-gate/search/previous.csv").read_text() == make_results_csv(SLOW)


@pytest.fixture
def nvml(project):
    directory = project.parent_directory
    build_fake_nvml(directory)
    (directory / "nvidia-smi").touch(0o755)
    (directory / "same_model").write_text("1")
    project.variables |= dict.fromkeys(("LD_LIBRARY_PATH", "FAKE_NVML"), str(directory))
    project.variables["PATH"] = f"{directory}:{os.environ['PATH']}"
    project.variables["CUDA_VISIBLE_DEVICES"] = "0,1"
    return directory


@pytest.mark.real_processes
def test_each_gpu_times_against_its_own_baseline_while_nothing_builds(
    project, nvml, set_candidates
):
    project.configure(build=f"{KERNEL} build")
    project.write_script(
        build=f"assert not any(n.startswith('busy') for n in os.listdir('{nvml}')) or not acf_file",
        benchmark=(
            f"gpu = env['CUDA_VISIBLE_DEVICES']; busy = '{nvml}/busy' + gpu\n"
            f"os.mkdir(busy); time.sleep(0.05); os.rmdir(busy); open('{nvml}/used' + gpu, 'w')\n"
            "lines[0]['samples'] = [x * (1.1 if gpu == '1' else 1) for x in lines[0]['samples']]"
        ),
    )
    set_candidates(*(make_acf(str(index), 1.25) for index in range(8)))
    assert project.run_command("search").status == 0
    baseline, *scores = read_scores(project).values()
    assert scores == pytest.approx([0.8 * baseline] * 8, rel=0.02)
    assert (nvml / "used0").exists() and (nvml / "used1").exists()


@pytest.mark.real_processes
def test_a_lost_gpu_stops_the_search_and_fails_no_candidate(project, nvml, set_candidates):
    project.variables["CUDA_VISIBLE_DEVICES"] = "0"
    lose_gpu = f"open('{nvml}/nvmlDeviceGetClockInfo', 'w').write('{GPU_LOST}'); 1 / 0"
    set_candidates(FAST, make_acf("loses", benchmark=lose_gpu), SLOW)
    project.run_command("search").assert_error("gpu-lost")
    assert list(read_scores(project)) == ["baseline", "fast"]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_the_gain_the_failures_and_the_time(
    project, set_candidates, monkeypatch, is_terminal
):
    monkeypatch.setattr("validator.reports.terminal.REDRAW_SECONDS", 0)
    monkeypatch.setattr("validator.reports.terminal.LOG_SECONDS", 0)
    project.variables |= {
        "TTY_COMPATIBLE": str(int(is_terminal)),
        "TERM": "xterm",
        "COLUMNS": "140",
    }
    project.write_script(noise=0, jitter=0)
    set_candidates(make_acf("wrong", check="1/0"), FAST)
    text = project.run_command("search").stderr
    assert re.search(r"\+25\.00%, 1 wrong-result, \d+:\d\d", text), text
    assert ("\x1b" in text) == is_terminal

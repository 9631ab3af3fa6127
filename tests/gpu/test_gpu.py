"""The real pynvml on a fake NVML library."""

import os
import signal

import pytest

from tests.support.project import CommandResult, Project, build_fake_nvml, make_acf, wait_until

pytestmark = pytest.mark.real_processes

FAST = make_acf("fast", 1.05)
SLEEP = "time.sleep(0.06)"  # long enough to be sampled
NOT_SUPPORTED, NO_PERMISSION, NO_DRIVER, GPU_LOST, MISMATCH = 3, 4, 9, 15, 18


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nvml")
    build_fake_nvml(directory)
    return directory


@pytest.fixture
def nvml(project, library):
    """Return the directory whose files set the fake library's responses."""
    directory = project.parent_directory / "nvml"
    directory.mkdir()
    (directory / "nvidia-smi").touch(0o755)  # so that only this test's gates share its locks
    project.variables |= {
        "LD_LIBRARY_PATH": str(library),
        "FAKE_NVML": str(directory),
        "CUDA_VISIBLE_DEVICES": "1",
        "PATH": f"{directory}:{os.environ['PATH']}",
    }
    project.write_results(FAST)
    return directory


def set_state_during(number, name, value):
    return (
        f"open(env['FAKE_NVML'] + '/{name}', 'w').write(str({value} * (process_index == {number})))"
    )


def test_the_gpu_is_named_pinned_and_monitored(project, nvml):
    """Seen in other tools: scores from one device were compared with another's."""
    clock = "open(env['FAKE_NVML'] + '/clock', 'w').write('1400' if process_index > 9 else '1500')"
    pinned = "(int(env['CUDA_VISIBLE_DEVICES']), env['CUDA_DEVICE_ORDER']) == (1, 'PCI_BUS_ID')"
    project.write_script(benchmark=f"assert {pinned}; {clock}; {SLEEP}")
    assert project.run().status == 0 and not (nvml / "locks").exists()
    columns = ("gpu_driver", "gpu_uuid", "clock_min_mhz", "clock_max_mhz", "clocks_locked")
    assert [project.log[0][name] for name in columns] == [
        "Fake GPU 2, 600.1",
        "GPU-2abc",
        "1400",
        "1500",
        "false",
    ]
    assert "Fake GPU 2" in project.read_report() and "1400 to 1500 MHz" in project.read_report()
    assert "temperature" in project.read_report("report.html").lower()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("reasons", 0x40, "thermal slowdown"),
        ("reasons", 0x80, "power brake"),
        ("reasons", 0x21, None),  # a thermal bit while the GPU is idle
        ("reasons", 0x4, None),  # the power cap is how a busy GPU normally runs
    ],
)
def test_throttling_invalidates_a_round(project, nvml, name, value, cause):
    project.write_script(benchmark=f"{set_state_during(8, name, value)}; {SLEEP}")
    result = project.run()
    assert result.status == 0 and project.log[0]["launches"] == "10"
    rounds = project.evidence["rounds"]
    telemetry = [process["telemetry"] for round_ in rounds for process in round_["launches"]]
    assert {item["disturbance"] for item in telemetry if item} == {"", cause or ""}
    assert not cause or any(cause in note for note in result.target["notes"])
    assert project.run_command("report", ".acf-gate").status == 0


def set_state(nvml, **state):
    for name, value in state.items():
        (nvml / name).write_text(str(value))


def test_an_idle_foreign_process_is_named_and_invalidates_nothing(project, nvml):
    set_state(nvml, processes=1, used_mib=400)
    result = project.run()
    assert result.status == 0 and project.log[0]["launches"] == "10"
    assert sum("`notebook` (process 4242)" in note for note in result.target["notes"]) == 1
    assert not any("(another process)" in note for note in result.target["notes"])
    assert "notebook" in result.stderr.splitlines()[0]


@pytest.mark.parametrize(("process_count", "value"), [(1, "notebook"), (0, "9,000 MiB")])
def test_a_busy_gpu_is_refused_before_anything_is_built(project, nvml, process_count, value):
    set_state(nvml, processes=process_count, used_mib=9000, use=97)
    project.run().assert_error("gpu-busy", value)
    assert not project.read_calls(None)


def test_another_containers_work_invalidates_a_round(project, nvml):
    project.write_script(
        benchmark=f"{set_state_during(8, 'use', 90)}; {set_state_during(8, 'used_mib', 900)}"
    )
    result = project.run()
    assert result.status == 0
    assert any("(another process)" in note for note in result.target["notes"])


@pytest.mark.parametrize(
    ("state", "value"),
    [
        ({"nvmlInitWithFlags": MISMATCH}, "version mismatch"),
        ({"second_refuses": GPU_LOST}, "GPU is lost"),
        ({"nvmlDeviceGetHandleByIndex_v2": NO_PERMISSION}, "Insufficient Permissions"),
        ({"nvmlInitWithFlags": NO_DRIVER}, "`lock-clocks`"),
    ],
)
def test_a_machine_fault_is_exit_2_with_nvmls_reason(project, nvml, state, value):
    set_state(nvml, **state)
    project.run("--lock-clocks").assert_error("gpu-unavailable", value)
    assert not project.read_calls(None)


def test_a_device_that_denies_access_is_skipped(project, nvml):
    set_state(nvml, first_refuses=NO_PERMISSION)
    del project.variables["CUDA_VISIBLE_DEVICES"]
    project.write_script(benchmark="assert env['CUDA_VISIBLE_DEVICES'] == '0'")
    assert project.run().status == 0 and project.log[0]["gpu_uuid"] == "GPU-2abc"


@pytest.mark.parametrize("arguments", [["run"], ["score", "tuning/candidate.acf"]])
def test_a_lost_gpu_is_no_verdict_on_the_candidate(project, nvml, arguments):
    lost = f"open(env['FAKE_NVML'] + '/nvmlDeviceGetClockInfo', 'w').write('{GPU_LOST}'); 1 / 0"
    candidate = make_acf("candidate", 1.2, benchmark=lost)
    project.write_results(candidate)
    project.write({"tuning/candidate.acf": candidate})
    project.run_command(*arguments).assert_error("gpu-lost")


@pytest.mark.parametrize("command", ["run", "doctor", "score"])
@pytest.mark.parametrize(("in_container", "remedy"), [("", "nvidia-smi"), ("1", "/native@")])
def test_a_baseline_that_fails_without_a_driver_is_not_blamed(
    project, nvml, command, in_container, remedy
):
    set_state(nvml, nvmlInitWithFlags=NO_DRIVER)
    project.variables["ACF_GATE_CONTAINER"] = in_container
    project.write_script(benchmark="sys.exit('CUDA error 35')")
    result = project.run_command(command)
    result.assert_error("gpu-unavailable", remedy)
    assert "CUDA error 35" in result.stderr


def test_a_baseline_that_fails_on_a_gpu_is_blamed(project, nvml):
    project.write_script(benchmark="sys.exit(1)")
    project.run().assert_error("baseline-failed")


@pytest.mark.parametrize(
    ("script", "visible_devices", "score"),
    [
        ("", "0", 1),
        ("assert ',' in env['CUDA_VISIBLE_DEVICES']", "0,1", 1),
        ("lines[0]['samples'] = [1 / len(env['CUDA_VISIBLE_DEVICES'].split(','))]", "0,1", 0.5),
    ],
    ids=["one GPU suffices", "fails on one GPU", "scales with the GPU count"],
)
def test_score_uses_all_gpus_if_the_baseline_needs_them(
    project, nvml, script, visible_devices, score
):
    set_state(nvml, same_model=1)
    project.variables["CUDA_VISIBLE_DEVICES"] = "0,1"
    project.write_script(benchmark=script, noise=0, jitter=0)
    check = f"assert env['CUDA_VISIBLE_DEVICES'] == '{visible_devices}'"
    project.write({"candidate.acf": make_acf("candidate", check=check)})
    assert float(project.run_command("score", "candidate.acf").stdout) == score


def test_score_runs_with_locked_clocks_and_resets_them(project, nvml):
    last_change = "open(env['FAKE_NVML'] + '/locks').read().splitlines()[-1]"
    project.configure(lock_clocks=True)
    project.write_script(benchmark=f"assert {last_change} == 'lock 2'")
    assert project.run_command("score").status == 0
    assert (nvml / "locks").read_text().endswith("lock 2\nreset 2\n")


@pytest.mark.parametrize(
    ("function", "error"),
    [
        ("nvmlInitWithFlags", NO_DRIVER),
        ("first_refuses", GPU_LOST),
        ("nvmlDeviceGetClockInfo", NOT_SUPPORTED),
        ("nvmlDeviceGetCurrentClocksEventReasons", NOT_SUPPORTED),
        ("nvmlDeviceGetComputeRunningProcesses_v3", NO_PERMISSION),
    ],
)
def test_the_run_continues_after_an_nvml_error_that_does_not_affect_it(
    project, nvml, function, error
):
    (nvml / function).write_text(str(error))
    assert project.run().status == 0


@pytest.mark.parametrize("ending", ["pass", "error", "signal"])
def test_locked_clocks_are_reset_on_every_exit_path(project, nvml, ending):
    scripts = {"pass": "", "error": "sys.exit(1)", "signal": "time.sleep(600)"}
    project.write_script(benchmark=scripts[ending])
    process = project.start("run", "--lock-clocks")
    if ending == "signal":
        wait_until(project.read_calls)
        process.send_signal(signal.SIGTERM)
    assert CommandResult.from_process(process).status == (0 if ending == "pass" else 2)
    assert (nvml / "locks").read_text() == "lock 2\nreset 2\n"


def test_a_refused_lock_is_exit_2_and_resets_nothing(project, nvml):
    (nvml / "nvmlDeviceSetGpuLockedClocks").write_text(str(NO_PERMISSION))
    project.run("--lock-clocks").assert_error("clock-lock-failed")
    assert not (nvml / "locks").exists()


@pytest.mark.parametrize(("second_gpu", "overlap"), [("GPU-2", False), ("0", True)])
def test_two_gates_exclude_each_other_only_on_the_same_gpu(project, nvml, second_gpu, overlap):
    other, release_file = (
        Project(project.parent_directory / "other"),
        project.parent_directory / "go",
    )
    other.variables = project.variables | {"CUDA_VISIBLE_DEVICES": second_gpu}
    other.write_results(make_acf("second", 1.05))
    project.write_script(benchmark=f"while not os.path.exists('{release_file}'): time.sleep(0.01)")
    first = project.start("run")
    wait_until(project.read_calls)
    second = other.start("run")
    assert ("waiting for the GPU" in second.stderr.readline()) != overlap
    release_file.touch()
    assert (
        CommandResult.from_process(first).status == CommandResult.from_process(second).status == 0
    )
    names = [call["name"] for call in project.read_calls() if call["name"]]
    assert overlap or names == sorted(names)

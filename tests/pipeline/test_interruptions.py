"""A kill or a full disk leaves the published files all old or all new."""

import itertools
import resource
import signal
import subprocess
import sys

import pytest

from tests.support.project import CommandResult, make_acf, wait_until
from validator.storage import install

pytestmark = pytest.mark.real_processes

OLD = {"best.acf": b"old", "best.user_space.json": b"old", "validation-log.csv": b"old"}
NEW = {"best.acf": b"new", "best.provenance.json": b"new", "validation-log.csv": b"old new"}
INSTALL = """
import itertools, os, pathlib, sys
from validator.storage import install
steps = itertools.count()
def fault(event, _):
    on_disk = event in ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir")
    if on_disk and next(steps) == {step}:
        {fault}
sys.addaudithook(fault)
install.install_files(pathlib.Path("."), {files})
print(next(steps))
"""


@pytest.mark.parametrize("fault", ["os.kill(os.getpid(), 9)", "raise OSError(28, 'full')"])
def test_a_fault_at_every_step_of_publishing(tmp_path, fault):
    final_states = []
    for step in itertools.count():
        directory = tmp_path / str(step)
        directory.mkdir()
        for name, data in OLD.items():
            (directory / name).write_bytes(data)
        script = INSTALL.format(step=step, fault=fault, files=NEW | {"best.user_space.json": None})
        result = subprocess.run([sys.executable, "-c", script], cwd=directory, capture_output=True)
        install.recover_transaction(directory)
        final_states.append({path.name: path.read_bytes() for path in directory.iterdir()})
        assert final_states[-1] in (OLD, NEW)
        if result.stdout and int(result.stdout) <= step:
            break
    assert final_states.count(OLD) > 5 and final_states.count(NEW) > 5


def test_the_next_run_finishes_what_a_killed_one_decided(project):
    fast = make_acf("fast", 1.05)
    project.write_results(make_acf("same"))
    project.write({"tuning/best.acf": make_acf("old"), "tuning/.acf-gate-pending/best.acf": fast})
    assert (
        project.run().decisions["shipped"] == "KEPT" and project.published_files["best.acf"] == fast
    )


def test_a_disk_that_fills_is_exit_2_and_publishes_nothing(project):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    project.write_results(make_acf("fast", 1.05))
    project.run(preexec_fn=limit_file_size).assert_error("os-error")
    assert not project.published_files and project.evidence["verdict"] is None


@pytest.mark.parametrize("name", ["huge.csv", "huge.acf", "huge.zip"])
def test_input_past_its_limit_is_refused_under_a_cap_on_memory_and_time(project, name):
    def limit_resources():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    with (project.root / name).open("wb") as file:
        file.truncate(9 * 2**30)
    project.variables["OPENBLAS_NUM_THREADS"] = "1"  # each of its threads reserves memory
    project.run("--candidates", name, preexec_fn=limit_resources).assert_error("limit-exceeded")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_an_interrupted_run_keeps_its_partial_evidence(project, number):
    project.write_results(make_acf("fast", 1.05, benchmark="own == 6 and time.sleep(600)"))
    process = project.start("run", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    wait_until(lambda: sum(call["name"] == "fast" for call in project.read_calls()) == 7)
    process.send_signal(number)
    CommandResult.from_process(process).assert_error("interrupted")
    assert not project.published_files
    assert (
        sum(len(round_["launches"]) for round_ in project.evidence["rounds"])
        == len(project.read_calls()) - 1
    )
    assert project.run_command("report", ".acf-gate").status == 2

"""`acf-gate score`, and `objective`."""

import json
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support import scripted
from tests.support.project import (
    KERNEL,
    REPOSITORY,
    build_fake_nvml,
    is_running,
    make_acf,
    wait_until,
)
from validator import GateError, objective
from validator.evaluation.targets import select_single_target
from validator.search.objective import create_objective
from validator.settings.load import Options

FAST = make_acf("fast", 2)
RELEASED_SCRIPT = REPOSITORY / "tests/stored/releases/0.2.0/search.py"


@pytest.fixture
def in_project(project):
    with scripted.simulate_process(project.root, project.environment):
        yield


def create_scripted_objective(project):
    target = select_single_target(project.root, Options(before_search=True))
    return create_objective(project.root, target, scripted.run_scripted_command)


def test_the_command_prints_a_bare_number_without_the_held_out_cases(project):
    project.configure(candidates=None, holdout="held")
    project.write_script(noise=0, jitter=0, cases={"a": 1, "b": 0.25, "held": 0.001})
    project.write({"fast.acf": FAST, "wrong.acf": make_acf("wrong", check="sys.exit('off by 3')")})
    assert project.run_command("score").stdout == "2\n"
    assert project.run_command("score", "fast.acf", "--knobs", '{"speedup": 4}').stdout == "0.25\n"
    result = project.run_command("score", "wrong.acf")
    assert (result.status, result.stdout) == (1, "*\n") and "off by 3" in result.stderr
    project.run_command("score", "--knobs", "words").assert_error("invalid-argument", "words")
    assert not {"tuning", ".acf-gate"} & {path.name for path in project.root.iterdir()}


def test_objective_accepts_every_form_of_params(project, in_project):
    project.write_script(noise=0, jitter=0)
    score = pickle.loads(pickle.dumps(create_scripted_objective(project)))
    all_params = [{}, FAST.hex(), [{"speedup": 4}, FAST.hex()], {"speedup": 4}, b"garbage".hex()]
    assert [score(params) for params in all_params] == pytest.approx([1, 0.5, 0.125, 0.25, "*"])
    with pytest.raises(GateError) as error:
        score(7)
    assert error.value.code == "invalid-search-params"


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ({"check": "sys.exit(1)"}, "baseline-failed"),
        ({"unwired": {"check": True}}, "acf-not-applied"),
        ({"unwired": {"benchmark": True}, "no_knobs": {"benchmark": True}}, "acf-not-applied"),
        ({"unit": "GB/s"}, "direction-mismatch"),
    ],
)
def test_a_broken_project_raises_before_the_search(project, in_project, script, code):
    project.write_script(**script)
    with pytest.raises(GateError) as error:
        objective()
    assert error.value.code == code


def test_a_search_of_knobs_alone_needs_no_acf(project, in_project):
    project.write_script(unwired={"benchmark": True})
    score = create_scripted_objective(project)
    assert score({"speedup": 2}) == pytest.approx(0.5, rel=0.02)
    with pytest.raises(GateError) as error:
        score(FAST.hex())
    assert error.value.code == "acf-not-applied"


@pytest.mark.parametrize("is_jit", [False, True], ids=["ahead of time", "just in time"])
def test_equal_code_is_timed_once_if_all_of_it_is_known(project, in_project, is_jit):
    project.configure(build=f"{KERNEL} build")
    project.write_script(
        build="open('program', 'w').write(str(script.get('speedup')))",
        benchmark="open('program').read()",
        check="open('program').read()",
        unwired=dict.fromkeys(("benchmark", "check"), not is_jit),
    )
    score = create_scripted_objective(project)
    before = len(project.read_calls())
    first, duplicate, _ = (
        score(data.hex()) for data in (make_acf("a", 2), make_acf("b", 2), make_acf("c", 3))
    )
    assert (first == duplicate) != is_jit and len(project.read_calls()) - before == 2 + is_jit
    score([{"warps": 8}, make_acf("a", 2).hex()])
    assert len(project.read_calls()) - before == 3 + is_jit


def test_a_hang_and_a_crash_leave_no_process(project, in_project):
    project.configure(timeout=1.5)
    score, pid_file = objective(), project.parent_directory / "pid_file"
    detach = f"os.system('setsid sleep 600 & echo $! >> {pid_file}')"
    for ending in ("time.sleep(600)", "os.abort()"):
        assert score(make_acf("bad", benchmark=f"{detach}; {ending}").hex()) == "*"
    assert wait_until(lambda: not any(map(is_running, pid_file.read_text().split())))


def test_killing_a_worker_kills_its_command(project, in_project):
    score, pid_file = objective(), project.parent_directory / "child"
    hangs = make_acf(
        "hangs", benchmark=f"open('{pid_file}', 'w').write(str(os.getpid())); time.sleep(600)"
    )
    worker = multiprocessing.get_context("fork").Process(target=score, args=(hangs.hex(),))
    worker.start()
    pid = wait_until(lambda: pid_file.exists() and pid_file.read_text())
    os.kill(worker.pid, signal.SIGKILL)
    assert wait_until(lambda: not is_running(pid)) and score({}) != "*"


def test_on_another_machine_objective_prepares_again(project, in_project):
    score = create_scripted_objective(project)
    shutil.rmtree(score.prepared.shared.directory)
    assert score(FAST.hex()) == pytest.approx(0.5, rel=0.02)


POOL = """
import multiprocessing, sys
from validator import objective
if __name__ == "__main__":
    with multiprocessing.get_context("forkserver").Pool(3) as pool:
        print(pool.map(objective(), sys.argv[1:], chunksize=1).count("*"))
"""


def test_workers_use_all_gpus_and_never_share_one(project):
    build_fake_nvml(project.parent_directory)
    (project.parent_directory / "nvidia-smi").touch(0o755)
    (project.parent_directory / "same_model").write_text("1")
    fake = dict.fromkeys(("LD_LIBRARY_PATH", "FAKE_NVML"), str(project.parent_directory))
    path = f"{project.parent_directory}:{os.environ['PATH']}"
    variables = project.environment | fake | {"CUDA_VISIBLE_DEVICES": "0,1", "PATH": path}
    busy = f"busy = '{project.parent_directory}/gpu' + env['CUDA_VISIBLE_DEVICES']"
    occupy_gpu = (
        f"{busy}; os.mkdir(busy); time.sleep(0.3); os.rmdir(busy); open(busy + '.used', 'w')"
    )
    project.write({"pool.py": POOL})
    candidates = [make_acf(str(index), benchmark=occupy_gpu).hex() for index in range(9)]
    command = [sys.executable, "pool.py", *candidates]
    assert subprocess.check_output(command, cwd=project.root, env=variables) == b"0\n"
    assert sorted(path.stem for path in project.parent_directory.glob("*.used")) == ["gpu0", "gpu1"]


def test_the_search_script_of_0_2_0_produces_candidates_for_run(project, stand_in_compileiq):
    shutil.copy(RELEASED_SCRIPT, project.root)
    variables = project.environment | stand_in_compileiq(
        make_acf("same"), make_acf("bad", check="1/0"), FAST
    )
    subprocess.run([sys.executable, "search.py"], cwd=project.root, env=variables, check=True)
    assert project.run().decisions["line 4"] == "KEPT"
    assert json.loads(project.published_files["best.acf"])["name"] == "fast"


def test_a_driver_that_ignores_errors_exits_2_after_a_full_disk(project, stand_in_compileiq):
    shutil.copy(RELEASED_SCRIPT, project.root)
    full = make_acf("full", benchmark="sys.exit('OSError: No space left on device')")
    variables = project.environment | stand_in_compileiq(full, FAST)
    finished = subprocess.run(
        [sys.executable, "search.py"], cwd=project.root, env=variables, capture_output=True
    )
    assert finished.returncode == 2 and b"[disk-full]" in finished.stderr
    assert "fast" not in {call["name"] for call in project.read_calls()}


FORK_POOL = """
import multiprocessing, sys
from validator import objective
score = objective()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(score, sys.argv[1:]).count("*"))
print(score({}) != "*", score.prepared.shared.directory.exists())
"""


def test_a_forked_pool_leaves_the_shared_state_and_fork_servers_running(project):
    source = (project.root / "kernel.py").read_text()
    project.write({"kernel.py": f"import numpy\n{source}", "pool.py": FORK_POOL})
    project.configure(benchmark=f"{sys.executable} kernel.py benchmark", check="benchmark")
    command = [sys.executable, "pool.py", *(make_acf(str(index)).hex() for index in range(4))]
    finished = subprocess.run(
        command, cwd=project.root, env=project.environment, capture_output=True, text=True
    )
    assert (finished.stdout, finished.stderr) == ("0\nTrue True\n", "")

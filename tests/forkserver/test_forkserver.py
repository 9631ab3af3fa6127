"""A forked command behaves as a new process does, or falls back to one."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import REPOSITORY, CommandResult, is_running, make_acf, wait_until
from tests.support.python_kernel import configure_python_kernel
from tests.support.toolkit import create_stand_in_toolkit
from validator.compilation.workspace import PRIVATE_DIRECTORY_VARIABLES
from validator.forkserver.pool import MAX_SERVER_COUNT
from validator.forkserver.servers import ForkServers, StartModeChangedError
from validator.settings.load import parse_settings
from validator.system import process

pytestmark = pytest.mark.real_processes
OLDEST_PYTHON = next(
    filter(None, map(shutil.which, os.environ.get("OLDEST_PYTHON", "").split())), None
)
LAZY_PYTHON = process.run_command(
    ["bash", "-c", "python3.15 -c 'import sys; print(sys.executable)'"], Path("/")
).text.strip()
# A stand-in for a slow library. It records the pid that imported it.
HEAVY = "import multiprocessing, os\nIMPORTER = os.getpid()\n"
HEAVY += "os.environ['HEAVY_LOADED'] = '1'\nprint('heavy 1.0')\n"


class CommandHarness:
    """One command, which can run as a new process or as a fork."""

    def __init__(self, directory, heavy=HEAVY):
        self.directory, self.servers = directory / "work", None
        (directory / "library/heavy").mkdir(parents=True)
        (directory / "library/heavy/__init__.py").write_text(heavy)
        (self.directory / "sub").mkdir(parents=True)
        self.environment = os.environ | {"PYTHONPATH": str(directory / "library"), "WORDS": "a b"}
        self.environment |= {"ACF_GATE_PADDING": "", "ACF_GATE_DIR": str(directory)}

    def start_server(self, script, command=f"{sys.executable} sub/bench.py", preload="heavy"):
        (self.directory / "sub/bench.py").write_text(script)
        values = {"candidates": "c", "benchmark": command, "check": "benchmark", "preload": preload}
        self.servers = ForkServers(
            parse_settings(values), self.directory.parent / "servers", process.run_command
        )
        self.command = command
        self.run_command()
        self.servers.start_servers(PRIVATE_DIRECTORY_VARIABLES)

    def close(self):
        self.servers.close()

    def run_command(self, start=None, timeout=60, **variables):
        environment = self.environment | variables
        return (start or self.servers)(self.command, self.directory, timeout, environment)

    def capture_effects(self, start=None):
        for path in self.directory.glob("out*"):
            path.unlink()
        result = self.run_command(start)
        status = 128 - result.status if result.status < 0 else result.status
        files = {path.name: path.read_bytes() for path in self.directory.glob("out*")}
        return status, result.text, result.stderr if status < 128 else b"", files


@pytest.fixture
def harness(tmp_path):
    harness = CommandHarness(tmp_path)
    yield harness
    harness.close()


PRINT_STATE = """
import os, sys
print(sys.argv, sys.path, __name__, __file__, __package__, os.getcwd(), sys.flags, sys.stdin.read())
print("heavy" in sys.modules, os.environ.get("HEAVY_LOADED"), os.environ.get("SET"), flush=True)
import heavy, signal
print(os.environ["HEAVY_LOADED"], len(os.listdir("/proc/self/fd")), signal.getsignal(17))
print(sorted(set(os.environ) - {"_"}), sorted(globals()))
"""
SCRIPTS = {
    "process state": PRINT_STATE,
    "status": "import heavy, sys; sys.exit(3)",
    "message": "import heavy, sys; sys.exit('no device')",
    "traceback": "import heavy\ndef f(): 1 / 0\nf()",
    "syntax error": "def (",
    "crash": "import heavy, os; os.abort()",
    "interrupt": "import heavy; raise KeyboardInterrupt",
    "open files": "import heavy, zipfile; f = open('out', 'w'); f.write('x');"
    "heavy.g = open('out2', 'w'); heavy.g.write('y');"
    "z = zipfile.ZipFile('out3', 'w'); z.writestr(zipfile.ZipInfo('z'), 'z')",
    "exit handlers": "import heavy, atexit; atexit.register(print, 'last'); print('first')",
    "finalizers": "import heavy\nclass A:\n def __del__(self): print('gone')\na = A()",
    "C output": "import heavy, ctypes; ctypes.CDLL(None).printf(b'from C\\n')",
    "threads": "import heavy, threading; threading.Timer(0.1, print, ['late']).start()",
    "class from a spawned worker": "import heavy, multiprocessing as m\nclass A: pass\n"
    "def f(x): return A()\nif __name__ == '__main__':\n"
    " with m.get_context('spawn').Pool(1) as p: r = p.map_async(f, [1]).get(20)\n"
    " open('out', 'w').write(type(r[0]).__name__)",
    "children": "import heavy, multiprocessing as m\ndef f(x): return -x\n"
    "if __name__ == '__main__':\n"
    " with m.get_context('spawn').Pool(1) as p: r = p.map(f, [1])\n open('out', 'w').write(str(r))",
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_fork_matches_new_process(harness, script):
    harness.start_server(script)
    actual, expected = harness.capture_effects(), harness.capture_effects(process.run_command)
    if "multiprocessing" in script:  # the order of the worker's output varies
        actual, expected = actual[::3], expected[::3]
    assert actual == expected and harness.servers.clients


@pytest.mark.parametrize(
    "command",
    [
        f"""SET="x $WORDS" {sys.executable} -u -B sub/bench.py $WORDS "$WORDS" 'it;s' sub/*.py""",
        f"PYTHONPATH=../library:. {sys.executable} -m sub.bench --flag",
        "./script argument",
        f"{sys.executable} -X utf8 -W ignore -P \\\n  sub/bench.py {{a,b}}{{1..2}} $'\\t\\';' ~\n",
        pytest.param(
            f"{OLDEST_PYTHON} sub/bench.py",
            marks=pytest.mark.skipif(not OLDEST_PYTHON, reason="needs OLDEST_PYTHON, such as 3.9"),
        ),
    ],
    ids=["flags and words", "module", "script", "bash syntax", "oldest"],
)
def test_supported_command_forms(harness, command):
    (harness.directory / "script").write_text(f"#!{sys.executable}\n{PRINT_STATE}")
    (harness.directory / "script").chmod(0o755)
    harness.start_server(PRINT_STATE, command)
    actual, expected = harness.capture_effects(), harness.capture_effects(process.run_command)
    assert actual[0] == 0 and harness.servers.clients
    assert actual[1].replace(str(harness.directory / "script"), "./script") == expected[1].replace(
        f"{harness.directory}/./script", "./script"
    )


def test_the_debug_log_has_the_command_before_expansion(harness, caplog, monkeypatch):
    monkeypatch.setitem(harness.environment, "ARGUMENT", "it's-private")
    monkeypatch.setenv("ARGUMENT", "it's-private")
    harness.start_server("import heavy", f'{sys.executable} sub/bench.py "$ARGUMENT"')
    monkeypatch.setattr(process.logger, "handlers", [caplog.handler])
    with caplog.at_level("DEBUG", process.logger.name):
        assert harness.run_command().ok
    assert "(forked)" in caplog.text and "$ARGUMENT" in caplog.text and "private" not in caplog.text


def test_children_share_imports_but_not_heap_addresses(harness):
    harness.start_server(
        "import heavy, os; print(heavy.IMPORTER, os.getpid(), id(bytearray(9000)), id(bytes(9000)))"
    )
    importers, pids, _, addresses = zip(
        *(harness.run_command().text.split()[2:] for _ in range(6)), strict=True
    )
    assert len(set(importers)) == 1 and len({*pids, *importers}) == 7 and len(set(addresses)) > 2


@pytest.mark.parametrize(
    ("preamble", "expected_cause"),
    [
        ("os.environ['OMP_NUM_THREADS'] = '1'", "OMP_NUM_THREADS"),
        ("open('heavy.py', 'w'); sys.path.insert(0, '.')", "sys.path"),
        ("import ctypes; ctypes.CDLL('libm.so.6')", "libm.so.6"),
        ("open('sub/json.py', 'w')", "json.py"),
    ],
)
def test_state_change_before_import_falls_back(harness, preamble, expected_cause):
    harness.start_server(f"import os, sys; {preamble}; import heavy")
    with pytest.raises(StartModeChangedError):
        harness.run_command()
    assert expected_cause in harness.servers.notes[0] and harness.run_command().ok


def test_loader_variables_set_before_import_keep_forking(harness):
    variables = "TRITON_PTXAS_PATH='ptxas', ACF_LOADER_CONFIG='{}'"
    harness.start_server(f"import os; os.environ.update({variables}); import heavy")
    assert harness.run_command().ok and harness.servers.clients


FAKE_DRIVER = (
    "static int up; int cuInit() { up = 1; } int cuDeviceGetCount() { return up ? 0 : 3; }"
)
DRIVER = "import ctypes, os; driver = ctypes.CDLL(os.path.abspath('libcuda.so.1'))"


@pytest.mark.parametrize(
    ("heavy", "expected_cause"),
    [
        (DRIVER, None),
        ("import os; os.environ.copy()", None),
        (f"{DRIVER}; driver.cuInit()", "CUDA"),
        ("import os; os.environ.get('ACF_FILE')", "ACF_FILE"),
        ("import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()", "thread"),
    ],
)
def test_import_side_effects_decide_fallback(tmp_path, heavy, expected_cause):
    harness = CommandHarness(tmp_path, heavy)
    compile_command = ["cc", "-w", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o"]
    subprocess.run(
        [*compile_command, harness.directory / "libcuda.so.1"],
        input=FAKE_DRIVER.encode(),
        check=True,
    )
    harness.start_server("import heavy")
    try:
        assert (
            harness.run_command(ACF_FILE="/an.acf", ACF_GATE_PADDING="xx").ok and not expected_cause
        )
    except StartModeChangedError:
        assert expected_cause in harness.servers.notes[0]
    harness.servers.close()


def test_child_exit_keeps_server_resources(tmp_path):
    harness = CommandHarness(
        tmp_path, "import tempfile; held = tempfile.TemporaryDirectory(dir='.')"
    )
    harness.start_server("import heavy, os; os.listdir(heavy.held.name)")
    assert harness.run_command().ok and harness.run_command().ok and harness.servers.clients
    harness.servers.close()


def test_compound_command_is_not_forked(harness):
    harness.start_server("import heavy", f"cd sub && {sys.executable} bench.py")
    assert (
        harness.run_command().ok
        and "`benchmark`" in harness.servers.notes[0]
        and not harness.servers.clients
    )


def test_timeout_kills_descendants_but_not_server(harness):
    hang_script = "os.system('setsid sleep 600 & echo $! $PPID > out; sleep 600')"
    harness.start_server(f"import heavy, os; 'HANG' in os.environ and {hang_script}")
    timeout = 0.25
    while not (
        harness.directory / "out"
    ).exists():  # under load, the child may need longer to start
        timeout *= 2
        assert harness.run_command(timeout=timeout, HANG="1").timed_out
    assert wait_until(
        lambda: not any(map(is_running, (harness.directory / "out").read_text().split()))
    )
    assert harness.run_command().ok and harness.servers.clients


TORCH = """
import numpy, os, pytest, random, torch, triton, zlib
key = zlib.crc32(triton.runtime.cache.triton_key().encode())
torch.ones(300, 300) @ torch.ones(300, 300)
print(torch.rand(1).item(), numpy.random.rand(), random.random(), key, os.getppid())
"""


def test_auto_preloads_pytorch_and_reseeds_generators(harness):
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    harness.start_server(TORCH, preload="auto")
    private = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TMPDIR"), str(harness.directory))
    results = [harness.run_command(**private) for _ in range(2)]
    harness.servers.begin_round("confirm")
    results.append(harness.run_command(**private))
    *draws, keys, pids = zip(*(result.text.split() for result in results), strict=True)
    assert harness.servers.modules == ("numpy", "pytest", "torch", "triton")
    assert [len(set(values)) for values in (*draws, keys, pids)] == [3, 3, 3, 1, 2]


def read_parent_pids(project):
    return (project.parent_directory / "calls.by").read_text().split()


@pytest.mark.parametrize("build", [None, "true"], ids=["without build", "with build"])
def test_run_forks_all_arms_and_stops_servers(project, build):
    configure_python_kernel(project, build=build)
    project.write_results(make_acf("fast", 1.05), make_acf("wrong", 1.2, check="sys.exit(1)"))
    assert project.run().decisions == {"line 2": "KEPT", "line 3": "REJECTED:wrong-result"}
    assert project.evidence["machine"]["preloaded"] == ["numpy"]
    assert not any(map(is_running, read_parent_pids(project)[1:]))


def test_forks_import_project_modules_from_their_own_copy(project):
    project.write({"lib/mine.py": ""})
    project.variables["PYTHONPATH"] = str(project.root / "lib")
    configure_python_kernel(project, "import mine; assert mine.__file__.startswith(os.getcwd())")
    project.write_results(make_acf("fast", 1.05))
    assert project.run().status == 0 and project.evidence["machine"]["preloaded"] == ["numpy"]


def test_per_arm_python_path_falls_back(project):
    command = f"PYTHONPATH=$ACF_GATE_DIR {sys.executable} kernel.py benchmark"
    configure_python_kernel(project, benchmark=command, build="true")
    project.write_results(make_acf("slow", 0.9))
    assert "PYTHONPATH" in project.run().target["notes"][0]


def test_pytest_as_the_check(project):
    test = (
        "import os, runpy, sys\ndef test(): sys.argv[1:] = ['check']; runpy.run_path('kernel.py')"
    )
    project.write({"test_kernel.py": test})
    configure_python_kernel(
        project, check=f"{Path(sys.executable).with_name('pytest')} -q test_kernel.py"
    )
    project.write_results(make_acf("wrong", 1.2, check="assert 1 == 2"))
    ran = project.run()
    assert ran.decisions == {"line 2": "REJECTED:wrong-result"} and not project.evidence["notes"]


def test_server_death_falls_back_without_rejecting_candidate(project):
    configure_python_kernel(project)
    kill_script = "own == 5 and os.kill(os.getppid(), 9)"
    project.write_results(make_acf("fast", 1.05, benchmark=kill_script))
    ran = project.run()
    assert ran.decisions == {"line 2": "KEPT"} and "`benchmark`" in ran.target["notes"][0]
    evidence = project.evidence
    # The first plan's error rate is spent, and none of its processes counts.
    assert (evidence["machine"]["preloaded"], evidence["rules"]["attempt"]) == ([], 2)
    assert len(evidence["plans"]) == 1 and len(project.read_calls()) > ran.target["launches"] + 9


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_stops_child_and_server(project, signal_number):
    configure_python_kernel(project)
    pids = project.parent_directory / "pids"
    hang_script = f"print(os.getpid(), os.getppid(), file=open('{pids}', 'w')); time.sleep(600)"
    project.write_results(make_acf("hangs", benchmark=hang_script))
    gate = project.start("run")
    wait_until(lambda: pids.exists() and pids.read_text())
    gate.send_signal(signal_number)
    assert CommandResult.from_process(gate).status
    assert wait_until(lambda: not any(map(is_running, pids.read_text().split())))


def test_preloaded_triton_uses_each_arms_options(project):
    """The project selects its own ptxas, so the ACF is unbound and PTXAS_OPTIONS carries it."""
    shutil.copy(REPOSITORY / "tests/support/stand_in_triton.py", project.root)
    ptxas = create_stand_in_toolkit(project.parent_directory)
    source = (
        "from stand_in_triton import triton, launch as launch_kernel\n"
        f"triton.knobs.nvidia.ptxas = triton.knobs.nvidia.ptxas_blackwell = {ptxas!r}\n"
        "launch_kernel(128)"
    )
    configure_python_kernel(project, source, check="benchmark", ptxas=ptxas)
    project.write_script(runs="$TRITON_CACHE_DIR/*/*.cubin")
    project.write_results(make_acf("changes", 1.05, ptxas=["-O0"]))
    assert project.run().decisions == {"line 2": "KEPT"}
    evidence = project.evidence
    assert "triton" in evidence["machine"]["preloaded"]
    assert (evidence["unbound_reason"], evidence["compiler_variables"]) == ("not-wrapped", True)


PRINT_SERVER = "import heavy; print(heavy.IMPORTER, hash('query'))"


def test_each_confirmation_round_has_its_own_server(harness):
    harness.start_server(PRINT_SERVER)

    def run_round(phase):
        harness.servers.begin_round(phase)
        (server,) = {tuple(harness.run_command().text.split()[-2:]) for _ in range(2)}
        return server

    screened = {run_round("screen") for _ in range(3)}
    confirmed = [run_round("confirm") for _ in range(MAX_SERVER_COUNT + 3)]
    pids, hashes = zip(*screened, *confirmed, strict=True)
    assert len(screened) == 1 and len(set(hashes)) == len(hashes)
    assert sum(map(is_running, pids)) <= MAX_SERVER_COUNT
    assert len({run_round("soak") for _ in range(3)}) == 3
    harness.close()
    assert not any(map(is_running, pids))


def test_no_server_imports_during_a_round(tmp_path):
    log = tmp_path / "imports.log"
    harness = CommandHarness(
        tmp_path,
        f"import random, time; log = open('{log}', 'ab', 0)\n"
        "log.write(b'('); time.sleep(random.random() / 5); log.write(b')')",
    )
    harness.start_server("import heavy")
    for _ in range(3):
        harness.servers.begin_round("confirm")
        events = log.read_text()
        assert events.count("(") == events.count(")")
    harness.close()
    assert log.read_text() == events


def test_low_memory_limits_the_pool_to_one_server(harness, monkeypatch):
    monkeypatch.setattr("validator.forkserver.pool.read_available_memory", lambda: 1)
    harness.start_server(PRINT_SERVER)
    pids = []
    for _ in range(3):
        harness.servers.begin_round("confirm")
        pids.append(harness.run_command().text.split()[-2])
    assert list(map(is_running, pids)) == [False, False, True]


def test_worker_of_a_fork_pool_leaves_the_server_running(project):
    configure_python_kernel(project, check="benchmark")
    search = (
        "import multiprocessing, sys, validator\n"
        "score = validator.objective()\n"
        "with multiprocessing.get_context('fork').Pool(2) as pool: pool.map(score, [{}] * 4)\n"
        "score({})"
    )
    subprocess.run(
        [sys.executable, "-c", search], cwd=project.root, env=project.environment, check=True
    )
    assert len(set(read_parent_pids(project)[-6:])) == 1


@pytest.mark.skipif(not LAZY_PYTHON, reason="needs python3.15")
@pytest.mark.parametrize("prefix", ["{} -X lazy_imports=all", "PYTHON_LAZY_IMPORTS=all {}"])
def test_lazy_imports_keep_forking(harness, prefix):
    script = "import heavy, os, sys; print(sys.get_lazy_imports(), heavy.IMPORTER == os.getppid())"
    harness.start_server(script, f"{prefix.format(LAZY_PYTHON)} sub/bench.py")
    assert harness.run_command().text.split()[-2:] == ["all", "True"]


def test_free_threaded_interpreter_name_is_recognized(harness):
    (harness.directory / "python3.14t").symlink_to(sys.executable)
    harness.start_server("import heavy", "./python3.14t sub/bench.py")
    assert harness.run_command().ok and harness.servers.clients


def test_bash_startup_output_and_functions(harness):
    (startup := harness.directory / "startup").write_text("echo out; echo error >&2")
    harness.environment["BASH_ENV"] = str(startup)
    harness.start_server("import heavy")
    assert harness.run_command().ok and harness.servers.clients
    startup.write_text(f"{sys.executable}() {{ :; }}")
    with pytest.raises(StartModeChangedError):
        harness.run_command()


@pytest.mark.parametrize("variable", ["HOME", "XDG_CACHE_HOME"])
def test_unknown_library_that_reads_a_private_directory_falls_back(tmp_path, variable):
    harness = CommandHarness(tmp_path, f"import os; CACHE = os.environ.get('{variable}')")
    harness.start_server("import heavy")
    with pytest.raises(StartModeChangedError):
        harness.run_command(**{variable: str(tmp_path)})
    harness.close()

"""The server's imports and its children have the same protection as a new process."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.seccomp import (
    DENIED_SYSCALLS,
    PYTHON,
    create_process_options,
    deny_syscalls,
)

# Runs the benchmark of two arms on three servers, and prints the outputs and the notes.
DRIVER = """
import json, os, sys
from pathlib import Path
from types import SimpleNamespace
from validator.compilation.builder import Builder, BuildOptions
from validator.forkserver.servers import StartModeChangedError, ForkServers
from validator.model.arms import Candidate
from validator.settings.load import parse_settings
from validator.system import process
from validator.system.scratch import create_scratch_directory

settings, scratch = parse_settings(json.loads(sys.argv[1])), create_scratch_directory()
target = SimpleNamespace(settings=settings, kernel="kernel")
builder = Builder(Path.cwd(), target, scratch, os.environ, process.run_command)
candidates = [Candidate.create(acf, None, "arm") for acf in (None, b"acf")]
builds = builder.build_candidates(candidates, BuildOptions())
servers, outputs = ForkServers(settings, scratch / "servers", process.run_command), []
servers(settings.benchmark, builds[0].directory, 60, builds[0].environment)
builder.restore_build(builds[0])
servers.start_servers([])
for phase in ("screen", "confirm", "confirm"):
    servers.begin_round(phase)
    for build in builds:
        try:
            result = servers(settings.benchmark, build.directory, 60, build.environment)
            outputs.append(result.text + result.stderr.decode())
        except StartModeChangedError:
            pass
        builder.restore_build(build)
servers.close()
print(json.dumps([builder.snapshot.sandbox.mechanism, outputs, servers.notes]))
"""
LIBRARY = """
import contextlib, os
IMPORTER = os.getpid()
def write_files():
    for path in {paths!r}:
        with contextlib.suppress(OSError), open(path, "a") as file:
            file.write("changed")
write_files()
"""
BENCHMARK = """
import heavy, os, tempfile
heavy.write_files()
open("output", "x"), tempfile.mkstemp()
print(heavy.IMPORTER == os.getppid())
"""


@pytest.fixture
def directory():
    path = Path(tempfile.mkdtemp()).resolve()  # another user cannot enter `tmp_path`
    yield path
    shutil.rmtree(path)


def read_files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def run_driver(directory, mechanism, user, **settings):
    root = directory / "project"
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    (packages,) = root.glob(".venv/lib/*/site-packages")
    paths = [str(path) for path in (root / "data", root / "new", packages / "new")]
    (packages / "heavy.py").write_text(LIBRARY.format(paths=paths))
    (root / "bench.py").write_text(BENCHMARK)
    (root / "data").write_text("original")
    for name in ("home", "tmp"):
        (directory / name).mkdir()
    options = create_process_options(directory, user)
    settings = {"candidates": "c", "check": "benchmark", "preload": "heavy", **settings}
    expected_files = read_files(root)
    result = subprocess.run(
        [PYTHON, "-c", DRIVER, json.dumps(settings)],
        cwd=root,
        preexec_fn=lambda: deny_syscalls(DENIED_SYSCALLS[mechanism]),
        **options,
    )
    assert result.returncode == 0, result.stderr
    actual_mechanism, outputs, notes = json.loads(result.stdout)
    if actual_mechanism != mechanism:
        pytest.skip(f"this system does not offer {mechanism}")
    assert read_files(root) == expected_files
    return outputs, notes


@pytest.mark.parametrize("mechanism", ["overlay", "landlock"])
@pytest.mark.parametrize(("user", "flags"), [("current", ""), ("unprivileged", "-I")])
def test_imports_and_forks_change_no_user_file(directory, mechanism, user, flags):
    benchmark = f".venv/bin/python {flags} bench.py"
    assert run_driver(directory, mechanism, user, benchmark=benchmark) == (["True\n"] * 6, [])


def test_preloaded_module_that_build_replaces_falls_back(directory):
    build = '[ -z "$ACF_FILE" ] || sed -i "1i VERSION = 2" .venv/lib/*/site-packages/heavy.py'
    benchmark = ".venv/bin/python bench.py"
    outputs, (note,) = run_driver(directory, "overlay", "current", benchmark=benchmark, build=build)
    assert outputs == ["True\n"] + ["False\n"] * 4 and "heavy.py" in note

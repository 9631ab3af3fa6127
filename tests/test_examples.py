"""The examples, and `make gpu`, which runs a search on each."""

import csv
import shutil
import subprocess
import sys

import pytest

from benchmarks import noise
from tests.support.project import REPOSITORY, make_acf
from tests.support.python_kernel import configure_python_kernel

pytestmark = pytest.mark.real_processes


def test_a_real_search_of_compiler_flags_is_gated(project):
    shutil.copytree(REPOSITORY / "examples/cpu", project.root, dirs_exist_ok=True)
    search = [sys.executable, "search.py", "20"]
    subprocess.run(search, cwd=project.root, env=project.environment, check=True)
    with (project.root / "tuning/results.csv").open() as file:
        rows = list(csv.DictReader(file))[1:]
    unsafe = [row for row in rows if b"-ffast-math" in bytes.fromhex(row["params"].strip('"'))]
    assert unsafe and {row["score_1"] for row in unsafe} == {"*"}

    project.write({"candidates/unsafe.acf": "-O3 -ffast-math", "candidates/vector.acf": "-O3"})
    ran = project.run("--candidates", "candidates", "--soak", "20")
    assert ran.decisions["unsafe.acf"] == "REJECTED:wrong-result"
    assert not (project.root / "main").exists()


def test_make_gpu_with_stand_ins(project, stand_in_compileiq):
    configure_python_kernel(project)
    variables = project.environment | stand_in_compileiq(make_acf("same"), make_acf("fast", 1.05))
    output_directory = project.parent_directory / "gpu"
    command = [sys.executable, "-m", "benchmarks.gpu", project.root, "--output", output_directory]
    subprocess.run([*command, "--processes=12"], cwd=REPOSITORY, env=variables, check=True)
    assert b"fast" in (output_directory / "project/tuning/best.acf").read_bytes()
    assert "Can confirm" in (output_directory / "project-doctor.txt").read_text()
    assert noise.read_trace(output_directory / "project-noise.jsonl.gz").shape == (10, 100)
    summary = (output_directory / "project-trace.txt").read_text()
    assert "forked: 10 processes" in summary and "plain: 2 processes" in summary

"""The package, installed as users install it, runs the demo outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.project import copy_source, run_git


@pytest.mark.parametrize("source_type", ["wheel", "git"])
def test_an_installed_package_runs_the_demo(tmp_path, source_type):
    def run_python(*command, **variables):
        command = [sys.executable, *map(str, command)]
        completed = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
        )
        assert completed.returncode == 0, completed.stderr
        return completed.stdout

    source, site = tmp_path / "source", tmp_path / "site"
    copy_source(source)
    if source_type == "wheel":
        run_python("-m", "build", "--no-isolation", source)  # an sdist, and the wheel from it
        (package,) = (source / "dist").glob("*.whl")
    else:
        for step in (["init"], ["add", "."], ["commit", "-m", "all"]):
            run_git(source, *step)
        package = f"git+{source.as_uri()}"
    run_python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        site,
        package,
    )
    shutil.rmtree(source)

    assert str(site) in run_python(
        "-c", "import validator; print(validator.__file__)", PYTHONPATH=str(site)
    )
    assert "% faster" in run_python(site / "bin/acf-gate", "demo", "demo", PYTHONPATH=str(site))
    assert (tmp_path / "demo/report/report.html").exists()

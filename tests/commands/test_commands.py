"""`demo`, `schema`, `completion` and the common flags."""

import json
import re
import subprocess
import sys

import pytest

from validator import __version__


@pytest.mark.real_processes
def test_the_demo_finds_the_real_winner(project):
    ran = project.run_command("demo", "demo", "--json")
    assert ran.status == 0 and "stand-ins" in ran.stderr
    decisions = ran.decisions
    assert decisions.pop("line 3").startswith("REJECTED")
    assert decisions == {
        "line 4": "REJECTED:wrong-result",
        "line 5": "KEPT",
        "line 6": "REJECTED:run-failed",
    }
    project.run_command("demo", ".").assert_error("directory-not-empty")


@pytest.mark.real_processes
def test_version_schema_and_help_import_nothing_heavy(project):
    assert project.run_command("--version").stdout == f"acf-gate {__version__}\n"
    assert "targets" in json.loads(project.run_command("schema").stdout)["properties"]
    command = [sys.executable, "-X", "importtime", "-m", "validator", "run", "--help"]
    completed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--threshold" in completed.stdout and not re.search(
        r"numpy|pydantic|rich|github", completed.stderr
    )


@pytest.mark.parametrize(("typed", "expected"), [("doc", "doctor"), ("run --thre", "--threshold")])
def test_bash_completion(project, typed, expected):
    script = project.run_command("completion", "bash").stdout
    words = f"COMP_WORDS=(acf-gate {typed}); COMP_CWORD={len(typed.split())}"
    script += f'\n{words}; _shtab_acf_gate; echo "${{COMPREPLY[@]}}"'
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == [expected]

"""The action's entry point: parse its inputs and run the workflow command."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from validator.commands.workflow import run_workflow_command
from validator.commands.workflow_summary import run_reported_job
from validator.github.event import get_workflow_file
from validator.settings.load import Options
from validator.system import process
from validator.system.diagnostics import configure_logging
from validator.system.secret_sources import register_substituted_secrets

OWN_INPUTS = {
    "github-token": "Token that comments, commits and posts statuses",
    "command": "run (the default); or plan, measure or publish, for a job matrix; or retune; or "
    "retune-plan, retune-search or retune-publish, for a job matrix",
    "config": "Settings file (default: acf-gate.toml)",
    "target": "Only these targets, separated by commas (default: all)",
    "name": "Makes the status acf-gate/NAME, for independent jobs on one pull request",
    "deadline": "For retune-search: the `deadline` of its shard",
}
TEXT_INPUTS = ("setup", "build", "benchmark", "check", "notes")  # copied to reports and logs
OUTPUTS = {
    "verdict": "pass, fail or error",
    "gain": "The winner's gain (0.04 is 4% faster), if one target was measured",
    "gain-low": "The lower end of its interval",
    "gain-high": "The upper end of its interval",
    "commit": "The commit that the gate made, if any",
    "report-dir": "The directory with evidence and reports",
    "results": "A JSON list with each measured target's verdict, hash, gain and interval, and "
    "its comparison with the base",
    "outdated": "The measured targets whose ACF no longer applies, separated by commas",
    "slower": "The measured targets that are slower than the base, separated by commas",
    "pull-request": "The number of retune's open pull request, if any",
    "due": "true if any target needs measuring",
    "matrix": "Those targets, as JSON for strategy.matrix: each shard has `target`, `artifact` "
    "and perhaps `runs-on`",
}


def read_inputs() -> dict[str, str]:
    """Return the non-empty inputs: JSON from the native action, or a container's INPUT_*."""
    inputs = json.loads(os.environ.get("ACF_GATE_INPUTS") or "{}") or {
        name.removeprefix("INPUT_").lower(): value
        for name, value in os.environ.items()
        if name.startswith("INPUT_")
    }
    return {key: value.strip() for key, value in inputs.items() if value and value.strip()}


def main(start: process.CommandRunner = process.run_command) -> int:
    """Run the action, and return its exit status. `start` runs each arm's commands."""
    configure_logging(verbose=os.environ.get("RUNNER_DEBUG") == "1")
    inputs = read_inputs()
    controls = {key: inputs.pop(key, "") for key in OWN_INPUTS}
    options = Options(inputs, controls["config"], re.findall(r"[^\s,]+", controls["target"]))
    root = Path(os.environ.get("GITHUB_WORKSPACE", "."))
    with suppress(OSError):  # a required workflow's file is in another repository
        workflow_text = (root / get_workflow_file(os.environ)).read_text(errors="replace")
        register_substituted_secrets((inputs.get(key, "") for key in TEXT_INPUTS), workflow_text)
    command = controls["command"] or "run"
    token = controls["github-token"]
    if command.startswith("retune"):
        from validator.commands.retune_workflow import run_retune_job

        deadline = controls["deadline"]
        return run_reported_job(
            root, lambda: run_retune_job(command, root, options, deadline, token, start)
        )
    return run_workflow_command(command, root, options, controls["name"], token, start)

"""Render the workflows. The gate's has a job matrix if the targets need several runners."""

import re
from collections.abc import Sequence
from pathlib import Path

from validator.commands.arguments import PLACEHOLDER_ACTION
from validator.errors import GateError
from validator.settings.fields import Target
from validator.system import git
from validator.system.templating import read_template

GATE_WORKFLOW = ".github/workflows/acf-gate.yml"
RETUNE_WORKFLOW = ".github/workflows/acf-gate-retune.yml"


def needs_matrix(targets: Sequence[Target]) -> bool:
    """Return whether a target sets `runs-on`, or the targets are for different GPUs."""
    gpus = {frozenset(target.settings.gpu) for target in targets if target.settings.gpu}
    return len(gpus) > 1 or any(target.settings.runs_on for target in targets)


def render_workflows(root: Path, targets: Sequence[Target], action: str) -> dict[str, str]:
    """Return the workflows by path, using the native action of the repository in `action`."""
    if not re.fullmatch(r"[\w./-]+@[\w./-]+|\./[\w./-]*", action):
        raise GateError(
            "invalid-argument", f"--action is {action!r}.", "Give it as owner/repository@ref."
        )
    gate = read_template("init/matrix.yml" if needs_matrix(targets) else "init/workflow.yml")
    default_branch = git.get_default_branch(root)
    if re.fullmatch(r"[\w./-]+", default_branch):  # GitHub reads other characters as patterns
        gate = gate.replace("[main, master]", f'["{default_branch}"]')
    placeholder, native = map(_format_native_action, (PLACEHOLDER_ACTION, action))
    texts = {GATE_WORKFLOW: gate, RETUNE_WORKFLOW: read_template("init/retune.yml")}
    return {path: text.replace(placeholder, native) for path, text in texts.items()}


def _format_native_action(action: str) -> str:
    path, separator, ref = action.partition("@")
    return f"{path.rstrip('/').removesuffix('/native')}/native{separator}{ref}"

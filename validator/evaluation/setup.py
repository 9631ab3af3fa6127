"""What precedes a target's first build: registering its secrets, and running `setup`."""

from functools import cache
from pathlib import Path

from validator.errors import GateError
from validator.model.reasons import Reason
from validator.settings.fields import Target
from validator.system import process
from validator.system.commands import classify_failure
from validator.system.secret_sources import register_command_secrets, register_secret_files


def register_target_secrets(target: Target) -> None:
    """Mask, in all later output, the secrets that the commands of `target` contain."""
    settings = target.settings
    register_command_secrets([settings.setup, settings.build, settings.benchmark, settings.check])


@cache
def run_setup(root: Path, command: str, timeout: float) -> None:
    """Run `command` in the user's tree `root`, once for all targets that share it."""
    command_result = process.run_command(command, root, timeout)
    register_secret_files(root)  # it may have written some
    if failure := classify_failure(command_result, "setup", Reason.BUILD_FAILED):
        raise GateError(
            "setup-failed",
            failure.message,
            "Make it work from the repository root.",
            failure.output,
        )

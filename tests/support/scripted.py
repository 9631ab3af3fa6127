"""The gate and the scripted kernel inside the test's own process, for speed."""

import contextlib
import io
import os
import time
import traceback
from functools import cache, partial
from pathlib import Path
from unittest import mock

from tests.support.project import KERNEL, CommandResult, Project
from validator import cli, redact
from validator.system import process

compile_kernel = cache(partial(compile, filename="kernel.py", mode="exec"))


def run_scripted_command(command, cwd, timeout, environment):
    """Replaces `process.run_command`. Any command but the kernel's is really run."""
    step = command.removeprefix(f"{KERNEL} ")
    if step not in ("build", "benchmark", "check"):
        return process.run_command(command, cwd, timeout, environment)
    stdout, status, stderr, start_time = io.StringIO(), 0, "", time.monotonic()
    names = {
        "SCRIPTED": (step, dict(environment)),
        "print": partial(print, file=stdout),
        "open": lambda path, *mode: Path(cwd, path).open(*mode),  # noqa: SIM115
    }
    try:
        exec(compile_kernel(Path(cwd, "kernel.py").read_text()), names)
    except SystemExit as stop:
        status, stderr = (1, stop.code) if isinstance(stop.code, str) else (stop.code or 0, "")
    except Exception:
        status, stderr = 1, traceback.format_exc()
    outputs = stdout.getvalue().encode(), stderr.encode()
    return process.CommandResult(int(status), *outputs, time.monotonic() - start_time)


@contextlib.contextmanager
def simulate_process(directory, environment):
    """Yield what is printed on stdout and on stderr."""
    redact.clear_caches()
    with (
        contextlib.chdir(directory),
        mock.patch.object(redact, "_registered_variables", set()),
        mock.patch.dict(os.environ, environment, clear=True),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        yield stdout, stderr


class ScriptedProject(Project):
    def run_command(self, *arguments):
        with simulate_process(self.root, self.environment) as (stdout, stderr):
            try:
                status = cli.main(arguments, run_scripted_command)
            except SystemExit as stop:
                status = stop.code
        return CommandResult(status, stdout.getvalue(), stderr.getvalue())

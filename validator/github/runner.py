"""The Actions runner interface: outputs, the job summary, annotations and file ownership."""

import os
import secrets
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

MAX_SUMMARY_BYTES = 2**20 - 1024  # the runner drops a summary over 1 MiB
CONTAINER_HOME = Path("/github/home")


def _append_to_file(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(text)


def _emit_command(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def set_outputs(outputs: Mapping[str, str]) -> None:
    """Set the step's `outputs`."""
    delimiter = secrets.token_hex(16)
    lines = (f"{name}<<{delimiter}\n{value}\n{delimiter}\n" for name, value in outputs.items())
    _append_to_file("GITHUB_OUTPUT", "".join(lines))


def add_summary(markdown: str) -> None:
    """Append `markdown` to the job's summary page."""
    _append_to_file("GITHUB_STEP_SUMMARY", markdown)


def add_annotation(level: str, message: str) -> None:
    """Show `message` on the run's page. `level` is error, warning or notice."""
    escaped = message[:3000].replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    _emit_command(f"::{level} title=acf-gate::{escaped}")


@contextmanager
def disable_workflow_commands() -> Iterator[None]:
    """Prevent the runner from interpreting output in this context as workflow commands.

    The runner reads stdout and stderr separately, so stdout is redirected to stderr.
    """
    token = secrets.token_hex(16)
    _emit_command(f"::stop-commands::{token}")
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _emit_command(f"\n::{token}::")


@contextmanager
def restore_file_ownership(workspace: Path) -> Iterator[None]:
    """On exit, chown new files to the owner of `workspace`: root's break the next checkout."""
    owner, start_time = workspace.stat(), time.time() - 2
    try:
        yield
    finally:
        roots = (workspace, CONTAINER_HOME) if os.geteuid() == 0 and owner.st_uid else ()
        for directory, directories, files in (entry for root in roots for entry in os.walk(root)):
            for path in (Path(directory, name) for name in directories + files):
                with suppress(OSError):
                    if (stat := path.lstat()).st_uid == 0 and stat.st_ctime >= start_time:
                        os.lchown(path, owner.st_uid, owner.st_gid)

"""Run commands. Each gets its own process group, which is killed when the command exits."""

import logging
import os
import secrets
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Protocol

from validator.errors import GateError, Interrupted
from validator.redact import mask_output, remove_credentials
from validator.site.acf_gate_sandbox import LANDLOCK, enter_sandbox, read_specification
from validator.system.files import MIB
from validator.system.orphans import COMMAND_ID_VARIABLE, group_guard, kill_descendants, kill_group
from validator.system.shell import build_shell_arguments

MAX_OUTPUT_BYTES = 64 * MIB  # on each of stdout and stderr
TAIL_CHARACTERS = 2000
POLL_SECONDS = 0.05
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
HIDDEN_VALUE_PREFIXES = ("GIT_CONFIG_VALUE_", "ACF_GATE_PADDING")

logger = logging.getLogger(__name__)
_stopping = threading.Event()


@dataclass(frozen=True)
class CommandResult:
    """A command's exit status and output."""

    status: int
    stdout: bytes
    stderr: bytes
    seconds: float
    timed_out: bool = False
    exceeded_output_limit: bool = False

    @property
    def ok(self) -> bool:
        """Return whether it exited with status 0, within the time and output limits."""
        return self.status == 0 and not self.timed_out and not self.exceeded_output_limit

    @property
    def crashed(self) -> bool:
        """Return whether a signal killed it, which a shell reports as 128 plus its number."""
        return self.status < 0 or 128 < self.status < 160

    @property
    def text(self) -> str:
        """Return `stdout` as text."""
        return self.stdout.decode(errors="replace")

    @property
    def tail(self) -> str:
        """Return the end of `stdout` and of `stderr`, with secrets masked."""
        # Masked before the last truncation, which could otherwise leave half of a token.
        ends = (data[-8 * TAIL_CHARACTERS :] for data in (self.stdout, self.stderr))
        texts = [mask_output(end.decode(errors="replace")).strip() for end in ends]
        return "\n".join(text[-TAIL_CHARACTERS:] for text in texts if text)


# Runs one of an arm's commands, given its working directory, timeout and environment.
CommandRunner = Callable[[str, Path, float, Mapping[str, str]], CommandResult]


class ChildProcess(Protocol):
    """A running command, which leads a process group."""

    pid: int

    def wait(self) -> int:
        """Wait for it to exit, and return its status, which is negative for a signal."""


def run_command(
    command: str | Sequence[str],
    cwd: Path,
    timeout: float = 60,
    environment: Mapping[str, str] | None = None,
) -> CommandResult:
    """Run `command` to its end, in the sandbox that `environment` specifies, if any.

    A string runs through bash; a sequence of arguments does not.
    """
    variables = remove_credentials(os.environ) if environment is None else environment
    sandbox = read_specification(variables)

    def enter_child_sandbox() -> None:
        try:
            enter_sandbox(sandbox)
        except OSError as error:
            os.write(2, os.fsencode(str(error)))  # Popen drops the exception's message
            raise

    def spawn_child(stdout: IO[bytes], stderr: IO[bytes], command_id: str) -> ChildProcess:
        try:
            return subprocess.Popen(
                build_shell_arguments(command) if isinstance(command, str) else command,
                cwd=cwd,
                env={**variables, COMMAND_ID_VARIABLE: command_id},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                preexec_fn=enter_child_sandbox if sandbox else None,
            )
        except subprocess.SubprocessError:
            raise GateError(
                "isolation-unavailable",
                f"A command could not enter its sandbox: {os.fsdecode(_read_output(stderr))}.",
                "Leave the mounts of the tree and of TMPDIR unchanged during a run.",
            ) from None

    description = describe_command(command, cwd, variables)
    result = supervise_process(
        spawn_child, timeout, description, is_guarded=isinstance(command, str)
    )
    return _explain_denial(result, sandbox) if sandbox and not result.ok else result


def _explain_denial(result: CommandResult, sandbox: Mapping[str, Any]) -> CommandResult:
    """Return `result` with the cause and the remedy, if Landlock may have denied a write."""
    if sandbox["mechanism"] != LANDLOCK or b"ermission denied" not in result.stdout + result.stderr:
        return result
    explanation = (
        f"\nThis system forbids overlay mounts, so only `setup` can write in "
        f"{', '.join(sandbox['protected'])}, or create a file directly in their parent "
        "directories. Move that step to `setup`, or write to a relative path, $ACF_GATE_DIR or "
        "$TMPDIR."
    )
    return replace(result, stderr=result.stderr + os.fsencode(explanation))


def describe_command(
    command: str | Sequence[str], cwd: Path, environment: Mapping[str, str]
) -> str:
    """Return the masked command, directory and changed variables, if DEBUG logging is on."""
    if not logger.isEnabledFor(logging.DEBUG):
        return ""
    # git's variables carry the job's token in base64, and the padding is only noise.
    changes = [
        f"{name}={'***' if name.startswith(HIDDEN_VALUE_PREFIXES) else mask_output(value)}"
        for name, value in sorted(environment.items())
        if os.environ.get(name) != value
    ]
    changes += [f"-{name}" for name in sorted(os.environ.keys() - environment.keys())]
    text = mask_output(command if isinstance(command, str) else shlex.join(command))
    return f"{text!r} in {cwd} with {changes}"


def supervise_process(
    spawn: Callable[[IO[bytes], IO[bytes], str], ChildProcess],
    timeout: float,
    description: str,
    is_guarded: bool = True,
) -> CommandResult:
    """Wait for the command that `spawn` starts, given its output files and a command ID.

    `description` is for the log. If `is_guarded`, the command is killed even if the gate is.
    """
    if _stopping.is_set():
        raise Interrupted
    # Files, not pipes: a background child that keeps one open cannot make the gate wait.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        command_id, status = secrets.token_hex(8), -signal.SIGKILL.value
        start_time = time.monotonic()
        child = spawn(stdout, stderr, command_id)
        logger.debug("Process %d started: %s", child.pid, description)
        exited, timed_out = threading.Event(), False

        def exceeds_output_limit() -> bool:
            return any(
                os.fstat(file.fileno()).st_size > MAX_OUTPUT_BYTES for file in (stdout, stderr)
            )

        def enforce_limits() -> None:
            nonlocal timed_out
            while not exited.wait(POLL_SECONDS):
                timed_out = time.monotonic() - start_time > timeout
                if timed_out or exceeds_output_limit() or _stopping.is_set():
                    kill_group(child.pid)

        limit_thread = threading.Thread(target=enforce_limits, daemon=True)
        try:
            if is_guarded:
                group_guard.update_group(child.pid, is_running=True)
            limit_thread.start()
            status = child.wait()
            seconds = time.monotonic() - start_time
        finally:
            exited.set()
            kill_group(child.pid)
            # After a normal exit, any remaining process is an intended daemon, such as sccache's.
            if not 0 <= status <= 128:
                kill_descendants(command_id)
            if is_guarded:
                group_guard.update_group(child.pid, is_running=False)
            child.wait()
        limit_thread.join()
        logger.debug("Process %d exited with status %d after %.3f s", child.pid, status, seconds)
        outputs = _read_output(stdout), _read_output(stderr)
        return CommandResult(status, *outputs, seconds, timed_out, exceeds_output_limit())


def _read_output(file: IO[bytes]) -> bytes:
    size = os.fstat(file.fileno()).st_size
    byte_count = size if size <= MAX_OUTPUT_BYTES else MIB
    return os.pread(file.fileno(), byte_count, size - byte_count)


@contextmanager
def stop_on_signals() -> Iterator[None]:
    """Make the first stop signal kill all commands and raise. Later ones let cleanup finish."""

    def handle_signal(*_: object) -> None:
        if not _stopping.is_set():
            _stopping.set()
            raise Interrupted

    # A signal that the caller ignores, as nohup does, stays ignored.
    handled = [
        number for number in STOP_SIGNALS if number != signal.SIGHUP or not signal.getsignal(number)
    ]
    previous = {number: signal.signal(number, handle_signal) for number in handled}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        _stopping.clear()

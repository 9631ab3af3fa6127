"""The client of a fork server: requests a fork and supervises the child."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from validator.forkserver.command import ForkError, PythonCommand
from validator.system import process
from validator.system.orphans import COMMAND_ID_VARIABLE


@dataclass(frozen=True)
class ForkClient:
    """A picklable handle to the server in `directory`, usable from any local process."""

    directory: Path

    @property
    def placeholder_directory(self) -> Path:
        """The target of the server's per-arm variables. A file there means a stale cached path."""
        return self.directory / "placeholder"

    @property
    def log_path(self) -> Path:
        """The server's stdout and stderr."""
        return self.directory / "log"

    @contextmanager
    def open_address(self) -> Iterator[str]:
        """Yield the socket's address through a descriptor, since `sun_path` holds 108 bytes."""
        descriptor = os.open(self.directory, os.O_RDONLY)
        try:
            yield f"/proc/self/fd/{descriptor}/socket"
        finally:
            os.close(descriptor)

    def run_command(
        self, command: PythonCommand, timeout: float, description: str
    ) -> process.CommandResult:
        """Fork `command` and return its result. Raise ForkError if the fork is invalid."""
        words = [*command.interpreter, *command.arguments]
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:

            def spawn_child(stdout: IO[bytes], stderr: IO[bytes], command_id: str) -> _ForkedChild:
                request = {
                    "directory": str(command.directory),
                    "environment": command.environment | {COMMAND_ID_VARIABLE: command_id},
                    "arguments": command.arguments,
                    "original_arguments": words,
                }
                connection.settimeout(timeout)
                with self.open_address() as address:
                    connection.connect(address)
                socket.send_fds(connection, [b" "], [stdout.fileno(), stderr.fileno()])
                connection.sendall(json.dumps(request).encode() + b"\n")
                child = _ForkedChild(int(replies.readline()), replies)
                connection.settimeout(None)
                return child

            try:
                result = process.supervise_process(spawn_child, timeout, f"{description} (forked)")
            except ConnectionError, FileNotFoundError, TimeoutError, ValueError:
                lines = self.log_path.read_text(errors="replace").strip().splitlines()
                raise ForkError(lines[-1][:300] if lines else "the fork server exited") from None
        if any(path.is_file() for path in self.placeholder_directory.rglob("*")):
            raise ForkError("a library keeps the cache directory that it read at import time")
        return result


@dataclass
class _ForkedChild:
    """A child of the server, which reports its exit in one line of `replies`."""

    pid: int
    replies: IO[bytes]
    exit_line: bytes = b""

    def wait(self) -> int:
        self.exit_line = self.exit_line or self.replies.readline()
        status, reason = json.loads(self.exit_line)
        if reason:
            raise ForkError(f"the command {reason}")
        return int(status)

"""Kill a command's descendants, even if they left its process group or the gate is killed."""

import os
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

COMMAND_ID_VARIABLE = "ACF_GATE_COMMAND"  # a variable that all of one command's processes inherit
# This outlives a gate that receives SIGKILL, reads EOF, and kills the groups on the last line.
WATCHDOG_SCRIPT = 'while read -r line; do groups=$line; done; [ -z "$groups" ] || kill -9 $groups'


def kill_group(leader: int) -> None:
    """Kill the process group of `leader`, if it still exists."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def kill_descendants(command_id: str) -> None:
    """Kill every process that inherited `command_id` in COMMAND_ID_VARIABLE."""
    entry = f"{COMMAND_ID_VARIABLE}={command_id}\0".encode()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if entry in (process / "environ").read_bytes():
                os.kill(int(process.name), signal.SIGKILL)


class _ProcessGroupGuard:
    """Sends the list of running process groups to a watchdog process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._groups: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def update_group(self, leader: int, is_running: bool) -> None:
        """Record that the group of `leader` has started or exited."""
        with self._lock:
            self._groups = self._groups | {leader} if is_running else self._groups - {leader}
            if self._process is None or self._process.poll() is not None:
                self._process = subprocess.Popen(
                    WATCHDOG_SCRIPT,
                    shell=True,
                    env={},
                    cwd="/",
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            assert self._process.stdin
            self._process.stdin.write(b" ".join(b"-%d" % group for group in self._groups) + b"\n")

    def reset_after_fork(self) -> None:
        """Close a forked child's copy of the pipe, so that the watchdog can read EOF."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
        self._lock, self._groups, self._process = threading.Lock(), set(), None


group_guard = _ProcessGroupGuard()
os.register_at_fork(after_in_child=group_guard.reset_after_fork)

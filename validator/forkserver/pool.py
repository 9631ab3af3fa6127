"""Fork server processes, and the pool that gives each measured pair a server of its own.

Children inherit their server's hash seed and address layout, which can change a score. Pairs that
shared a server would be correlated, and the signed-rank test requires independent pairs.
"""

import json
import os
import re
import socket
import subprocess
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from validator.forkserver.client import ForkClient
from validator.forkserver.command import PythonCommand
from validator.site import acf_gate_sandbox
from validator.site.sitecustomize import add_hook_to_environment
from validator.system.orphans import kill_group

MAX_SERVER_COUNT = 10  # the pairs before the first interim analysis
MEMORY_SHARE = 0.25  # of the available memory, for all servers of a pool
CGROUP_ROOT = Path("/sys/fs/cgroup")
IMPORT_DIRECTORIES = [str(Path(path).parent) for path in (__file__, acf_gate_sandbox.__file__)]
# The server's own imports must resolve before `sys.path` changes, also under `-X lazy_imports=all`.
BOOTSTRAP = """\
import sys
startup_modules = set(sys.modules)
if not getattr(sys.flags, "safe_path", sys.flags.isolated):
    del sys.path[0]
lazy_mode = getattr(sys, "get_lazy_imports", lambda: "normal")()
if lazy_mode == "all":
    sys.set_lazy_imports("normal")
sys.path[:0] = {directories!r}
import acf_gate_forkserver, acf_gate_sandbox
del sys.path[:2]
from acf_gate_forkserver import server
if lazy_mode == "all":
    sys.set_lazy_imports("all")
server.run_server(startup_modules, *{arguments!r})
"""


class ServerProcess:
    """A server that starts importing `modules` at once. If it fails, its client raises ForkError.

    `private_variables` name the per-arm directories.
    """

    def __init__(
        self,
        command: PythonCommand,
        modules: list[str],
        private_variables: Sequence[str],
        directory: Path,
        triton_key: str,
    ) -> None:
        self.client = client = ForkClient(directory)
        self._process: subprocess.Popen[bytes] | None = None
        directory.mkdir(parents=True)
        placeholders = {
            name: str(client.placeholder_directory / name) for name in private_variables
        }
        # The server exits when this channel closes, so it cannot outlive the gate.
        self._channel, server_end = socket.socketpair()
        with (
            server_end,
            socket.socket(socket.AF_UNIX) as listener,
            client.log_path.open("w") as log,
        ):
            with client.open_address() as address:
                listener.bind(address)
            listener.listen(64)
            descriptors = [listener.fileno(), server_end.fileno()]
            arguments = [modules, triton_key, str(directory), descriptors]
            bootstrap = BOOTSTRAP.format(directories=IMPORT_DIRECTORIES, arguments=arguments)
            try:
                self._process = subprocess.Popen(
                    [*command.interpreter, "-c", bootstrap],
                    cwd=command.directory,
                    env=add_hook_to_environment(command.environment) | placeholders,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=descriptors,
                    start_new_session=True,
                )
            except OSError as error:
                print(error, file=log)

    def wait_until_ready(self, timeout: float) -> tuple[int, str]:
        """Wait for the imports to end. Return the private memory in bytes, and Triton's key."""
        self._channel.settimeout(timeout)
        with suppress(OSError, ValueError), self._channel.makefile("rb") as replies:
            memory_size, triton_key = json.loads(replies.readline())
            return memory_size, triton_key
        # The channel can close before the traceback is in the log, so wait for the exit.
        with suppress(subprocess.TimeoutExpired):
            if self._process:
                self._process.wait(min(timeout, 10))
        self.stop()
        return 0, ""

    def stop(self) -> None:
        """Kill the server and reap it."""
        if self._process and self._process.returncode is None:
            kill_group(self._process.pid)
            self._process.wait()
        self._channel.close()


class ServerPool:
    """Servers that `start` creates, given a directory and Triton's key.

    No method returns while a server is importing.
    """

    def __init__(
        self, start: Callable[[Path, str], ServerProcess], directory: Path, timeout: float
    ) -> None:
        self._start_server, self._directory, self._timeout = start, directory, timeout
        self._used: deque[ServerProcess] = deque()
        self._unused: list[ServerProcess] = []
        self._indices = count()
        self._capacity, self._triton_key = 1, ""
        self._owner_pid = os.getpid()

    def select_unused(self) -> ForkClient:
        """Return a server that has forked nothing, starting a batch if there is none."""
        if not self._unused:
            self._start_batch()
        self._used.append(self._unused.pop())
        return self._used[-1].client

    def select_used(self) -> ForkClient:
        """Return the used servers in rotation, so that the soak covers several hash seeds."""
        self._used.rotate(-1)
        return self._used[-1].client

    def _start_batch(self) -> None:
        """Start one server for each CPU: they import in about the time that one takes."""
        batch_size = min(os.process_cpu_count() or 1, self._capacity)
        while len(self._used) + batch_size > self._capacity:
            self._used.popleft().stop()
        for _ in range(batch_size):
            directory = self._directory / str(next(self._indices))
            self._unused.append(self._start_server(directory, self._triton_key))
        for server in self._unused:
            memory_size, self._triton_key = server.wait_until_ready(self._timeout)
        if memory_size and self._capacity == 1:
            affordable_count = int(MEMORY_SHARE * read_available_memory() / memory_size)
            self._capacity = max(1, min(affordable_count, MAX_SERVER_COUNT))

    def close(self) -> None:
        """Stop all servers. A forked copy of the pool leaves them to its parent."""
        if os.getpid() == self._owner_pid:
            for server in (*self._used, *self._unused):
                server.stop()


def read_available_memory() -> int:
    """Return `MemAvailable` in bytes, or the limit of an enclosing cgroup if that is lower."""
    meminfo = Path("/proc/meminfo").read_text()
    sizes = [1024 * int(size) for size in re.findall(r"MemAvailable: *(\d+)", meminfo)]
    cgroup = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
    limit_paths = [ancestor / "memory.max" for ancestor in (cgroup, *cgroup.parents)]
    for path in (*limit_paths, Path("memory/memory.limit_in_bytes")):
        with suppress(OSError, ValueError):  # absent, or "max"
            sizes.append(int((CGROUP_ROOT / path).read_text()))
    return min(sizes, default=0)

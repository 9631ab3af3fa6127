"""The fork server: imports the libraries, then forks a child for each connection to its socket."""

from __future__ import annotations

import ctypes
import gc
import json
import mmap
import os
import select
import signal
import socket
import sys
import threading
import weakref
from contextlib import suppress
from typing import Any

from . import child
from .isolation import isolate_imports
from .preloaded import Preloader

CUDA_ERROR_NOT_INITIALIZED = 3
MAX_ERROR_BYTES = 1024


def run_server(
    startup_modules: set[str],
    modules: list[str],
    triton_key: str,
    directory: str,
    descriptors: list[int],
) -> None:
    """Preload `modules`, then serve. Every new interpreter has imported `startup_modules`.

    `descriptors` are the listening socket, and the channel that the gate closes to stop the server.
    """
    listener, channel = (socket.socket(fileno=descriptor) for descriptor in descriptors)
    channel.set_inheritable(False)
    environment = dict(os.environ)
    gc.disable()  # collection takes a tenth of a large import, and frees little
    with isolate_imports(directory):
        preloader = Preloader(modules, triton_key)
    names = ", ".join(modules)
    if _is_cuda_initialized():
        sys.exit(f"importing {names} initializes CUDA, which a forked process cannot use")
    if threading.active_count() > 1:
        sys.exit(f"importing {names} starts a thread, which a forked process would lack")
    imported_names = {name.partition(".")[0] for name in sys.modules} - startup_modules
    # What the libraries would release at exit belongs to the server, and every child needs it.
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
    gc.freeze()  # otherwise each child's collections would copy every page
    gc.enable()
    _send_reply(channel, [_read_private_memory(), preloader.triton_key])
    connection, error_buffer = _accept_connections(listener, channel)
    request = _receive_request(connection)
    child.run_child(request, error_buffer, environment, preloader, imported_names)


def _send_reply(connection: socket.socket, value: object) -> None:
    connection.sendall(json.dumps(value).encode() + b"\n")


def _is_cuda_initialized() -> bool:
    """Query the driver, since a library can initialize it without a framework's knowledge."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != CUDA_ERROR_NOT_INITIALIZED)


def _read_private_memory() -> int:
    """Return the resident bytes that this process does not share with other servers."""
    with open("/proc/self/statm") as file:
        resident_pages, shared_pages = map(int, file.read().split()[1:3])
    return (resident_pages - shared_pages) * mmap.PAGESIZE


def _accept_connections(
    listener: socket.socket, channel: socket.socket
) -> tuple[socket.socket, mmap.mmap]:
    """Fork for each connection, and report how each child exits.

    Return, in a child only, its connection and the shared memory for why its fork is invalid.
    """
    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wakeup_writer.fileno())
    children: dict[int, tuple[socket.socket, mmap.mmap]] = {}  # by pid
    poller = select.poll()
    for source in (listener, wakeup_reader, channel):
        poller.register(source, select.POLLIN)
    while True:
        ready = dict(poller.poll())
        if channel.fileno() in ready:
            os._exit(0)
        if wakeup_reader.fileno() in ready:
            wakeup_reader.recv(4096)
        for pid in list(children):
            exited_pid, status = os.waitpid(pid, os.WNOHANG)
            if exited_pid:
                connection, error_buffer = children.pop(pid)
                reason = error_buffer[:].rstrip(b"\0").decode(errors="replace")
                with connection, suppress(OSError):
                    _send_reply(connection, [os.waitstatus_to_exitcode(status), reason])
        if listener.fileno() in ready:
            accepted = listener.accept()[0], mmap.mmap(-1, MAX_ERROR_BYTES)
            if not (pid := os.fork()):
                break
            children[pid] = accepted
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    connections = (connection for connection, _ in children.values())
    for inherited_socket in (listener, channel, wakeup_reader, wakeup_writer, *connections):
        inherited_socket.close()
    return accepted


def _receive_request(connection: socket.socket) -> dict[str, Any]:
    """Adopt the client's stdout and stderr, report the process group, and return the request."""
    with connection, connection.makefile("rb") as lines:
        for standard, received in enumerate(socket.recv_fds(connection, 1, 2)[1], start=1):
            os.dup2(received, standard)
            os.close(received)
        request: dict[str, Any] = json.loads(lines.readline())
        os.setsid()
        _send_reply(connection, os.getpid())
    return request

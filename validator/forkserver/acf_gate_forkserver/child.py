"""A forked child: becomes the command, and exits as an interpreter does, minus library teardown."""

from __future__ import annotations

import atexit
import builtins
import ctypes
import gc
import io
import mmap
import os
import random
import runpy
import signal
import sys
import tempfile
import threading
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NoReturn

from .isolation import InvalidForkError, enter_arm_sandbox
from .preloaded import Preloader

# For the ptxas wrapper: /proc has no complete path for what the server's own sandbox mapped.
PACKAGES_VARIABLE = "ACF_LOADER_PACKAGES"
FLUSH_FAILED_STATUS = 120  # as in CPython
_heap_padding: list[Any] = []


def run_child(
    request: dict[str, Any],
    error_buffer: mmap.mmap,
    server_environment: dict[str, str],
    preloader: Preloader,
    imported_names: set[str],
) -> NoReturn:
    """Run the command in `request`. If a fork would differ, write the reason to `error_buffer`."""

    def abort_fork(reason: str) -> NoReturn:
        error_buffer.write(reason.encode(errors="replace")[: len(error_buffer)])
        os._exit(1)

    try:
        enter_arm_sandbox(request["environment"], preloader.loaded_files)
        _apply_request(request)
        _adopt_environment(server_environment, preloader)
        _insert_script_directory(imported_names)
    except InvalidForkError as error:
        abort_fork(str(error))
    except Exception as error:  # not caused by the command
        abort_fork(f"could not be forked ({error!r})")
    if "ACF_GATE_TARGET" in os.environ:
        directories = (os.path.realpath(os.path.dirname(path)) for path in preloader.get_paths())
        os.environ[PACKAGES_VARIABLE] = os.pathsep.join(directories)
    _randomize_heap()
    preloader.monitor_imports(abort_fork)

    libc = ctypes.CDLL(None)
    # Exit handlers run in reverse order of registration. The command's handlers therefore run, and
    # those of the preloaded libraries, which spend 0.3 s freeing memory, do not.
    libc.on_exit(libc._exit, None)
    getattr(libc, "__cxa_atexit")(libc.fflush, None, None)
    inherited_modules = set(sys.modules) - {"__main__"}
    status = _execute_main()
    status = _finalize_interpreter(inherited_modules) or status
    if status < 0:
        signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    ctypes.PyDLL(None).exit(status & 0xFF)
    raise AssertionError


def _apply_request(request: dict[str, Any]) -> None:
    """Set the command's working directory, environment and arguments."""
    os.chdir(request["directory"])
    sys.path_importer_cache.clear()  # `build` may have installed packages into the arm's overlay
    tempfile.tempdir = None
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.argv = list(request["arguments"])
    if hasattr(sys, "orig_argv"):
        sys.orig_argv = request["original_arguments"]


def _adopt_environment(server_environment: dict[str, str], preloader: Preloader) -> None:
    """Redirect imports to the arm's tree. Raise if the server's state does not fit the arm."""
    # The hook is absent under -E or -I, as it is in a new process.
    hook, environment = getattr(sys, "acf_gate_hook", None), dict(os.environ)
    if hook and hook.TREE_VARIABLE in environment:
        root, arm_tree = environment[hook.TREE_VARIABLE].split("\n")
        server_tree = server_environment.get(hook.TREE_VARIABLE, root).split("\n")[-1]
        if server_tree != arm_tree and any(
            hook.relocate(path, server_tree, arm_tree) != path for path in preloader.get_paths()
        ):
            raise InvalidForkError("imports a preloaded library from the arm's tree")
        hook.redirect(server_tree, arm_tree)
        entries = server_environment["PYTHONPATH"].split(os.pathsep)
        relocated = (hook.relocate(entry, server_tree, arm_tree) for entry in entries)
        server_environment = {**server_environment, "PYTHONPATH": os.pathsep.join(relocated)}
    if hook:
        environment = hook.add_hook_to_environment(environment)
    for name in sorted({name for name, _ in server_environment.items() ^ environment.items()}):
        is_read_at_startup = name.startswith("LD_") or (
            name.startswith("PYTHON") and not sys.flags.ignore_environment
        )
        if is_read_at_startup or name in preloader.variables_read:
            raise InvalidForkError(f"needs its own {name}, which is read at startup or import time")


def _insert_script_directory(imported_names: set[str]) -> None:
    """Set `sys.path[0]`. Raise if a file there shadows one of `imported_names`."""
    if getattr(sys.flags, "safe_path", sys.flags.isolated):
        return
    script = sys.argv[0]
    directory = os.getcwd() if script == "-m" else os.path.dirname(os.path.realpath(script))
    sys.path.insert(0, directory)
    for name in os.listdir(directory):
        is_package = os.path.exists(os.path.join(directory, name, "__init__.py"))
        if (name if is_package else name.endswith(".py") and name[:-3]) in imported_names:
            raise InvalidForkError(f"has its own {name}, which shadows a module of the server")


def _randomize_heap() -> None:
    """Offset later allocations, so that the children of one server differ in memory alignment."""
    _heap_padding.append(mmap.mmap(-1, mmap.PAGESIZE * random.randrange(1, 512)))
    sizes = (random.randrange(16, 2**bit_count) for bit_count in (9, 9, 12, 14, 16, 16))
    _heap_padding.extend(map(bytearray, sizes))


def _execute_main() -> int:
    """Run `sys.argv` as `__main__`. Return the exit status, which is negative for a signal."""
    main_module = sys.modules["__main__"] = ModuleType("__main__")
    if "__mp_main__" in sys.modules:  # multiprocessing sets this alias once, when it is imported
        sys.modules["__mp_main__"] = main_module
    namespace = vars(main_module)
    namespace["__builtins__"] = builtins
    if sys.version_info < (3, 14):
        namespace["__annotations__"] = {}
    try:
        if sys.argv[0] == "-m":
            runpy._run_module_as_main(sys.argv.pop(1))  # type: ignore[attr-defined]
        else:
            path = os.path.join(os.getcwd(), sys.argv[0])
            loader = SourceFileLoader("__main__", path)
            namespace.update(__file__=path, __cached__=None, __loader__=loader)
            exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), namespace)
    except SystemExit as system_exit:
        if system_exit.code is None or isinstance(system_exit.code, int):
            return (system_exit.code or 0) & 0xFF
        print(system_exit.code, file=sys.stderr)
        return 1
    except BaseException as error:
        traceback = error.__traceback__ and error.__traceback__.tb_next  # omit this frame
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _finalize_interpreter(inherited_modules: set[str]) -> int:
    """Join threads, run exit handlers and release the command's objects. Return 0 on success."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    prefixes = (sys.prefix, sys.base_prefix)
    namespaces = [
        vars(module)
        for name, module in list(sys.modules.items())
        if name not in inherited_modules and type(module) is ModuleType
        if name == "__main__"
        or not (vars(module).get("__file__") or sys.prefix).startswith(prefixes)
    ]
    for namespace in namespaces:
        # Modules, classes and functions stay, since the objects' finalizers may use them.
        for name in [name for name, value in namespace.items() if not _is_code(name, value)]:
            namespace[name] = None
    gc.collect()
    # The server's objects are frozen, so this lists only the command's.
    for value in gc.get_objects():
        if issubclass(type(value), io.IOBase):
            with suppress(Exception):
                value.flush()
    try:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            if stream and not getattr(stream, "closed", False):
                stream.flush()
    except OSError:
        return FLUSH_FAILED_STATUS
    return 0


def _is_code(name: str, value: object) -> bool:
    code_types = (ModuleType, type, FunctionType, BuiltinFunctionType)
    return name.startswith("__") or issubclass(type(value), code_types)

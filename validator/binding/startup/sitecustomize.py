"""Records which Triton kernels a command launches. It runs in the user's Python, 3.9 and later.

Only a kernel's first launch is intercepted, so timings contain no observer code. Variables are read
when an event occurs, so each child of a fork server records to its own arm.
"""
# ruff: noqa: PTH100, PTH118, PTH120

from __future__ import annotations

import base64
import functools
import hashlib
import importlib.machinery
import importlib.util
import json
import os
import sys
from types import MethodType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DIRECTORY = os.path.dirname(os.path.abspath(__file__))
# A variable, so that the subprocesses of an autotuner inherit it.
AUTOTUNING_VARIABLE = "ACF_GATE_AUTOTUNING"
AUTOTUNER_METHODS = (
    ("triton.runtime.autotuner", "Autotuner", "_bench"),
    ("triton.runtime.autotuner", "Autotuner", "warmup"),
    ("torch._inductor.runtime.triton_heuristics", "CachingAutotuner", "bench"),
    ("torch._inductor.autotune_process", "BenchmarkRequest", "benchmark"),
    ("torch._inductor.scheduler", "Scheduler", "speedup_by_fusion"),
    ("helion.runtime.kernel", "BoundKernel", "autotune"),
    ("helion.autotuner.base_search", "BaseSearch", "autotune"),
)


def _execute_module(spec: Any) -> Any:
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _record_usage(owner: Any, usage: str, cache_key: str, name: str) -> None:
    """Log `usage` of a kernel, once for each object `owner` and compile log."""
    log_path = os.environ.get(loader.COMPILE_LOG_VARIABLE)
    recorded = vars(owner).setdefault("_acf_gate_events", set())
    if log_path and (log_path, usage, cache_key) not in recorded:
        recorded.add((log_path, usage, cache_key))
        loader.append_compile_event({"event": usage, "cache_key": cache_key, "name": name})


def _get_cache_key(kernel: Any) -> str:
    """Return the name of the kernel's cache directory, by which Inductor also knows it."""
    return base64.b32encode(bytes.fromhex(kernel.hash)).decode().rstrip("=")


def _save_metadata(kernel: Any) -> None:
    """Save what links a Triton cache entry to the wrapper's unit, for every command of the arm."""
    gate = loader._read_config().get("gate")
    if not gate or "cubin" not in kernel.asm:
        return
    names = getattr(getattr(kernel.src, "fn", None), "arg_names", ())
    constants = {
        "".join([names[path[0]], *(f"[{index}]" for index in path[1:])]): str(value)
        for path, value in getattr(kernel.src, "constants", {}).items()
    }
    for option in ("num_warps", "num_stages"):
        constants[option] = str(getattr(kernel.metadata, option, ""))
    metadata = {
        "cubin_sha256": hashlib.sha256(kernel.asm["cubin"]).hexdigest(),
        "constants": constants,
        "shared": kernel.metadata.shared,
        "triton_version": getattr(kernel.metadata, "triton_version", ""),
        "python_paths": [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)],
    }
    path = f"{gate['directory']}/triton/{_get_cache_key(kernel)}.json"
    loader._write_file(path, json.dumps(metadata).encode())


def _observe_triton(module: Any) -> None:
    kernel_class = module.CompiledKernel
    initialize, get_launcher = kernel_class.__init__, kernel_class.run.fget

    @functools.wraps(initialize)
    def initialize_and_record(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        _save_metadata(self)
        usage = "autotuned" if AUTOTUNING_VARIABLE in os.environ else "compiled"
        _record_usage(self, usage, _get_cache_key(self), self.name)

    class LauncherDescriptor:
        """Replaces the property `run`. The first launch hides it behind an instance attribute."""

        def __get__(self, kernel: Any, owner: Any = None) -> Any:
            if kernel is None:
                return self
            launcher = get_launcher(kernel)
            # Inductor reads `run` without launching, and a partial only raises OutOfResources.
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if caller.startswith("triton.") and not isinstance(launcher, functools.partial):
                usage = "autotuned" if AUTOTUNING_VARIABLE in os.environ else "launched"
                _record_usage(kernel, usage, _get_cache_key(kernel), kernel.name)
                if usage == "launched":
                    kernel.run = launcher
            return launcher

    kernel_class.__init__, kernel_class.run = initialize_and_record, LauncherDescriptor()


def _observe_inductor(module: Any) -> None:
    """Inductor's static launcher bypasses Triton, also when it loads a cubin from its cache."""
    autotuner_class = module.CachingAutotuner
    run, bench = autotuner_class.run, autotuner_class.bench

    def record(autotuner: Any, usage: str, launcher: Any) -> None:
        if cache_key := getattr(launcher, "cache_hash", None):
            _record_usage(
                autotuner, usage, cache_key, autotuner.inductor_meta.get("kernel_name", "")
            )

    @functools.wraps(run)
    def run_and_record(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = run(self, *args, **kwargs)
        if len(self.launchers) == 1:
            if AUTOTUNING_VARIABLE in os.environ or kwargs.get("benchmark_run"):
                record(self, "autotuned", self.launchers[0])
            else:
                record(self, "launched", self.launchers[0])
                self.run = MethodType(run, self)
        return result

    @functools.wraps(bench)
    def bench_and_record(self: Any, launcher: Any, *args: Any, **kwargs: Any) -> Any:
        record(self, "autotuned", launcher)
        return bench(self, launcher, *args, **kwargs)

    autotuner_class.run, autotuner_class.bench = run_and_record, bench_and_record
    set_state = getattr(getattr(module, "TritonCompileResult", None), "__setstate__", None)

    def set_state_without_launcher(self: Any, state: Any) -> None:
        """A worker's kernel arrives with `run` set to None, which would hide the descriptor."""
        set_state(self, state)  # type: ignore[misc]
        vars(self.kernel).pop("run", None)

    if set_state:
        module.TritonCompileResult.__setstate__ = set_state_without_launcher


def _observe_workers(module: Any) -> None:
    """A worker's PYTHONPATH starts with the script's directory, which may hide this module."""
    create_environment = getattr(module, "python_subprocess_env", None)
    if create_environment is None:
        return

    @functools.wraps(create_environment)
    def create_observed_environment() -> dict[str, str]:
        environment = create_environment()
        return {**environment, "PYTHONPATH": DIRECTORY + os.pathsep + environment["PYTHONPATH"]}

    module.python_subprocess_env = create_observed_environment


def _observe_autotuner(class_name: str, method_name: str, module: Any) -> None:
    method = getattr(getattr(module, class_name, None), method_name, None)
    if method is None:
        return

    @functools.wraps(method)
    def call_as_autotuner(*args: Any, **kwargs: Any) -> Any:
        if AUTOTUNING_VARIABLE in os.environ:
            return method(*args, **kwargs)
        os.environ[AUTOTUNING_VARIABLE] = "1"
        try:
            return method(*args, **kwargs)
        finally:
            os.environ.pop(AUTOTUNING_VARIABLE, None)

    setattr(getattr(module, class_name), method_name, call_as_autotuner)


if __name__ == "sitecustomize":
    loader_path = os.path.join(DIRECTORY, "..", "..", "templates", "acf_loader.py")
    loader = _execute_module(importlib.util.spec_from_file_location("acf_gate_loader", loader_path))
    loader.call_after_import("triton.compiler.compiler", _observe_triton)
    loader.call_after_import("torch._inductor.runtime.triton_heuristics", _observe_inductor)
    loader.call_after_import("torch._inductor.utils", _observe_workers)
    for module_name, *names in AUTOTUNER_METHODS:
        loader.call_after_import(module_name, functools.partial(_observe_autotuner, *names))
    # Run the module that this one hides. DIRECTORY stays in sys.path, from which Inductor builds
    # the PYTHONPATH of its workers.
    entries = [os.path.abspath(entry) for entry in sys.path]
    later_entries = entries[entries.index(DIRECTORY) :] if DIRECTORY in entries else entries
    search_path = [entry for entry in later_entries if entry != DIRECTORY]
    if hidden_spec := importlib.machinery.PathFinder.find_spec(__name__, search_path):
        _execute_module(hidden_spec)

"""Applies the ACFs that acf-gate validated, in production and under the gate alike.

    acf_loader.install(Path(__file__).parent / "tuning")    # before the first kernel compiles
    python acf_loader.py --exec tuning -- COMMAND           # for a build or any other command

Both put a wrapper in front of ptxas. It hashes the PTX, and passes an ACF only for a hash that the
ACF was validated for. `load` also returns a target's knobs. ACF_DISABLE=1 turns everything off.

This file has no dependencies and runs on Python 3.9 and later. The wrapper imports it for every
ptxas call, so modules that are slow to import are imported where they are used.
"""
# ruff: noqa: PTH100, PTH101, PTH103, PTH105, PTH108, PTH110, PTH111, PTH112, PTH113, PTH115
# ruff: noqa: PTH116, PTH118, PTH119, PTH120, PTH123, PTH207, PTH208, PTH211

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from _thread import RLock
from contextlib import suppress
from functools import cache, partial, wraps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
    from typing import Any

    Json = dict[str, Any]
    StrPath = str | os.PathLike[str]

LOADER_VERSION = 3
PROVENANCE = "best.provenance.json"
PROVENANCE_VERSIONS = (1, 2)
CONFIG_VARIABLE = "ACF_LOADER_CONFIG"  # the wrapper's configuration file
SESSION_VARIABLE = "ACF_LOADER_SESSION"  # shared by a process tree, which gets each warning once
COMPILE_LOG_VARIABLE = "ACF_GATE_COMPILE_LOG"
SELECTED_VARIABLE = "ACF_GATE_SOURCE_SELECTED"  # acf_apply names this source for the gated target
CACHE_TAG_VARIABLE = "TORCH_COMPILE_CACHE_KEY_TAG"
TRITON_PTXAS_NAMES = {
    "TRITON_PTXAS_PATH": "ptxas",
    "TRITON_PTXAS_BLACKWELL_PATH": "ptxas-blackwell",
}
_ACF_OPTION = "--apply-controls="
_DATA_ERRORS = (OSError, ValueError, LookupError, TypeError)
_SOURCE_PATH = os.path.abspath(globals().get("__file__", ""))
# One lock for the copies of this file in all packages, since they update the same variables.
_LOCK = vars(sys).setdefault("_acf_loader_lock", RLock())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LOCK._at_fork_reinit)


class Mismatch(RuntimeError):
    """With `strict`: the files, the GPU or the compiler are not those that were validated."""


# ==== Files and processes =========================================================================


def _read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write_file(path: str, content: bytes, mode: int = 0o644) -> str:
    """Give `path` its `content` and `mode`, atomically, and return `path`."""
    with suppress(OSError):
        if os.stat(path).st_mode & mode == mode and _read_file(path) == content:
            return path
    _create_directory(os.path.dirname(path))
    temporary_path = f"{path}.{os.urandom(8).hex()}.tmp"
    try:
        with open(temporary_path, "xb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(content)
        os.replace(temporary_path, path)
    except OSError:
        with suppress(OSError):
            os.unlink(temporary_path)
        raise
    return path


def _create_directory(path: str) -> None:
    """Create `path`. Root's is readable under any umask, for workers that drop privileges."""
    mode = 0o700 if os.getuid() else 0o755
    if not os.path.isdir(path):
        with suppress(FileExistsError):
            os.makedirs(path, mode)
            os.chmod(path, mode)


def _write_script(path: str, body: str) -> str:
    return _write_file(path, os.fsencode(f"#!/bin/sh\n{body}\n"), 0o755)


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_output(*command: str) -> str:
    """Return the output of `command`, or "" if it fails."""
    import subprocess

    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=60)
    except (OSError, ValueError, subprocess.SubprocessError):
        return ""


def _find_program(name: str, search_path: str | None = None) -> str:
    """Return the absolute path of a program, or "". Importing shutil for it would take 10 ms."""
    entries = os.environ.get("PATH", os.defpath) if search_path is None else search_path
    for directory in [""] if "/" in name else entries.split(":"):
        path = os.path.abspath(os.path.join(directory, name))
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return ""


def _warn(message: str, stack_level: int) -> None:
    import warnings

    warnings.warn(message, stacklevel=stack_level + 1)


def _is_owned(path: str) -> bool:
    try:
        return os.lstat(path).st_uid == os.getuid()
    except OSError:
        return False


def _create_user_directory(parents: Iterable[str | None], is_executable: bool = False) -> str:
    """Return a directory that only this user can write, in the first usable one of `parents`."""
    problems = []
    for parent in filter(None, parents):
        path = os.path.join(parent, f"acf-loader-{os.getuid()}")
        try:
            if not re.fullmatch(r"/[\w./-]+", path, re.ASCII):  # compiler options split at spaces
                raise OSError(f"{path} is relative or has special characters")
            _create_directory(path)
            if not _is_owned(path) or os.lstat(path).st_mode & 0o002:  # also true of a symlink
                raise OSError(f"another user can write to {path}")
            if not os.access(path, os.W_OK):
                raise OSError(f"{path} is read-only")
            if is_executable and os.statvfs(path).f_flag & getattr(os, "ST_NOEXEC", 0):
                raise OSError(f"{path} is mounted noexec")
        except OSError as error:
            problems.append(str(error))
        else:
            return path
    raise OSError(f"no directory is writable ({'; '.join(problems)}): set XDG_CACHE_HOME")


def _get_temporary_directories() -> list[str | None]:
    return [os.environ.get("TMPDIR"), "/tmp", os.environ.get("TRITON_CACHE_DIR"), "/dev/shm"]


def _create_cache_directory() -> str:
    """Return the directory for wrappers, preferably one that no temporary-file cleaner visits."""
    if gate := _read_config().get("gate"):
        return str(gate["directory"])
    # A worker that drops root's privileges cannot enter root's home directory.
    default_home = os.path.expanduser("~/.cache") if os.getuid() else "/var/cache"
    cache_home = os.environ.get("XDG_CACHE_HOME") or default_home
    parents = [] if "ACF_GATE_TARGET" in os.environ else [cache_home]
    return _create_user_directory([*parents, *_get_temporary_directories()], is_executable=True)


def store_acf(directory: str, content: bytes) -> str:
    """Return the path of a copy that is named by its hash, since caches key on an ACF's path."""
    return _write_file(os.path.join(directory, f"{_compute_sha256(content)}.acf"), content)


def call_after_import(module_name: str, callback: Callable[[Any], None]) -> None:
    """Call `callback` with the module `module_name`, now or as soon as it has been imported."""
    if module_name in sys.modules:
        callback(sys.modules[module_name])
        return

    class Finder:
        is_searching, is_pending = False, True

        def find_spec(self, name: str, *_: Any) -> Any:
            module = sys.modules.get(module_name) if self.is_pending else None
            if module and not getattr(module.__spec__, "_initializing", False):
                self.is_pending = False  # a fork server restores modules without importing them
                callback(module)
            if name != module_name or self.is_searching:
                return None
            import importlib.util

            self.is_searching = True
            try:
                spec: Any = importlib.util.find_spec(name)
            finally:
                self.is_searching = False
            if spec and hasattr(spec.loader, "exec_module"):
                execute = spec.loader.exec_module

                def execute_and_notify(module: Any) -> None:
                    self.is_pending &= module.__name__ != module_name
                    execute(module)
                    if module.__name__ == module_name:
                        callback(module)

                spec.loader.exec_module = execute_and_notify
            return spec

    sys.meta_path.insert(0, Finder())


# ==== The PTX hash ================================================================================
# Provenance version 2 stores these hashes: any change to their value needs a new version.

_PTX_NOISE = (
    rb'\.file[ \t]+\d+[ \t]+"[^\n]*',  # first, since a path may contain a comment delimiter
    rb"/(?:/[^\n]*|\*(?s:.*?)\*/)",
    rb"\.section\s+\.debug_\w+\s*\{[^}]*\}",
    rb"\.loc[ \t][^\n;]*",
    rb"\$L__(?:tmp|func_begin|func_end)\d+:",
    rb"\.version[ \t]+\d+\.\d+",
)
# Options that leave the machine code unchanged.
_IGNORED_OPTIONS = frozenset(
    "-v --verbose -m64 -lineinfo --generate-line-info -suppress-debug-info --suppress-debug-info "
    "-w --disable-warnings -Werror --warning-as-error -warn-spills --warn-on-spills "
    "-warn-lmem-usage --warn-on-local-memory-usage -warn-double-usage "
    "--warn-on-double-precision-use".split()
)


def normalize_symbols(text: bytes) -> tuple[bytes, list[bytes]]:
    """Return `text` without nvcc's module IDs, and the fragments that contained them.

    A module ID holds the source's name and a hash of its path. nvcc puts it, after a length, in
    the names of static symbols and anonymous namespaces.
    """
    fragments = []
    for prefix, replacement in ((b"_INTERNAL", b"9_INTERNAL"), (b"_GLOBAL__N_", b"12_GLOBAL__N_1")):
        pattern, position = re.compile(prefix + rb"_[0-9a-f]{8}_(\d+)_"), 0
        while match := pattern.search(text, position):
            start, minimum_length = match.start(), len(match[0]) + int(match[1])
            position = start + 1
            for digits in (text[start - 2 : start], text[start - 3 : start]):
                if digits.isdigit() and int(digits) >= minimum_length:
                    fragments.append(digits + text[start : start + int(digits)])
                    text = text.replace(fragments[-1], replacement)
                    position = start - len(digits)
                    break
    while match := re.search(rb"__nv_static_(\d+)_", text):
        fragments.append(text[match.start() : match.end() + int(match[1])])
        text = text.replace(fragments[-1], b"__nv_static")
    return text, fragments


def _remove_assert_locations(ptx: bytes) -> bytes:
    """Return `ptx` without the file, line and function that it passes to __assertfail."""
    pieces, symbols, end = [], set(), 0
    store = re.compile(rb"(st\.param\.b\d+ \[param([123])(?:\+0)?\], )([^;]+);")
    for call in re.finditer(rb"call(?:\.uni)? __assertfail,", ptx):
        start = max(end, ptx.rfind(b"{", end, call.start()))
        for match in store.finditer(ptx, start, call.start()):
            operand = match[3]
            if match[2] == b"2":
                if operand.isdigit():
                    pieces.append(ptx[end : match.start(3)])
                    end = match.end(3)
                continue
            position = match.start()
            while operand.startswith(b"%"):  # follow cvta and mov back to the string's symbol
                position = ptx.rfind(b" " + operand + b", ", 0, position)
                operand = ptx[position : ptx.find(b";", position)].rpartition(b" ")[2]
                operand = operand if position >= 0 else b""
            symbols.add(operand)
        pieces.append(ptx[end : call.end()])
        end = call.end()

    def remove_value(match: re.Match[bytes]) -> bytes:
        is_location = match[1] in symbols or match[1].startswith(b"assertFile_")
        return match[1] if is_location else match[0]

    ptx = b"".join([*pieces, ptx[end:]])
    return re.sub(rb"\.b8 ([\w$]+)\[\d+\] = \{[^}]*\}", remove_value, ptx)


class PtxasCall:
    """A ptxas command line, and the identity of the unit that it assembles.

    Raise ValueError unless `arguments` name one PTX file and an architecture.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        self.architecture, self.output_path, self.explicit_acf = "", "elf.o", ""
        self.options: list[str] = []  # all but the input and the output
        input_paths, hashed_options, remaining = [], [], iter(arguments)
        for argument in remaining:
            name, separator, value = argument.partition("=")
            if not argument.startswith("-") and argument.endswith(".ptx"):
                input_paths.append(argument)
            elif name in ("-o", "--output-file"):
                self.output_path = value if separator else next(remaining, "")
            elif name in ("-arch", "--gpu-name"):
                self.architecture = value if separator else next(remaining, "")
                self.options.append(f"{name}={self.architecture}")
            elif name in ("-apply-controls", "--apply-controls"):
                self.explicit_acf = value if separator else next(remaining, "")
            elif name in ("-optf", "--options-file"):
                value = value if separator else next(remaining, "")
                self.options.append(f"{name}={os.path.abspath(value)}")
                hashed_options += os.fsdecode(_read_file(value)).split()
            elif argument:
                self.options.append(argument)
                if argument not in _IGNORED_OPTIONS:
                    hashed_options += argument.split("=", 1)
        if len(input_paths) != 1 or not self.architecture:
            raise ValueError("the arguments do not name one PTX file and an architecture")
        self.input_path, self.ptx = input_paths[0], _read_file(input_paths[0])

        # Freeing a larger block raises glibc's trim threshold, so the copies below reuse pages.
        bytes(min(8 * len(self.ptx), 2**24))
        code = self.ptx
        for pattern in _PTX_NOISE:
            code = re.sub(pattern, b" ", code)
        code = code.translate(bytes.maketrans(b"\t\n\v\f\r", b"     ")).strip()
        code = re.sub(rb"   *", b" ", code.replace(b"  ", b" "))  # most runs have two spaces
        code, module_ids = normalize_symbols(code)
        if b"__assertfail" in code:
            code = _remove_assert_locations(code)
        self.ptx_sha256 = _compute_sha256(json.dumps(hashed_options).encode() + code)
        self.key = f"{self.architecture}-{self.ptx_sha256}"
        # A cubin is interchangeable only between units whose symbols have the same names.
        self.cubin_key = f"{self.key}-{_compute_sha256(b' '.join(module_ids))[:16]}"
        self.entries = [name.decode() for name in re.findall(rb"\.entry ([\w$]+)", code)]


def get_kernel_key(kernel: Mapping[str, Any]) -> str:
    """Return the `PtxasCall.key` of an element of the provenance's `bound_kernels`."""
    return f"{kernel['architecture']}-{kernel['ptx_sha256']}"


def lower_ptx_version(ptx: bytes, release: str) -> bytes:
    """Return `ptx` with a `.version` that the ptxas of CUDA `release` accepts."""
    major, minor = _parse_release(release)
    if major < 12:
        return ptx
    limit = (major - 4, minor - (major == 12 and minor >= 6))  # CUDA 12.6 kept PTX 8.5

    def lower(match: re.Match[bytes]) -> bytes:
        return b".version %d.%d" % min(limit, (int(match[1]), int(match[2])))

    return re.sub(rb"(?m)^\.version[ \t]+(\d+)\.(\d+)", lower, ptx, count=1)


def _parse_release(release: str) -> tuple[int, int]:
    major, _, minor = release.partition(".")
    return int(major or 0), int(minor or 0)


# ==== The ptxas wrapper ===========================================================================
# Its configuration has these keys:
#   targets          Records from `create_target`, with the `acf` path and the `ptxas` to use
#   bindings         For each kernel key, an index into `targets`
#   cache_key        A hash of what selects each kernel's cubin, for the compilers' caches
#   triton_defaults  The user's values of the variables in TRITON_PTXAS_NAMES
#   triton_bundle    The directory of the installing interpreter's Triton ptxas
#   gate             Under the gate: its `directory`, and pre-assembled `cubins` by `cubin_key`


def run_wrapper(config_path: str, compiler: str, arguments: list[str]) -> int:
    """Act as ptxas and return its exit status.

    `compiler` is the ptxas that nvcc would have run, or a key of TRITON_PTXAS_NAMES.
    """
    config = _read_config(config_path)
    frontend = "triton" if compiler in TRITON_PTXAS_NAMES else "nvcc"
    default_ptxas = _find_triton_ptxas(config, compiler) if frontend == "triton" else compiler
    if not default_ptxas:
        return 1  # for --version, which makes Triton fall back to its own ptxas
    call = None
    if config and not _is_disabled():
        if frontend == "triton" and arguments == ["--version"]:  # part of Triton's cache key
            version = _read_version(default_ptxas)
            output = f"{version}acf-loader {config['cache_key']}\n".encode()
            if version and config["gate"]:
                with suppress(OSError, KeyError):
                    _write_file(os.environ["ACF_LOADER_VERSION_FILE"], output)
            sys.stdout.buffer.write(output)
            return 0
        with suppress(OSError, ValueError):
            call = PtxasCall(arguments)
    if not call:
        os.execv(default_ptxas, [default_ptxas, *arguments])
    if compiler == "TRITON_PTXAS_PATH":
        default_ptxas = _find_inductor_ptxas(config, call) or default_ptxas

    target = _find_target(config, call)
    is_recorded = bool(config.get("gate") and os.environ.get(COMPILE_LOG_VARIABLE))
    if not target and not is_recorded:
        os.execv(default_ptxas, [default_ptxas, *arguments])
    # Only the verbose log has the spill sizes, which the gate reports.
    extra_options = ["-v"] if is_recorded and not {"-v", "--verbose"} & {*arguments} else []
    status, log, warn = 0, b"", None
    if target:
        status, log = _assemble_with_acf(config, call, target, extra_options)
        with suppress(OSError):
            outcome_path = _get_outcome_path(config_path, config, call.key)
            _write_file(outcome_path, b"failed" if status else b"applied")
        if status and not target["strict"]:
            reason = " ".join(log.decode(errors="replace").split())[-400:] or f"status {status}"
            warn = partial(_warn_once, config_path, target, frontend, reason)
            arguments = [word for word in arguments if not word.startswith(_ACF_OPTION)]
            target = None
    if not target:
        status, log = _run_ptxas([default_ptxas, *extra_options, *arguments])
    if warn and not status:  # otherwise the ACF is not what failed
        warn()
    if is_recorded and not status:
        _record_unit(config, call, frontend, target, log)
    if extra_options:
        log = re.sub(rb"(?m)^(?:ptxas info|\s+\d+ bytes stack frame).*\n", b"", log)
    sys.stderr.buffer.write(log)
    return status if status >= 0 else 128 - status


def _find_target(config: Json, call: PtxasCall) -> Json | None:
    """Return the target whose ACF applies to `call`. An ACF on the command line has priority."""
    targets: list[Json] = config["targets"]
    if not call.explicit_acf and call.key in config["bindings"]:
        return targets[int(config["bindings"][call.key])]
    for target in targets:
        if target["kernels"] or not target["acf"]:
            continue
        is_named = not call.explicit_acf and {*call.entries} & {*target.get("entries", ())}
        if is_named or target["acf"] == call.explicit_acf:
            return target
    return None


def _assemble_with_acf(
    config: Json, call: PtxasCall, target: Json, extra_options: list[str]
) -> tuple[int, bytes]:
    """Write `call.output_path` with the ACF of `target`. Return the exit status and the log."""
    ptx_path = f"{call.output_path}.{os.getpid()}.ptx"
    try:
        cubin_path = (config.get("gate") or {}).get("cubins", {}).get(call.cubin_key)
        if cubin_path and target.get("is_arm"):
            with open(call.output_path, "wb") as file:
                file.write(_read_file(cubin_path))
            return 0, b""
        if _compute_sha256(_read_file(target["acf"])) != target["sha256"]:
            raise ValueError(f"{target['acf']} is not the file that was validated")
        input_path, ptx = call.input_path, lower_ptx_version(call.ptx, target["release"])
        if ptx != call.ptx:
            with open(input_path := ptx_path, "wb") as file:
                file.write(ptx)
        options = [*extra_options, *call.options, _ACF_OPTION + target["acf"]]
        return _run_ptxas([target["ptxas"], *options, input_path, "-o", call.output_path])
    except (OSError, ValueError) as error:
        return 1, f"acf_loader: {error}\n".encode()
    finally:
        with suppress(OSError):
            os.unlink(ptx_path)


def _run_ptxas(command: list[str]) -> tuple[int, bytes]:
    """Return the exit status and the output of `command`, without importing subprocess."""
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as pipe:
        try:
            actions = [(os.POSIX_SPAWN_DUP2, write_end, stream) for stream in (1, 2)]
            pid = os.posix_spawn(command[0], command, os.environ, file_actions=actions)
        finally:
            os.close(write_end)
        log = pipe.read()
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), log


def _find_parent_library(suffix: str) -> str:
    """Return the path before `suffix` of a library that the calling process has loaded."""
    with suppress(OSError):
        maps = os.fsdecode(_read_file(f"/proc/{os.getppid()}/maps"))
        if (end := maps.find(suffix)) >= 0:
            path = maps[maps.index("/", maps.rfind("\n", 0, end) + 1) : end]
            # In a child of the gate's fork server, the mapping has only the end of the path.
            packages = os.environ.get("ACF_LOADER_PACKAGES", "").split(os.pathsep)
            path = next((package for package in packages if package.endswith(path)), path)
            return path if os.path.isdir(path) else ""
    return ""


def _find_triton_ptxas(config: Json, variable: str) -> str:
    """Return the ptxas that the calling Triton would use for `variable` without the wrapper."""
    if user_ptxas := config.get("triton_defaults", {}).get(variable):
        return str(user_ptxas)
    # The caller may run in another virtual environment than the process that wrote `config`.
    package = _find_parent_library("/_C/libtriton")
    directory = f"{package}/backends/nvidia/bin" if package else config.get("triton_bundle")
    path = f"{directory}/{TRITON_PTXAS_NAMES[variable]}"
    return path if os.access(path, os.X_OK) else ""


def _find_inductor_ptxas(config: Json, call: PtxasCall) -> str:
    """Return PyTorch's own ptxas, which Inductor selects if TRITON_PTXAS_PATH is unset, or ""."""
    is_generated = re.match(r"triton_(poi|red|per|tem|for|spl|unk)_", "".join(call.entries))
    if config["triton_defaults"].get("TRITON_PTXAS_PATH") or not is_generated:
        return ""
    package = _find_parent_library("/lib/libtorch_python.so")
    path = f"{package}/bin/ptxas"
    is_usable = package and os.access(path, os.X_OK)
    if is_usable and lower_ptx_version(call.ptx, _get_release(path)) == call.ptx:
        return path
    return ""


def _get_outcome_path(config_path: str, config: Json, key: str) -> str:
    return f"{os.path.dirname(os.path.dirname(config_path))}/outcomes/{config['cache_key']}-{key}"


def _warn_once(config_path: str, target: Json, frontend: str, reason: str) -> None:
    session = os.environ.get(SESSION_VARIABLE) or os.getppid()
    marker = f"{os.path.dirname(config_path)}/warned-{session}-{target['sha256']}"
    try:
        os.close(os.open(marker, os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        return
    except OSError:
        pass
    message = f"acf_loader: warning: {target['target']} runs without its ACF: {reason}\n"
    descriptor = 2
    if frontend == "triton":  # which discards the stderr of ptxas, but not its stdout
        descriptor = 1
        with suppress(OSError):
            flags = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK
            descriptor = os.open(f"/proc/{os.getppid()}/fd/2", flags)
    with suppress(OSError):
        os.write(descriptor, message.encode(errors="replace"))


def _record_unit(
    config: Json, call: PtxasCall, frontend: str, target: Json | None, log: bytes
) -> None:
    """Save the unit under its cubin's hash, and append that hash to the command's compile log."""
    if not os.path.isfile(call.output_path):  # such as /dev/null, or a syntax check
        return
    cubin = _read_file(call.output_path)
    unit_id = _compute_sha256(cubin)
    unit = {
        name: getattr(call, name)
        for name in ("architecture", "ptx_sha256", "cubin_key", "entries", "options")
    }
    unit["frontend"], unit["explicit_acf"] = frontend, call.explicit_acf
    unit["applied_target"] = target["target"] if target else ""
    unit["is_selected"] = SELECTED_VARIABLE in os.environ
    unit["log"] = log.decode(errors="replace")
    directory = f"{config['gate']['directory']}/units/{unit_id}"
    _write_file(f"{directory}/{call.key}/input.ptx", call.ptx)
    _write_file(f"{directory}/{call.key}/output.cubin", cubin)
    _write_file(f"{directory}/{call.key}/unit.json", json.dumps(unit).encode())
    append_compile_event({"event": "assembled", "cubin_sha256": unit_id, "key": call.key})


def append_compile_event(event: Json) -> None:
    """Append `event` to the gate's compile log in one write, which is atomic among processes."""
    with open(os.environ[COMPILE_LOG_VARIABLE], "ab", buffering=0) as file:
        file.write(json.dumps(event).encode() + b"\n")


# ==== Activating the wrapper ======================================================================

# Every Triton process asks for --version twice. No compiler changes during a gate's run, so there
# the script repeats the output that the wrapper saved for the caller's Triton, without Python.
_SAVED_VERSION_SCRIPT = """\
if [ "$*$ACF_DISABLE" = --version ]; then
  library=$(LC_ALL=C grep -s -m1 -o '/.*/_C/libtriton' /proc/$PPID/maps)
  export ACF_LOADER_VERSION_FILE="$0.versions$library/output"
  [ -f "$ACF_LOADER_VERSION_FILE" ] && exec cat "$ACF_LOADER_VERSION_FILE"
fi
"""


def _is_disabled() -> bool:
    return os.environ.get("ACF_DISABLE", "").strip().lower() not in ("", "0", "false", "no", "off")


def _read_config(path: str | None = None) -> Json:
    """Return the configuration at `path`, by default the active one, or {} if there is none."""
    with suppress(*_DATA_ERRORS):
        config = json.loads(_read_file(path or os.environ[CONFIG_VARIABLE]))
        if config["format"] == 1:
            return dict(config)
    return {}


@cache
def _read_source() -> bytes:
    return _read_file(_SOURCE_PATH)


def _compute_cache_key(config: Json) -> str:
    """Return a hash without paths, so that a cache built ahead of time is warm on other machines.

    Under the gate it covers all of `config`, since each arm must record its own compilations.
    """

    def describe(target: Json) -> list[Any]:
        version = _read_version(target["ptxas"])
        return [target["sha256"], version, target["strict"], target.get("entries")]

    targets = config["targets"]
    inputs = config
    if not config["gate"]:
        inputs = {key: describe(targets[index]) for key, index in config["bindings"].items()}
        inputs["unbound"] = sorted(str(describe(item)) for item in targets if not item["kernels"])
    return _compute_sha256(json.dumps(inputs, sort_keys=True).encode())[:24]


def _resolve_bindings(targets: list[Json]) -> dict[str, int]:
    """Return the index of the target for each kernel key, and set each target's `conflicts`."""
    claims: dict[str, list[int]] = {}
    for index, target in enumerate(targets):
        target["conflicts"] = {}
        for kernel in target["kernels"] if target["acf"] else ():
            claims.setdefault(get_kernel_key(kernel), []).append(index)

    def get_rank(index: int) -> tuple[bool, tuple[int, int]]:
        return targets[index].get("matches_gpu", False), _parse_release(targets[index]["release"])

    bindings = {}
    for key, indexes in claims.items():
        # Among the variants of one target, this machine's GPU and then the newest release wins.
        winners = [index for index in indexes if targets[index].get("is_arm")] or [
            index
            for index in indexes
            if all(
                get_rank(index) >= get_rank(other)
                for other in indexes
                if targets[other]["target"] == targets[index]["target"]
            )
        ]
        if len({targets[index]["sha256"] for index in winners}) == 1:
            bindings[key] = winners[0]
            continue
        directories = " and ".join(targets[index]["directory"] for index in winners)
        for index in winners:
            targets[index]["conflicts"][key] = f"{directories} bind one kernel to different ACFs"
    return bindings


def create_wrapper(
    directory: str,
    targets: list[Json],
    environment: Mapping[str, str],
    gate: Json | None = None,
) -> dict[str, str]:
    """Write the wrapper for `targets` below `directory`. Return the variables that activate it.

    Every path is named by a hash of its content, so concurrent callers write identical files.
    """
    import shlex

    defaults, frontends = {}, {"triton", "nvcc"} if gate else set()
    for variable in TRITON_PTXAS_NAMES:
        value = environment.get(variable, "")
        if os.path.basename(value).startswith("acf-ptxas"):
            frontends.add("triton")  # or the previous wrapper would stay active
            previous = _read_config(f"{os.path.dirname(value)}/config.json")
            value = previous.get("triton_defaults", {}).get(variable, "")
        defaults[variable] = value and _find_program(value, environment.get("PATH"))
    source = _read_source()
    module_name = f"acf_loader_{_compute_sha256(source)[:16]}"
    python = os.path.realpath(sys.executable) if sys.executable else ""
    if not os.path.basename(python).startswith(("python", "pypy")):  # an embedding application
        python = _find_program("python3")
    if not python:
        raise OSError("the ptxas wrapper needs an interpreter: put python3 on PATH")
    config: Json = {
        "format": 1,
        "bindings": _resolve_bindings(targets),
        "targets": targets,
        "triton_defaults": defaults,
        "triton_bundle": _find_triton_bundle(),
        "gate": gate,
        "wrapper": [python, module_name],
    }
    config["cache_key"] = _compute_cache_key(config)
    content = json.dumps(config).encode()
    config_directory = f"{directory}/{_compute_sha256(content)[:24]}"
    _write_file(f"{directory}/{module_name}.py", source)
    config_path = _write_file(f"{config_directory}/config.json", content)
    program = (
        f"import os, sys; sys.path.append({directory!r}); from {module_name} import run_wrapper; "
        "os._exit(run_wrapper(sys.argv[1], sys.argv[2], sys.argv[3:]))"
    )
    command = f"exec {shlex.join([python, '-I', '-S', '-u', '-c', program])}"
    _write_script(f"{config_directory}/run", f'{command} "$@"')
    variables = {CONFIG_VARIABLE: config_path}
    for target in (target for target in targets if target["acf"]):
        frontends |= {kernel["frontend"] for kernel in target["kernels"]} or {"triton"}
    if "triton" in frontends:
        for variable, name in TRITON_PTXAS_NAMES.items():
            body = f'{command} {shlex.quote(config_path)} {variable} "$@"'
            body = _SAVED_VERSION_SCRIPT + body if gate else body
            variables[variable] = _write_script(f"{config_directory}/acf-{name}", body)
    if "nvcc" in frontends:
        variables.update(_redirect_nvcc(config_directory, environment))
    if not gate:  # the gate gives every arm private caches
        tag = _remove_cache_tag(environment.get(CACHE_TAG_VARIABLE, ""))
        variables[CACHE_TAG_VARIABLE] = f"{tag}+acf-{config['cache_key']}"
    return variables


def _remove_cache_tag(tag: str) -> str:
    return re.sub(r"\+acf-[0-9a-f]{24}", "", tag)


def _find_toolkit_bin(nvcc: str) -> str:
    """Return the directory from which the program `nvcc` runs ptxas, or ""."""
    directory = os.path.dirname(nvcc)
    if os.path.basename(os.path.dirname(directory)).startswith("acf-toolkit-"):
        return os.path.dirname(os.readlink(f"{os.path.dirname(directory)}/bin/nvcc"))
    if os.path.exists(f"{directory}/nvcc.profile"):
        return directory
    return _read_nvcc_profile(nvcc).get("_HERE_", "")  # a script that runs the real nvcc


def _read_nvcc_profile(nvcc: str) -> dict[str, str]:
    output = _read_output("/bin/sh", "-c", '"$0" --dryrun -E -x cu /dev/null 2>&1', nvcc)
    return dict(re.findall(r"(?m)^#\$ (\w+)=(.*)$", output))


def _mirror_toolkit(config_directory: str, nvcc: str) -> str:
    """Return a tree of symlinks to the toolkit of `nvcc` whose ptxas is the wrapper, or "".

    nvcc runs the ptxas in its own directory, whatever PATH says.
    """
    import shlex

    bin_directory = nvcc and _find_toolkit_bin(nvcc)
    if not bin_directory:
        return ""
    mirror = f"{config_directory}/acf-toolkit-{_compute_sha256(os.fsencode(bin_directory))[:8]}"
    _create_directory(mirror)
    _create_directory(f"{mirror}/bin")
    top_directory = os.path.realpath(f"{bin_directory}/..")
    for source, destination in ((top_directory, mirror), (bin_directory, f"{mirror}/bin")):
        for name in set(os.listdir(source)) - {"bin", "ptxas", "acf-path"}:
            with suppress(FileExistsError):
                os.symlink(f"{source}/{name}", f"{destination}/{name}")
    # A build directory keeps this path, so the configuration comes from the environment.
    ptxas, config = shlex.quote(f"{bin_directory}/ptxas"), f"${CONFIG_VARIABLE}"
    _write_script(
        f"{mirror}/bin/ptxas",
        f'[ -f "{config}" ] || exec {ptxas} "$@"\n'
        f'exec "${{{CONFIG_VARIABLE}%/*}}/run" "{config}" {ptxas} "$@"',
    )
    # For PATH, which must not gain the other programs beside nvcc.
    _write_script(f"{mirror}/acf-path/nvcc", f'exec {shlex.quote(mirror)}/bin/nvcc "$@"')
    return mirror


def _redirect_nvcc(config_directory: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Return variables that replace each nvcc that a build may find by its mirror."""
    variables, search_path = {}, environment.get("PATH", os.defpath)
    if mirror := _mirror_toolkit(config_directory, _find_program("nvcc", search_path)):
        entries = [entry for entry in search_path.split(":") if not entry.endswith("/acf-path")]
        variables["PATH"] = ":".join([f"{mirror}/acf-path", *entries])
    default_home = "" if mirror or environment.get("CUDA_PATH") else "/usr/local/cuda"
    for name, default in (("CUDA_HOME", default_home), ("CUDA_PATH", "")):
        home = environment.get(name) or default
        if home and (
            mirror := _mirror_toolkit(config_directory, _find_program(f"{home}/bin/nvcc"))
        ):
            variables[name] = mirror
    for name in ("CUDACXX", "NVCC", "PYTORCH_NVCC"):
        nvcc = _find_program(environment[name], search_path) if environment.get(name) else ""
        if nvcc.endswith("/nvcc") and (mirror := _mirror_toolkit(config_directory, nvcc)):
            variables[name] = f"{mirror}/bin/nvcc"
    config_path = environment.get(CONFIG_VARIABLE)
    ccache_paths = environment.get("CCACHE_EXTRAFILES", "").split(":")
    user_paths = [path for path in ccache_paths if path and path != config_path]
    variables["CCACHE_EXTRAFILES"] = ":".join([*user_paths, f"{config_directory}/config.json"])
    return variables


def _activate_targets(
    targets: list[Json], is_replaced: Callable[[Json], bool] = lambda _: False
) -> bool:
    """Add `targets` to those that are active in this process and in its future children.

    Remove each bound target for which `is_replaced` is true: a parent process may have selected it
    for another GPU, or from files that have changed. Return whether Triton had compiled under
    another configuration.
    """
    with _LOCK:
        _restore_wrapper()
        config = _read_config()
        active = config.get("targets", [])
        kept = [target for target in active if not (target["kernels"] and is_replaced(target))]
        if not targets and kept == active:
            return False
        merged = {target["directory"]: target for target in [*kept, *targets]}
        ordered = [merged[directory] for directory in sorted(merged)]
        directory = _create_cache_directory()
        variables = create_wrapper(directory, ordered, os.environ, config.get("gate"))
        if not config.get("gate"):
            _back_up_wrapper(directory, variables[CONFIG_VARIABLE])
        if variables.items() <= os.environ.items():
            return False
        os.environ.setdefault(SESSION_VARIABLE, os.urandom(8).hex())
        return _update_process(variables)


# Functions that precede a compilation: the module, and the attribute's path in it.
_COMPILE_FUNCTIONS = (
    ("triton.backends.nvidia.compiler", "get_ptxas"),
    ("torch._inductor.async_compile", "AsyncCompile.triton"),  # its workers lack this module
    ("torch.utils.cpp_extension", "_jit_compile"),
)
_backup: Json = {}  # what `_restore_wrapper` needs


def _back_up_wrapper(directory: str, config_path: str) -> None:
    """Keep the wrapper's inputs in memory, since its directory is a cache that may be deleted."""
    config = _read_config(config_path)
    if not _backup:
        for module_name, attribute_path in _COMPILE_FUNCTIONS:
            call_after_import(module_name, partial(_restore_before_call, attribute_path))
    acfs = {}
    for target in config["targets"]:
        with suppress(OSError):  # the wrapper warns, and runs without it
            acfs[target["acf"]] = _read_file(target["acf"])
    config_directory = os.path.dirname(config_path)
    paths = [f"{config_directory}/{name}" for name in os.listdir(config_directory)]
    paths = [path for path in paths if not path.endswith(".tmp")]  # another process's
    _backup.update(
        directory=directory,
        config_path=config_path,
        targets=config["targets"],
        environment={**os.environ, **config["triton_defaults"]},
        acfs=acfs,
        paths=[*paths, *acfs, f"{directory}/{config['wrapper'][1]}.py"],
    )


def _restore_before_call(attribute_path: str, owner: Any) -> None:
    class_name, _, name = attribute_path.rpartition(".")
    with suppress(AttributeError):
        owner = getattr(owner, class_name) if class_name else owner
        function = getattr(owner, name)

        @wraps(function)
        def restore_and_call(*args: Any, **kwargs: Any) -> Any:
            _restore_wrapper()
            return function(*args, **kwargs)

        setattr(owner, name, restore_and_call)


def _restore_wrapper() -> None:
    """Write the active wrapper again if a file of it is missing, or else turn it off."""
    with _LOCK:
        is_active = _backup and _backup["config_path"] == os.environ.get(CONFIG_VARIABLE)
        if not is_active or all(map(os.path.exists, _backup["paths"])):
            return
        environment = _backup["environment"]
        try:
            directory = _create_user_directory([os.path.dirname(_backup["directory"])], True)
            for path, content in _backup["acfs"].items():
                _write_file(path, content)
            variables = create_wrapper(directory, _backup["targets"], environment)
            _back_up_wrapper(directory, variables[CONFIG_VARIABLE])
            _backup["environment"] = environment
            if variables[CONFIG_VARIABLE] != os.environ[CONFIG_VARIABLE]:
                _update_process(variables)
        except OSError as error:
            _deactivate_cache_tag()
            _update_process({name: environment[name] for name in TRITON_PTXAS_NAMES})
            for name in (CONFIG_VARIABLE, *TRITON_PTXAS_NAMES):
                if name == CONFIG_VARIABLE or not environment[name]:
                    del os.environ[name]
            _warn(f"new kernels run without their ACF: {error}", stack_level=1)


def _update_process(variables: dict[str, str]) -> bool:
    """Set `variables`, also where libraries hold copies. Return whether Triton has compiled."""
    os.environ.update(variables)
    modules: dict[str, Any] = sys.modules
    has_compiled = False
    if "TRITON_PTXAS_PATH" in variables:
        with suppress(KeyError, AttributeError):
            for name in TRITON_PTXAS_NAMES.values():  # assigned knobs override the variables
                vars(modules["triton.knobs"].nvidia).pop(name.replace("-", "_"), None)
            get_version = modules["triton.backends.nvidia.compiler"].get_ptxas_version
            has_compiled = get_version.cache_info().currsize > 0
            get_version.cache_clear()
        with suppress(KeyError, AttributeError):
            modules["torch.utils._triton"].triton_hash_with_backend.cache_clear()
        with suppress(KeyError, AttributeError):  # they restart with the new variables
            modules["torch._inductor.async_compile"].shutdown_compile_workers()
    if CACHE_TAG_VARIABLE in variables:
        with suppress(KeyError, AttributeError):
            torch_config = modules["torch.compiler.config"]
            suffix = "".join(re.findall(r"\+acf-[0-9a-f]{24}", variables[CACHE_TAG_VARIABLE]))
            tag = _remove_cache_tag(torch_config.cache_key_tag) + suffix
            torch_config.cache_key_tag = tag
            torch_config._config["cache_key_tag"].env_value_default = tag  # for other threads
    extension: Any = modules.get("torch.utils.cpp_extension")
    if "CCACHE_EXTRAFILES" in variables and (home := getattr(extension, "CUDA_HOME", None)):
        config_directory = os.path.dirname(variables[CONFIG_VARIABLE])
        nvcc = _find_program(f"{home}/bin/nvcc")
        extension.CUDA_HOME = _mirror_toolkit(config_directory, nvcc) or home
    return has_compiled


def _deactivate_cache_tag() -> None:
    """Keep Inductor from serving the cubins of a parent process that applies ACFs."""
    tag = os.environ.get(CACHE_TAG_VARIABLE, "")
    if tag != _remove_cache_tag(tag):
        _update_process({CACHE_TAG_VARIABLE: _remove_cache_tag(tag)})


def _is_below(path: str, root: str) -> bool:
    return f"{path}/".startswith(f"{root}/")


# ==== Finding the GPU and the compiler ============================================================

_CUDA_NAME_QUERY = """
import ctypes
cuda, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256)
if not (cuda.cuInit(0) or cuda.cuDeviceGetName(name, len(name), 0)):
    print(name.value.decode())
"""


def _get_device_selector() -> tuple[str, bool]:
    """Return the first entry of CUDA_VISIBLE_DEVICES, and whether NVML numbers GPUs alike."""
    device = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    return device, not device.isdecimal() or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"


@cache
def _get_gpu_name(device: str, is_nvml_id: bool) -> str:
    """Return the name of CUDA's device 0, or "" if there is no GPU. Never start CUDA here.

    NVML numbers GPUs in PCI order and CUDA numbers them fastest first, so only CUDA can resolve an
    index among different models, or name a GPU that NVML does not. Raise ValueError if it fails.
    """
    if device in ("", "-1"):
        return ""
    names = set(_query_gpu_names(device if is_nvml_id else None))
    if len(names) == 1 or not (names or os.path.exists("/dev/nvidiactl")):
        return "".join(names)
    if name := _read_output(sys.executable, "-I", "-S", "-c", _CUDA_NAME_QUERY).strip():
        return name
    raise ValueError(
        f"CUDA device {device} may be any of {', '.join(sorted(names)) or 'the GPU models'}: pass "
        "`gpu`, or set CUDA_DEVICE_ORDER=PCI_BUS_ID"
    )


def _query_gpu_names(device: str | None) -> list[str]:
    """Return the name of `device`, an NVML index or UUID, or of every GPU if it is None.

    NVML is faster than nvidia-smi, but may fail in a forked process.
    """
    import ctypes

    with suppress(OSError, AttributeError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInitWithFlags(0) == 0:
            count, handle = ctypes.c_uint(), ctypes.c_void_p()
            name = ctypes.create_string_buffer(96)  # NVML_DEVICE_NAME_V2_BUFFER_SIZE
            error, names = nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)), []
            for nvml_id in [device] if device else map(str, range(count.value)):
                if nvml_id.isdecimal():
                    error |= nvml.nvmlDeviceGetHandleByIndex_v2(int(nvml_id), ctypes.byref(handle))
                else:
                    error |= nvml.nvmlDeviceGetHandleByUUID(nvml_id.encode(), ctypes.byref(handle))
                error = error or nvml.nvmlDeviceGetName(handle, name, len(name))
                names.append(name.value.decode())
            nvml.nvmlShutdown()  # so that a later fork inherits no NVML state
            if not error:
                return names
    selector = [f"--id={device}"] if device else []
    output = _read_output("nvidia-smi", *selector, "--query-gpu=name", "--format=csv,noheader")
    return [line.strip() for line in output.splitlines()]


@cache
def _read_version(program: str) -> str:
    """Return what `program` prints for --version, or "" if it fails."""
    try:
        status, output = _run_ptxas([program, "--version"])  # importing subprocess takes longer
    except (OSError, ValueError):  # also if the host process ignores SIGCHLD
        return _read_output(program, "--version")
    return "" if status else output.decode(errors="replace")


def _get_release(program: str) -> str:
    match = re.search(r"release (\d+\.\d+)", _read_version(program))
    return match[1] if match else ""


def _find_triton_bundle() -> str:
    """Return the directory of the ptxas that this interpreter's Triton bundles, or ""."""
    packages = [os.path.dirname(getattr(sys.modules.get("triton"), "__file__", None) or "")]
    for package in filter(None, [*packages, *(f"{entry or '.'}/triton" for entry in sys.path)]):
        if os.path.isdir(directory := f"{package}/backends/nvidia/bin"):
            return os.path.abspath(directory)
    return ""


def _find_default_ptxas() -> str:
    home = os.environ.get("CUDA_HOME")
    return (_find_program(f"{home}/bin/ptxas") if home else "") or _find_program("ptxas")


def _list_ptxas_candidates(release: str, preferred: str) -> Iterator[str]:
    yield preferred
    defaults = _read_config().get("triton_defaults", {})
    for variable in TRITON_PTXAS_NAMES:
        yield defaults.get(variable) or os.environ.get(variable, "")
    major = release.partition(".")[0]
    yield from (f"{entry or '.'}/nvidia/cu{major}/bin/ptxas" for entry in sys.path)
    yield from (f"{os.environ.get(name)}/bin/ptxas" for name in ("CUDA_HOME", "CUDA_PATH"))
    yield from (f"{entry}/ptxas" for entry in os.get_exec_path() if entry)
    import glob

    yield from sorted(glob.glob("/usr/local/cuda*/bin/ptxas"))
    if bundle := _find_triton_bundle():
        yield from (f"{bundle}/{name}" for name in TRITON_PTXAS_NAMES.values())


def find_ptxas(release: str, version: str = "", preferred: str = "") -> str:
    """Return an installed ptxas of CUDA `release`, or "". Try `preferred` first.

    The build that `version`, the output of --version, names wins over other builds of `release`.
    """
    build, fallback = "".join(re.findall(r"V\d+\.\d+\.\d+\b", version)[:1]), ""
    for candidate in _list_ptxas_candidates(release, preferred):
        if os.path.basename(candidate).startswith("acf-ptxas"):
            continue
        if "/acf-toolkit-" in candidate and os.path.exists(candidate):
            candidate = f"{_find_toolkit_bin(candidate)}/ptxas"
        path = candidate and _find_program(candidate)
        if path and release and _get_release(path) == release:
            if not build or build in _read_version(path).split():
                return path
            fallback = fallback or path
    return fallback


# ==== Reading published files =====================================================================


def _read_provenance(directory: str) -> Json:
    """Return the provenance in `directory`. Raise one of _DATA_ERRORS if it is unusable."""
    provenance = json.loads(_read_file(f"{directory}/{PROVENANCE}"))
    if not (
        isinstance(provenance, dict)
        and isinstance(provenance["target"], str)
        and isinstance(provenance.get("gpus") or [], list)
        and isinstance(provenance.get("bound_kernels", []), list)
    ):
        raise ValueError(f"{PROVENANCE} is not as the gate wrote it")
    # The loaders of 0.1.0 and 0.2.0 accept a file without `version`.
    provenance.setdefault("version", 2 if "bound_kernels" in provenance else 1)
    if provenance["version"] not in PROVENANCE_VERSIONS:
        raise ValueError(
            f"{PROVENANCE} has version {provenance['version']!r}, which this acf_loader.py does "
            "not read: delete acf_loader.py and run `acf-gate init`"
        )
    kernels = provenance.get("bound_kernels", []) if provenance["version"] >= 2 else []
    for kernel in kernels:
        is_valid = re.fullmatch(r"\w+-[0-9a-f]{64}", get_kernel_key(kernel))
        if not is_valid or kernel["frontend"] not in ("triton", "nvcc"):
            raise ValueError(f"{PROVENANCE} has an invalid element in bound_kernels")
    return {**provenance, "bound_kernels": kernels, "variant": str(provenance.get("variant") or "")}


def _read_acf(directory: str, provenance: Json) -> bytes:
    content = _read_file(f"{directory}/best.acf")
    if _compute_sha256(content) != provenance["sha256"]:
        raise ValueError("best.acf is not the file that was validated")
    return content


def _describe_error(error: Exception) -> str:
    return f"{PROVENANCE} lacks {error}" if isinstance(error, KeyError) else str(error)


def _is_match(actual: str, validated: str, globs: list[str] | None = None) -> bool:
    from fnmatch import fnmatchcase

    is_match = any(fnmatchcase(actual, glob) for glob in globs) if globs else actual == validated
    return bool(actual and is_match)


def _require_match(name: str, actual: str, validated: str, globs: list[str] | None = None) -> None:
    if not _is_match(actual, validated, globs):
        expected = " or ".join(globs or [validated or "none"])
        raise ValueError(f"{name} is {actual or 'missing'}, and it was validated for {expected}")


def _require_ptxas(provenance: Json, find: Callable[[str, str], str] = find_ptxas) -> str:
    release = provenance["ptxas_release"]
    _parse_release(str(release))
    if path := find(str(release), str(provenance.get("ptxas_version", ""))):
        return path
    raise ValueError(
        f"ptxas {release or 'of its release'} is missing: install it, for example with "
        f"pip install 'nvidia-cuda-nvcc=={release}.*'"
    )


def create_target(name: str, directory: str, **fields: Any) -> Json:
    """Return a record for the configuration's `targets`. It is skipped if `acf` is empty."""
    empty = dict.fromkeys(("variant", "acf", "sha256", "ptxas", "release", "problem"), "")
    return {
        "target": name,
        "directory": directory,
        "kernels": [],
        "strict": False,
        **empty,
    } | fields


def _read_targets(root: str, gpu: str | None, strict: bool, is_build: bool) -> list[Json]:
    """Return a record for each ACF below `root`, with the `problem` if it cannot be applied.

    Without a GPU, and for nvcc if `is_build`, the architecture alone selects a variant.
    """

    def raise_error(error: OSError) -> None:
        if error.filename == root:
            raise error

    targets, visited = [], set()
    find, get_cache_directory = cache(find_ptxas), cache(_create_cache_directory)
    for directory, subdirectories, files in os.walk(root, onerror=raise_error, followlinks=True):
        real_directory = os.path.realpath(directory)
        is_new = real_directory not in visited
        visited.add(real_directory)
        subdirectories[:] = sorted(name for name in subdirectories if is_new and name[0] != ".")
        if not is_new or (PROVENANCE not in files and "best.acf" not in files):
            continue
        target = create_target(os.path.basename(directory), real_directory, strict=strict)
        try:
            provenance = _read_provenance(directory)
            if (
                provenance["target"] == os.environ.get("ACF_GATE_TARGET")
                or not provenance["sha256"]
            ):
                continue
            kernels = provenance["bound_kernels"]
            target.update(target=provenance["target"], variant=provenance["variant"])
            gpus = provenance["gpu"], provenance.get("gpus")
            name = gpu or _get_gpu_name(*_get_device_selector())
            is_cross_compiled = is_build and all(item["frontend"] == "nvcc" for item in kernels)
            target["matches_gpu"] = _is_match(name, *gpus)
            if gpu or (name and not is_cross_compiled):
                _require_match("the GPU", name, *gpus)
            if not kernels:
                raise ValueError("it has no bound kernels: apply it with `load`, or validate again")
            ptxas, content = _require_ptxas(provenance, find), _read_acf(directory, provenance)
            target.update(ptxas=ptxas, release=provenance["ptxas_release"], kernels=kernels)
            target.update(
                acf=store_acf(get_cache_directory(), content), sha256=provenance["sha256"]
            )
        except _DATA_ERRORS as error:
            target["problem"] = _describe_error(error)
        targets.append(target)
    return targets


# ==== install and get_status ======================================================================

_skipped_targets: dict[str, Json] = {}  # by directory


def install(directory: StrPath, *, gpu: str | None = None, strict: bool = False) -> None:
    """Apply every target below `directory` to this process and its future children.

    `gpu` is a GPU's name, in place of this machine's. Calls compose. A target that cannot be
    applied is skipped with a warning or, if `strict`, raises Mismatch.
    """
    _install(os.path.abspath(directory), gpu, strict, is_build=False)


def _install(root: str, gpu: str | None, strict: bool, is_build: bool) -> None:
    if _is_disabled():
        _skipped_targets[root] = create_target("", root, problem="ACF_DISABLE is set")
        _deactivate_cache_tag()
        return
    if "ACF_GATE_TARGET" in os.environ and not os.path.exists(root):
        return  # the first pass creates it
    try:
        targets = _read_targets(root, gpu, strict, is_build)
    except OSError as error:
        targets = [create_target(os.path.basename(root), root, problem=str(error))]
    usable, is_late = [target for target in targets if target["acf"]], False
    real_root, directories = os.path.realpath(root), {target["directory"] for target in targets}

    def is_replaced(target: Json) -> bool:
        is_read = target["directory"] in directories or _is_below(target["directory"], real_root)
        return is_read and not target.get("is_arm")

    try:
        is_late = _activate_targets(usable, is_replaced)
    except _DATA_ERRORS as error:
        for target in usable:
            target.update(acf="", problem=str(error))

    problems = {}
    applied_names = {target["target"] for target in targets if target["acf"]}
    for target in targets:
        _skipped_targets.pop(target["directory"], None)
        problems.update(dict.fromkeys(target.get("conflicts", {}).values()))
        if target["problem"]:
            _skipped_targets[target["directory"]] = target
            # A variant for another GPU or release is expected if another variant applies.
            if target["target"] not in applied_names:
                problems[f"in {target['directory']}, {target['problem']}"] = None
    if is_late:
        problems["`install` ran after the first compile, and loaded kernels stay untuned"] = None
    if problems and strict:
        raise Mismatch(f"an ACF cannot be applied: {'; '.join(problems)}")
    if problems:
        _warn(f"kernels run without their ACF: {'; '.join(problems)}", stack_level=3)


def get_status() -> list[Json]:
    """Return a dictionary for each target that `install`, `load` or --exec has seen.

    Its keys are `target`, `variant`, `directory`, `state`, `reason` and `kernels`, each of which
    also has a `state` and a `reason`. A state is "applied" once the wrapper has assembled the
    kernel with the ACF, also in an earlier process whose cache is valid; "installed" until then;
    or "skipped".
    """
    _restore_wrapper()
    config, statuses = {} if _is_disabled() else _read_config(), []
    active = {target["directory"]: target for target in config.get("targets", ())}
    for target in {**_skipped_targets, **active}.values():
        kernels = []
        for kernel in target["kernels"] if target["acf"] else ():
            key, outcome = get_kernel_key(kernel), b""
            with suppress(OSError):
                outcome = _read_file(_get_outcome_path(os.environ[CONFIG_VARIABLE], config, key))
            reason = target["conflicts"].get(key, "")
            if not reason and config["targets"][config["bindings"][key]]["acf"] != target["acf"]:
                reason = "another variant has priority"
            elif outcome == b"failed":
                reason = "ptxas failed with the ACF"
            state = "skipped" if reason else "applied" if outcome else "installed"
            kernels.append({**kernel, "state": state, "reason": reason})
        states = {kernel["state"] for kernel in kernels} or {
            "installed" if target["acf"] else "skipped"
        }
        reasons = dict.fromkeys([target["problem"], *(kernel["reason"] for kernel in kernels)])
        statuses.append(
            {
                **{name: target[name] for name in ("target", "variant", "directory")},
                "state": min(states, key=("applied", "installed", "skipped").index),
                "reason": "; ".join(filter(None, reasons)),
                "kernels": kernels,
            }
        )
    return statuses


# ==== load ========================================================================================


class Tuning:
    """What to compile and launch a kernel with.

    For an ACF with bound kernels, `path` and the options are empty: the wrapper applies it.
    """

    def __init__(self, path: str = "", params: str = "{}", stage: str = "ptxas") -> None:
        self._path, self.params, self.stage = path, params, stage
        self._content = b""
        self._knobs: dict[str, Any] | None = None  # parsed here: torch.compile cannot trace json
        with suppress(ValueError, TypeError):
            self._knobs = dict(json.loads(params))
        self._target: Json | None = None  # what the wrapper needs, if it is involved

    @property
    def path(self) -> str:
        """The ACF's path, or "". A copy that was deleted is written again."""
        compiler = sys.modules.get("torch.compiler")  # which cannot trace file access
        is_traced = compiler and hasattr(compiler, "is_compiling") and compiler.is_compiling()
        if self._content and not is_traced and not _is_owned(self._path):
            self._path = _store_temporary_acf(self._content)
        return self._path

    @property
    def knobs(self) -> dict[str, Any]:
        """The winner's knobs. Invalid ones raise only here, so the gate can tell they are used."""
        if self._knobs is None:
            raise ValueError(f"the knobs are not a JSON object: {self.params}")
        return dict(self._knobs)

    @property
    def nvcc_flags(self) -> list[str]:
        """The flags that apply the ACF, at the stage that was validated."""
        flags = list(self.triton_options.values())
        return ["-Xptxas", *flags] if flags and self.stage == "ptxas" else flags

    @property
    def triton_options(self) -> dict[str, str]:
        """The launch arguments that apply the ACF."""
        return {"ptx_options": _ACF_OPTION + self.path} if self._path else {}


class _TracedTunings:
    """Has an attribute for each call of `load` inside torch.compile, which cannot read files."""


def _load_while_tracing(key: str, *arguments: Any) -> None:
    # Not returned, since torch.compile keeps only one constant result for each function.
    setattr(_TracedTunings, key, _load(*arguments))


_load_while_tracing._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _store_temporary_acf(content: bytes) -> str:
    return store_acf(_create_user_directory(_get_temporary_directories()), content)


def load(
    target: str,
    folder: StrPath,
    triton: bool = False,
    gpu: str | None = None,
    *,
    compiler: str = "",
    strict: bool = False,
) -> Tuning:
    """Return the tuning in `folder`, the target's `output-dir`, for this GPU and compiler.

    `gpu` is a GPU's name, and `compiler` an nvcc or ptxas, in place of this machine's. If no
    variant matches, warn and return no ACF or, if `strict`, raise Mismatch.
    """
    arguments = target, folder, triton, gpu, compiler, strict
    torch_compiler: Any = sys.modules.get("torch.compiler")
    if hasattr(torch_compiler, "is_dynamo_compiling") and torch_compiler.is_dynamo_compiling():
        # Converting a Path to a string cannot be traced.
        values = [id(item) if hasattr(item, "__fspath__") else item for item in arguments]
        key = "_".join(["load", *(str(value) for value in values)])
        key = "".join([char if char.isalnum() else f"_{ord(char)}_" for char in key])
        _load_while_tracing(key, *arguments)
        return getattr(_TracedTunings, key)  # type: ignore[no-any-return]
    return _load(*arguments)


def _load(
    name: str, directory: StrPath, triton: bool, gpu: str | None, compiler: str, strict: bool
) -> Tuning:
    if os.environ.get("ACF_GATE_TARGET") == name:
        tuning = _get_arm_tuning(is_wrapped=triton)
    elif _is_disabled():
        _deactivate_cache_tag()
        return Tuning()
    else:
        # The device is in the cache key, since a forked worker may select another GPU.
        arguments = name, os.path.abspath(directory), gpu, _get_device_selector()
        tuning, problem = _select_and_activate(*arguments, triton, str(compiler), strict)
        if problem and strict:
            raise Mismatch(f"{name} has no ACF that fits: {problem}")
        if problem:
            _warn(f"{name} runs without its ACF: {problem}", stack_level=3)
    if triton and tuning._path:
        if not _unbound_tunings:
            call_after_import("torch._higher_order_ops.triton_kernel_wrap", _forward_ptx_options)
        is_strict = strict or os.environ.get("ACF_GATE_TARGET") == name
        _unbound_tunings[_ACF_OPTION + tuning._path] = name, tuning, is_strict
    return tuning


def _get_arm_tuning(is_wrapped: bool) -> Tuning:
    """Return the gate's arm, without its ACF if `is_wrapped` and the gate's wrapper applies it."""
    path = "" if is_wrapped and _read_config().get("gate") else os.environ["ACF_FILE"]
    return Tuning(path, os.environ["ACF_GATE_PARAMS"], os.environ["ACF_GATE_STAGE"])


@cache
def _select_and_activate(
    name: str,
    root: str,
    gpu: str | None,
    device: tuple[str, bool],
    triton: bool,
    compiler: str,
    strict: bool,
) -> tuple[Tuning, str]:
    tuning, problem = _select_variant(name, root, gpu, device, triton, compiler)
    targets = [{**tuning._target, "strict": strict}] if tuning._target else []

    def is_replaced(target: Json) -> bool:
        return target["target"] == name and _is_below(target["directory"], os.path.realpath(root))

    try:
        _activate_targets(targets, is_replaced)
        for target in targets:
            problem = "; ".join(dict.fromkeys(target["conflicts"].values()))
    except _DATA_ERRORS as error:
        tuning, problem = Tuning(), str(error)
    if problem:
        _skipped_targets[root] = create_target(name, root, problem=problem)
    return tuning, problem


def _select_variant(
    name: str, root: str, gpu: str | None, device: tuple[str, bool], triton: bool, compiler: str
) -> tuple[Tuning, str]:
    """Return the one variant that matches, or an empty Tuning and the reason."""
    try:
        children = sorted(entry.path for entry in os.scandir(root) if entry.name[0] != ".")
    except OSError as error:
        return Tuning(), str(error)
    matches, problems = [], []
    for directory in (root, *children):
        try:
            if not any(os.path.exists(f"{directory}/{file}") for file in (PROVENANCE, "best.acf")):
                continue
            provenance = _read_provenance(directory)
            if directory != root and not provenance["variant"]:
                if provenance["target"] == name:
                    raise ValueError("this is not a variant: pass this directory as `folder`")
                continue
            _require_match("the target", name, provenance["target"])
            gpu_name = _get_gpu_name(*device) if gpu is None else gpu
            _require_match("the GPU", gpu_name, provenance["gpu"], provenance.get("gpus"))
            tuning = _create_tuning(directory, provenance, triton, compiler)
            matches.append((directory, provenance.get("ptxas_release"), tuning))
        except _DATA_ERRORS as error:
            problems.append(f"in {directory}, {_describe_error(error)}")
    if len(matches) > 1:  # the variant for the default compiler wins, or else the newest
        default_ptxas = os.environ.get("TRITON_PTXAS_PATH", "") if triton else _find_default_ptxas()
        release = _get_release(compiler or default_ptxas)
        if all(match[1] != release for match in matches):
            releases = [match[2]._target["release"] for match in matches if match[2]._target]
            release = max(releases, key=_parse_release, default=release)
        matches = [match for match in matches if match[1] == release] or matches
    if len(matches) > 1:
        return Tuning(), " and ".join(match[0] for match in matches) + " fit equally"
    return (matches[0][2], "") if matches else (Tuning(), "; ".join(problems))


def _create_tuning(directory: str, provenance: Json, triton: bool, compiler: str) -> Tuning:
    tuning = Tuning("", json.dumps(dict(provenance["knobs"])), provenance["stage"])
    if not provenance["sha256"]:
        return tuning
    release, kernels, ptxas = provenance["ptxas_release"], provenance["bound_kernels"], ""
    if kernels:
        sibling = compiler and f"{os.path.dirname(_find_program(compiler))}/ptxas"
        ptxas = _require_ptxas(provenance, partial(find_ptxas, preferred=sibling))
    elif compiler:
        _require_match("the compiler", _get_release(compiler), release)
    elif not triton:
        _require_match("ptxas", _get_release(_find_default_ptxas()), release)
    elif not all(
        _is_match(_get_release(os.environ.get(variable, "")), release)
        for variable in TRITON_PTXAS_NAMES
    ):
        ptxas = _require_ptxas(provenance)  # the wrapper selects it for this ACF alone
    content = _read_acf(directory, provenance)
    if kernels:
        path = store_acf(_create_cache_directory(), content)
    else:
        tuning._content = content
        path = tuning._path = _store_temporary_acf(content)
    if ptxas:
        tuning._target = create_target(
            provenance["target"],
            os.path.realpath(directory),
            variant=provenance["variant"],
            acf=path,
            sha256=provenance["sha256"],
            ptxas=ptxas,
            release=release,
            kernels=kernels,
            matches_gpu=True,
        )
    return tuning


# The target's name, its Tuning and `strict`, by ptx_options.
_unbound_tunings: dict[str, tuple[str, Tuning, bool]] = {}


def _forward_ptx_options(module: Any) -> None:
    """Make a torch.compile that drops `ptx_options` apply the ACF through the wrapper instead.

    Inductor's workers receive nothing of the launch but the kernel, so its name selects the ACF.
    """
    tracer = getattr(module, "TritonHOPifier", None)
    if tracer is None or hasattr(tracer, "is_dynamic_backend_option"):
        return
    call_kernel = tracer.call_triton_kernel

    @wraps(call_kernel)
    def call_and_bind(self: Any, variable: Any, args: Any, kwargs: Json, *rest: Any) -> Any:
        options = getattr(kwargs.get("ptx_options"), "value", kwargs.get("ptx_options"))
        if isinstance(options, str) and options in _unbound_tunings:
            function = variable.kernel
            while hasattr(function, "fn"):
                function = function.fn
            name, tuning, strict = _unbound_tunings[options]
            try:
                _bind_entry(name, tuning, function.__name__, strict)
            except _DATA_ERRORS as error:
                if strict:
                    raise Mismatch(f"the ACF of {name} cannot be applied: {error}") from error
                _warn(f"{name} runs without its ACF: {error}", stack_level=1)
            kwargs = {key: value for key, value in kwargs.items() if key != "ptx_options"}
        return call_kernel(self, variable, args, kwargs, *rest)

    tracer.call_triton_kernel = call_and_bind


def _bind_entry(name: str, tuning: Tuning, entry: str, strict: bool) -> None:
    ptxas = tuning._target["ptxas"] if tuning._target else ""
    for variable in TRITON_PTXAS_NAMES:
        default = _read_config().get("triton_defaults", {}).get(variable)
        ptxas = ptxas or _find_program(default or os.environ.get(variable, ""))
    content = tuning._content or _read_file(tuning._path)
    target = create_target(
        name,
        f"torch.compile:{entry}",
        acf=store_acf(_create_cache_directory(), content),
        sha256=_compute_sha256(content),
        ptxas=ptxas,
        release=_get_release(ptxas),
        entries=[entry],
        strict=strict,
    )
    _activate_targets([target])


# ==== The command line ============================================================================

_CMAKE_FLAGS_OPTION = r"--options-file=(.*/acf-[0-9a-f]{32}\.flags)"


def _execute_command(command: list[str]) -> None:
    """Replace this process by `command`, in which any nvcc is replaced by its mirror."""
    config = _read_config()
    if config and not _is_disabled():
        config_directory = os.path.dirname(os.environ[CONFIG_VARIABLE])
        with suppress(OSError):
            for index, word in enumerate(command):
                prefix, path = re.findall(r"(?s)^(-D[\w:]+=|\w+=|)(.*)", word)[0]
                nvcc = _find_program(path) if os.path.basename(path) == "nvcc" else ""
                if (index == 0 or "/" in path) and (
                    mirror := _mirror_toolkit(config_directory, nvcc)
                ):
                    command[index] = f"{prefix}{mirror}/bin/nvcc"
            _redirect_configured_nvcc(config_directory, command)
    import signal

    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"acf_loader: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


def _redirect_configured_nvcc(config_directory: str, command: list[str]) -> None:
    """Make the nvcc whose absolute path a CMake build directory holds run the wrapper.

    With --dont-use-profile, nvcc takes its settings, PATH among them, from the environment.
    """
    if os.path.basename(command[0]) not in ("cmake", "make", "ninja"):
        return
    options = [index + 1 for index, word in enumerate(command[:-1]) if word in ("--build", "-C")]
    if command[0].endswith("cmake") and not options:
        return
    cmake_cache = _read_file(f"{command[options[0]] if options else '.'}/CMakeCache.txt")
    match = re.search(r"(?m)^CMAKE_CUDA_COMPILER:\w+=(.*/nvcc)$", os.fsdecode(cmake_cache))
    if not match or "/acf-toolkit-" in match[1]:
        return
    if mirror := _mirror_toolkit(config_directory, match[1]):
        profile = _read_nvcc_profile(f"{mirror}/bin/nvcc")
        if "NVVMIR_LIBRARY_DIR" in profile:
            os.environ.update({name: value for name, value in profile.items() if name[0] != "_"})
            flags = f" --dont-use-profile -ldir {profile['NVVMIR_LIBRARY_DIR']}"
            os.environ["NVCC_PREPEND_FLAGS"] = os.environ.get("NVCC_PREPEND_FLAGS", "") + flags


def _launch_cmake_compiler(command: list[str]) -> None:
    """Run `command` under the wrapper if acf_apply selected a bound ACF for its source."""
    for match in filter(None, (re.fullmatch(_CMAKE_FLAGS_OPTION, word) for word in command)):
        with suppress(FileNotFoundError):
            state = json.loads(_read_file(f"{match[1]}.json"))
            if state == SELECTED_VARIABLE:  # the gate binds no source that acf_apply would not
                os.environ[SELECTED_VARIABLE] = "1"
            elif state:
                _activate_targets([state])
    _execute_command(command)


def _format_macro(name: str, value: object) -> str:
    flag = f"-D{name}={int(value) if isinstance(value, bool) else value}"
    if not re.fullmatch(r"-D\w+=[\w.:+-]+", flag, re.ASCII):  # builds split and unquote flags
        raise ValueError(f"the knob {name} is {value!r}, which cannot be given as a macro")
    return flag


def _query_triton_ptxas() -> str:
    """Return the ptxas that Triton would use for this machine's GPU, or else for any, or ""."""
    paths = [os.environ.get(variable, "") for variable in TRITON_PTXAS_NAMES]
    if all(paths) and len({_get_release(path) for path in paths}) == 1:
        return paths[0]
    output = _read_output("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    capabilities = [int("".join(pair)) for pair in re.findall(r"(?m)^(\d+)\.(\d)$", output)]
    program = (
        "from triton.backends.nvidia.compiler import get_ptxas\n"
        f"for capability in {capabilities or [80, 100]}: print(get_ptxas(capability).path)"
    )
    paths = _read_output(sys.executable, "-c", program).splitlines()
    return paths[0] if len({_get_release(path) for path in paths}) == 1 else ""


def _get_flags(options: Any) -> list[str]:
    """Return the compiler flags for the command line's `options`, or raise Mismatch."""
    tuning, binding = Tuning(), ""
    if os.environ.get("ACF_GATE_TARGET") == options.target:
        tuning = _get_arm_tuning(is_wrapped=bool(options.cmake_state))
        if options.cmake_state and _read_config().get("gate"):
            binding = os.environ[CONFIG_VARIABLE]
    elif os.path.exists(options.folder) and not _is_disabled():  # the first pass creates it
        compiler = options.compiler
        if options.triton and not compiler:
            compiler = _query_triton_ptxas() or os.devnull
        arguments = options.target, os.path.abspath(options.folder), options.gpu
        tuning, problem = _select_variant(*arguments, _get_device_selector(), False, compiler)
        if problem:
            raise Mismatch(f"{options.target} has no ACF that fits: {problem}")
    flags = list(tuning.triton_options.values()) if options.triton else tuning.nvcc_flags
    if options.cmake_state:
        state = tuning._target and {**tuning._target, "strict": not options.optional}
        content = json.dumps(SELECTED_VARIABLE if binding else state).encode()
        _write_file(os.path.abspath(options.cmake_state), content)
        binding = binding or (json.dumps(state) if state else "")
        if binding:  # the source is compiled again whenever this macro changes
            flags.append(f"-DACF_LOADER_BINDING_{_compute_sha256(os.fsencode(binding))[:16]}")
    elif tuning._target and not any(
        target["sha256"] == tuning._target["sha256"] for target in _read_config().get("targets", ())
    ):
        print(
            f"acf_loader: warning: the ACF of {options.target} is bound to kernels, so no flag "
            f"applies it. Run the command as: python acf_loader.py --exec {options.folder} -- ...",
            file=sys.stderr,
        )
    return flags + [
        _format_macro(*knob) for knob in (tuning.knobs if options.knobs else {}).items()
    ]


def main() -> None:
    """Run a command with every target applied, or print the nvcc flags of one target."""
    import argparse
    import warnings

    arguments, command = sys.argv[1:], []
    if "--" in arguments:
        index = arguments.index("--")
        arguments, command = arguments[:index], arguments[index + 1 :]
    if arguments == ["--cmake-launcher"]:
        _launch_cmake_compiler(command)
    usage = (
        "%(prog)s --exec DIRECTORY [options] -- COMMAND\n       %(prog)s TARGET FOLDER [options]"
    )
    parser = argparse.ArgumentParser(description=main.__doc__, usage=usage)
    parser.add_argument("target", nargs="?")
    parser.add_argument("folder", nargs="?", help="the target's output-dir")
    parser.add_argument(
        "--exec", action="append", metavar="DIRECTORY", help="apply the targets below DIRECTORY"
    )
    parser.add_argument("--strict", action="store_true", help="with --exec: fail, never warn")
    parser.add_argument("--gpu", help="the name of the GPU to build for (this machine's)")
    parser.add_argument("--compiler", default="", help="the build's nvcc (CUDA_HOME's, or PATH's)")
    parser.add_argument("--cmake-state", help=argparse.SUPPRESS)
    parser.add_argument("--optional", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=str(LOADER_VERSION))
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--knobs", action="store_true", help="add each knob as -DNAME=VALUE")
    form.add_argument("--triton", action="store_true", help="print PTXAS_OPTIONS for Triton")
    options = parser.parse_args(arguments)
    if not (command and not options.target if options.exec else options.folder and not command):
        parser.error("give either --exec DIRECTORY -- COMMAND, or TARGET FOLDER")
    try:
        if options.exec:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                for directory in options.exec:
                    _install(os.path.abspath(directory), options.gpu, options.strict, is_build=True)
            for warning in caught:
                print(f"acf_loader: warning: {warning.message}", file=sys.stderr, flush=True)
            _execute_command(command)
        elif flags := _get_flags(options):
            print(*flags)
    except (Mismatch, ValueError, OSError) as error:
        sys.exit(f"acf_loader: {error}")


if __name__ == "__main__":
    main()

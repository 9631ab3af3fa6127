"""Reads what the wrapper and the launch observer recorded for one command."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from validator.binding.kernels import CompiledUnit, Usage
from validator.model.kernels import BoundKernel

USAGES: tuple[Usage, ...] = ("compiled", "autotuned", "launched")


@dataclass(frozen=True)
class CompileLog:
    """What one command compiled, loaded from a cache, and launched."""

    units: tuple[CompiledUnit, ...] = ()
    # Triton kernels that were launched but that this arm's wrapper never assembled.
    unwrapped_kernels: tuple[str, ...] = ()
    is_observed: bool = False  # the launch observer saw the command use Triton
    python_paths: tuple[str, ...] = ()  # the `sys.path` of the interpreters that did
    has_autotuning: bool = False  # an autotuner compiled or launched a kernel


def read_compile_log(directory: Path, log_path: Path) -> CompileLog:
    """Return the log at `log_path` of a command that ran with the wrapper in `directory`."""
    # A process that was killed may have left a last line without its newline.
    events = [json.loads(line) for line in log_path.read_bytes().split(b"\n")[:-1]]
    units: dict[Path, CompiledUnit] = {}
    usages: dict[str, Usage] = {}
    names = {}
    for event in events:
        if event["event"] == "assembled":
            path = directory / "units" / event["cubin_sha256"] / event["key"] / "unit.json"
            if path not in units:
                units[path] = _read_unit(path)
        else:
            cache_key = event["cache_key"]
            usages[cache_key] = max(
                usages.get(cache_key, "compiled"), event["event"], key=_get_rank
            )
            names[cache_key] = event["name"]

    unwrapped_kernels = set()
    python_paths: dict[str, None] = {}
    for cache_key, usage in sorted(usages.items(), key=lambda item: _get_rank(item[1])):
        metadata = _read_triton_metadata(directory, cache_key)
        python_paths |= dict.fromkeys(metadata.get("python_paths", ()))
        # If different PTX gave this cubin, the launch counts for neither.
        paths = list(directory.glob(f"units/{metadata.get('cubin_sha256')}/*/unit.json"))
        if len(paths) == 1:
            units[paths[0]] = replace(
                _read_unit(paths[0]),
                usage=usage,
                constants=metadata["constants"],
                dynamic_shared_bytes=metadata["shared"],
                triton_version=metadata["triton_version"],
            )
        elif usage == "launched":
            unwrapped_kernels.add(names[cache_key])
    return CompileLog(
        tuple(units.values()),
        tuple(sorted(unwrapped_kernels)),
        bool(usages),
        tuple(python_paths),
        any(event["event"] == "autotuned" for event in events),
    )


def _get_rank(usage: Usage) -> int:
    return USAGES.index(usage)


def _read_triton_metadata(directory: Path, cache_key: str) -> dict[str, Any]:
    path = directory / "triton" / f"{cache_key}.json"
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _read_unit(path: Path) -> CompiledUnit:
    data = json.loads(path.read_bytes())
    return CompiledUnit(
        kernel=BoundKernel.from_json(data),
        cubin_key=data["cubin_key"],
        ptx_path=path.with_name("input.ptx"),
        cubin_path=path.with_name("output.cubin"),
        options=tuple(data["options"]),
        ptxas_log=data["log"],
        applied_target=data["applied_target"],
        explicit_acf=data["explicit_acf"],
        is_selected=data.get("is_selected", False),
    )

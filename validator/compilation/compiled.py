"""What an arm's build and first benchmark process compiled, and a digest to compare builds."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from validator.compilation.caches import (
    AUTOTUNER_RECORD,
    CACHE_VARIABLES,
    FRAMEWORKS,
    is_compiled_code,
)
from validator.compilation.cubins import DeviceCode, find_device_code, is_binary
from validator.compilation.sandbox import TEMPORARY_DIRECTORY
from validator.compilation.workspace import Workspace
from validator.model.arms import compute_sha256

# CMake's test programs are built for its default architecture, and never run.
CMAKE_PROBE = re.compile(r".*/CMakeFiles/(\d[^/]*|CMakeTmp|CMakeScratch)/.*")
# Build tools and git write timestamps into these.
BUILD_METADATA = re.compile(
    r".*/(CMakeFiles|\.git)/.*|.*/\.ninja_\w+|.*\.(log|d|pyc)|ccache_dir/.*"
)


@dataclass(frozen=True)
class BuildInspection:
    """What one build compiled."""

    device_code: DeviceCode  # from the build and the benchmark processes
    digest: str  # of the build alone; empty if it wrote nothing
    autotuner_record: str  # a file that shows that the build makes a choice by timing
    framework: str
    uses_jit: bool  # a benchmark process compiled code too
    tree_outputs: frozenset[str]  # what the build wrote in its copy of the tree
    outputs: Mapping[str, Path]  # what it wrote anywhere, by a name that is equal in all arms


def inspect_workspace(workspace: Workspace) -> BuildInspection:
    """Return what was compiled in `workspace`. Call it after a benchmark process has run."""
    written_files = workspace.list_built_files()
    built_files = [path for path in written_files if not CMAKE_PROBE.fullmatch(path)]
    jit_files = sorted(path for path in workspace.compiled_files if not path.endswith(".pyc"))
    build_code = find_device_code(workspace.backup / path for path in built_files)
    jit_code = find_device_code(
        path for name in jit_files if (path := workspace.directory / name).is_file()
    )
    device = DeviceCode(
        build_code.kernels | jit_code.kernels,
        build_code.ptx_architectures | jit_code.ptx_architectures,
        build_code.complete and jit_code.complete,
    )
    caches = {path.partition("/")[0].upper() for path in (*built_files, *jit_files)}
    frameworks = [name for cache, name in FRAMEWORKS.items() if cache in caches]
    return BuildInspection(
        device,
        _compute_digest(workspace, built_files, build_code),
        next((path for path in built_files if _is_autotuner_record(workspace.backup, path)), ""),
        next(iter(frameworks), "cuda" if device.kernels else ""),
        bool(jit_files),
        frozenset(workspace.select_tree_paths(written_files)),
        {workspace.describe_path(path): workspace.directory / path for path in built_files},
    )


def _compute_digest(workspace: Workspace, built_files: list[str], device: DeviceCode) -> str:
    """Hash the build. Host code varies between builds, so it counts only without device code."""
    files = [path for path in built_files if not BUILD_METADATA.fullmatch(path)]
    read_files = [path for path in files if workspace.was_read(path)]
    if device.kernels and device.complete:
        files = [path for path in read_files if not is_binary(workspace.backup / path)]
    else:
        files = read_files or [
            path for path in files if not path.startswith(f"{TEMPORARY_DIRECTORY}/")
        ]
    parts = sorted(device.hashes)
    for path in files:
        with (workspace.backup / path).open("rb") as file:
            parts.append(hashlib.file_digest(file, "sha256").hexdigest())
    return compute_sha256(" ".join(parts).encode()) if parts else ""


def _is_autotuner_record(directory: Path, path: str) -> bool:
    if BUILD_METADATA.fullmatch(path):
        return False
    if path.partition("/")[0].upper() in CACHE_VARIABLES and not path.endswith((".lock", "/lock")):
        return not is_compiled_code(directory, path)
    return bool(AUTOTUNER_RECORD.fullmatch(path))

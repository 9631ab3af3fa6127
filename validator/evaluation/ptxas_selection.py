"""Choosing, among the installed compilers, the ptxas that applies a target's ACFs."""

import os
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

from validator.binding.kernels import CompiledUnit
from validator.compilation.sandbox import find_environments
from validator.compilation.toolchain import Tool, Toolchain, parse_release
from validator.errors import GateError
from validator.evaluation.assembler import assemble_units
from validator.model.provenance import Provenance
from validator.settings.fields import Settings
from validator.system.commands import ACF_REJECTION

MAX_PROBED_ACFS = 3


def list_project_ptxas(
    root: Path, settings: Settings, toolchain: Toolchain, python_paths: Iterable[str] = ()
) -> list[Tool]:
    """Return each ptxas that supports ACFs, also in the environments that the commands name."""
    commands = (settings.build, settings.benchmark, settings.check)
    environments = sorted(find_environments(root, commands, os.environ))
    packages = (
        path for directory in environments for path in directory.glob("lib/*/site-packages")
    )
    return toolchain.list_ptxas(root, [*python_paths, *map(str, packages)])


def filter_by_release(
    tools: Sequence[Tool], release: str, provenance: Provenance | None
) -> list[Tool]:
    """Return the `tools` of `release` or of `provenance`, with its validated build first."""
    release = parse_release(release or (provenance.ptxas_release if provenance else ""))
    validated_version = provenance.ptxas_version if provenance else ""
    matching = (tool for tool in tools if release in ("", tool.release))
    return sorted(matching, key=lambda tool: validated_version not in tool.version)


def find_accepting_ptxas(
    tools: Sequence[Tool],
    acfs: Sequence[bytes],
    units: Sequence[CompiledUnit],
    scratch: Path,
    timeout: float,
) -> Tool:
    """Return the first of `tools` that accepts one of the first `acfs`, or else the first.

    They are tried on the smallest of `units`.
    """
    if len(tools) == 1 or not units:
        return tools[0]
    unit = min(units, key=lambda unit: unit.ptx_path.stat().st_size)
    for acf, tool in product(acfs[:MAX_PROBED_ACFS], tools):
        try:
            assemble_units([unit], acf, tool, scratch, timeout)
        except GateError as error:
            if ACF_REJECTION.search(error.output):
                continue
        return tool
    return tools[0]

"""The identity of a search's conditions. Stored scores are reused only while it is unchanged."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from validator.compilation.tree import SOURCE_FILE, TOOL_CACHES
from validator.evaluation.evaluator import Evaluator
from validator.model.arms import compute_sha256
from validator.system import git

# What a search, a run or a redirected terminal writes in the tree while no command changes.
OUTPUT_SUFFIXES = (".acf", ".csv", ".err", ".log", ".md", ".out", ".provenance.json", ".svg")


def compute_fingerprint(evaluator: Evaluator) -> str:
    """Return a hash of the kernels, compilers, GPU, settings and sources of a prepared target."""
    machine, selection = evaluator.machine, evaluator.select_kernels()
    toolchain, settings = evaluator.toolchain, replace(evaluator.settings, budget=0)
    conditions = [
        [kernel.key for kernel in selection.kernels],
        selection.code_digest or sorted(evaluator.baseline.compiled.device_code.hashes),
        [toolchain.ptxas.version, toolchain.nvcc.version, machine.baseline_ptxas_versions],
        [machine.gpu, machine.driver],
        asdict(settings),
        evaluator.baseline.cases.cases,
        sorted(_hash_sources(evaluator)),
    ]
    return compute_sha256(json.dumps(conditions, default=repr).encode())[:24]


def _hash_sources(evaluator: Evaluator) -> Iterator[tuple[str, str]]:
    """Yield the name and hash of each tracked file and source file that a command could read."""
    tracked = set(git.list_tracked_files(evaluator.root) or ())
    settings, tree = evaluator.settings, evaluator.baseline.build.directory
    commands = " ".join([settings.build, settings.benchmark, settings.check])
    built_names = evaluator.baseline.compiled.tree_outputs
    for directory, subdirectories, file_names in tree.walk():
        subdirectories[:] = set(subdirectories) - {".git", *TOOL_CACHES}
        for path in (directory / name for name in file_names):
            name = str(path.relative_to(tree))
            is_input = name in tracked or name in commands or _is_source(path)
            is_output = name.endswith(OUTPUT_SUFFIXES) or name in built_names
            if is_input and not is_output and path.is_file(follow_symlinks=False):
                yield name, compute_sha256(path.read_bytes())


def _is_source(path: Path) -> bool:
    return path.suffix in (".json", ".py", ".sh") or bool(SOURCE_FILE.fullmatch(path.name))

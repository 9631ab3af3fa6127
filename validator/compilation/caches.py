"""The caches of GPU frameworks, and which of their entries are only compiled code.

Compiled code is keyed by a hash of its source and options, so it is reproducible. Anything else
may be an autotuner's choice, whatever its name.
"""

import json
import re
from pathlib import Path

from validator.compilation.cubins import is_binary

_NINJA = r"(build\.ninja|\.ninja_(log|deps)|[^/]+\.(o|so|d|c|cc|cpp|cu|cuh|h|inc|cubin))"
# By each cache's variable, the paths of compiled code in it. Read from Triton 3.9, PyTorch 2.13,
# Helion 1.6 and FlashInfer 0.7; the others from their documents.
COMPILED_CODE_PATTERNS = {
    "TRITON_CACHE_DIR": r"\w+/[^/]+",  # and see `_is_in_triton_entry`
    # Not fxgraph/ or aotautograd/, whose entries hold their autotuning results.
    "TORCHINDUCTOR_CACHE_DIR": r"\w\w/c\w{51}(\.\w+)?\.(py|cpp|cu|h|o|so|cubin)",
    "TORCH_EXTENSIONS_DIR": rf"([^/]+/)+{_NINJA}",
    "HELION_CACHE_DIR": r"triton/\d+/\w+/[^/]+",
    "FLASHINFER_WORKSPACE_BASE": rf".*/(cached_ops|generated)/([^/]+/)*{_NINJA}|.*/cubins/.*",
    "CUTE_DSL_CACHE_DIR": r".*[0-9a-f]{16}[^/]*\.mlir",
    "CUPY_CACHE_DIR": r"[0-9a-f]{32,}[^/]*\.cubin",
    "CUDA_CACHE_PATH": r"index|[0-9a-f]/[0-9a-f]/[0-9a-f]+",
    "TILELANG_CACHE_DIR": r"(?!.*autotun)([^/]+/)*[0-9a-f]{64}/[^/]+",
    "CUDA_TILE_CACHE_DIR": r"(?!)",  # a database, which may also hold an autotuner's choices
    "QUACK_CACHE_DIR": r"(?!.*autotun).*\.(o|so)",
    "CCACHE_DIR": r"[0-9a-f]/.+",
}
CACHE_VARIABLES = tuple(COMPILED_CODE_PATTERNS)
# A cache on another machine would survive the emptying of the local one.
NO_PERSISTENT_CACHES = {
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_BUNDLED_AUTOTUNE_REMOTE_CACHE": "0",
    "CCACHE_REMOTE_STORAGE": "",
    "CIQ_KEEP_CACHE": "0",  # CompileIQ then creates a new directory for each run, and removes it
}
FRAMEWORKS = {  # by the cache that each one fills; those built on others come first
    "HELION_CACHE_DIR": "helion",
    "TORCHINDUCTOR_CACHE_DIR": "torchinductor",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "TORCH_EXTENSIONS_DIR": "torch extension",
    "TRITON_CACHE_DIR": "triton",
}
AUTOTUNER_RECORD = re.compile(
    r".*\.best_config|.*autotun[^/]*(/.*)?\.(json|csv|pkl|txt)|torchinductor_cache_dir/cache/.+",
    re.IGNORECASE,
)


def find_python_source(path: str) -> str:
    """Return the source file whose bytecode `path` is, or "" if it is no cached bytecode."""
    match = re.fullmatch(r"(.*)/__pycache__/([^/.]+)[^/]*\.pyc", path)
    return f"{match[1]}/{match[2]}.py" if match else ""


def is_compiled_code(workspace: Path, path: str) -> bool:
    """Return whether `path`, relative to `workspace`, is a compiler's cache entry."""
    if find_python_source(path):
        return True
    cache, _, entry = path.partition("/")
    if not re.fullmatch(COMPILED_CODE_PATTERNS.get(cache.upper(), "(?!)"), entry):
        return False
    file = workspace / path
    if file.suffix in (".o", ".so"):
        return is_binary(file)
    if cache.upper() in ("TRITON_CACHE_DIR", "HELION_CACHE_DIR"):
        return _is_in_triton_entry(file)
    if cache.upper() == "TORCH_EXTENSIONS_DIR":
        return (file.parent / "build.ninja").exists()
    return True


def _is_in_triton_entry(file: Path) -> bool:
    """Return whether the index of a compiled Triton kernel lists `file`."""
    for index in file.parent.glob("__grp__*.json"):
        try:
            if file.name in (index.name, *json.loads(index.read_bytes())["child_paths"]):
                return True
        except ValueError, LookupError, TypeError:
            continue
    return False

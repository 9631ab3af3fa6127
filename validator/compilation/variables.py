"""The variables that give an arm's ACF to the compilers."""

import re
from collections.abc import Mapping

FLAG_VARIABLES = (
    "PTXAS_OPTIONS",
    "NVCC_APPEND_FLAGS",
    "NVCC_PREPEND_FLAGS",
    "FLASHINFER_EXTRA_CUDAFLAGS",
)
# A cache manager may be remote, and Meta's Triton applies stored ACFs in memory, where no cubin
# shows them.
UNSET_VARIABLES = ("TRITON_CACHE_MANAGER", "TRITON_COMPILE_IQ_APPLY")
_FLAG = r"--?apply-controls[= ]\s*[^\s,'\"]+"
_INHERITED = re.compile(
    rf",{_FLAG}|{_FLAG},|(?:(?:-Xptxas|--ptxas-options)[= ]\s*)?(['\"]?){_FLAG}\1(?![^\s'\"])"
)


def build_compiler_flags(inherited: Mapping[str, str], acf_file: str, stage: str) -> dict[str, str]:
    """Return the `inherited` flags, with `acf_file` (if any) replacing any other ACF.

    FlashInfer and torch extensions call nvcc, which reads NVCC_APPEND_FLAGS by itself.
    """
    flags = {name: _INHERITED.sub("", inherited.get(name, "")) for name in FLAG_VARIABLES}
    if acf_file:
        flag = f"--apply-controls={acf_file}"
        flags["NVCC_APPEND_FLAGS"] += f" -Xptxas {flag}" if stage == "ptxas" else f" {flag}"
        flags["PTXAS_OPTIONS"] += f" {flag}" if stage == "ptxas" else ""
    # Triton splits at single spaces, and would pass ptxas an empty argument.
    flags["PTXAS_OPTIONS"] = " ".join(flags["PTXAS_OPTIONS"].split())
    return {name: value.strip() for name, value in flags.items()}

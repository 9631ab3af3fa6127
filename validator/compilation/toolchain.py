"""Select the compilers of a run, and report ACFs that they cannot accept."""

import os
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from validator.errors import GateError
from validator.model.arms import Arm
from validator.model.machine import LOGGED_VARIABLES, Machine
from validator.model.samples import Round
from validator.redact import redact_secrets
from validator.settings.fields import Settings
from validator.system import process
from validator.system.commands import ACF_REJECTION
from validator.templates.acf_loader import TRITON_PTXAS_NAMES

NVCC_VARIABLES = ("CUDACXX", "NVCC", "PYTORCH_NVCC")
MIN_PTXAS_RELEASE = (13, 3)  # the first with --apply-controls
# CMake identifies nvcc with an architecture too old for an ACF at the nvcc stage.
CMAKE_WITHOUT_ACF = """\
case "$1" in --build | --install | --workflow | -E | -P) ;; *)
  NVCC_APPEND_FLAGS=${NVCC_APPEND_FLAGS%"--apply-controls=$ACF_FILE"} ;;
esac
"""


@dataclass(frozen=True)
class Tool:
    """A compiler's path and its --version output."""

    path: str = ""
    version: str = ""

    @classmethod
    def query_version(cls, path: str, root: Path) -> Tool:
        """Run `path --version` in `root`. The version is empty if `path` cannot be executed."""
        version = ""
        with suppress(OSError):  # such as a program for another CPU
            version = process.run_command([path, "--version"], root).text if path else ""
        return cls(path, " ".join(version.split()))

    @property
    def release(self) -> str:
        """The major and minor version."""
        return parse_release(self.version)

    @property
    def supports_acf(self) -> bool:
        """Whether the release is recent enough to take an ACF."""
        return bool(self.release) and tuple(map(int, self.release.split("."))) >= MIN_PTXAS_RELEASE


def parse_release(version: str) -> str:
    """Return the major and minor version in `version`, to which an ACF is bound."""
    match = re.search(r"(?:^|release )(\d+\.\d+)", version)
    return match[1] if match else ""


@dataclass(frozen=True)
class Toolchain:
    """The compilers of a run."""

    ptxas: Tool
    nvcc: Tool
    variables: dict[str, str]  # for every arm
    is_configured: bool = False  # by the `ptxas` setting

    @property
    def triton_variables(self) -> dict[str, str]:
        """The variables that make Triton use `ptxas`, for an ACF that no wrapper applies."""
        variables = dict.fromkeys(TRITON_PTXAS_NAMES if self.ptxas.path else (), self.ptxas.path)
        return variables if self.is_configured else variables | _find_triton_ptxas()

    def list_ptxas(self, root: Path, python_paths: Iterable[str] = ()) -> list[Tool]:
        """Return each installed ptxas that supports ACFs, the default first.

        `python_paths` are the `sys.path` entries of the project's interpreter.
        """
        directories = [f"{os.environ.get(name)}/bin" for name in ("CUDA_HOME", "CUDA_PATH")]
        directories += os.get_exec_path()
        directories += [os.path.dirname(os.environ.get(name, "")) for name in NVCC_VARIABLES]  # noqa: PTH120
        paths = [self.ptxas.path, *_find_triton_ptxas().values()]
        paths += [f"{directory}/ptxas" for directory in filter(None, directories)]
        packages = [Path(entry) for entry in (*python_paths, *sys.path)]
        for parents, pattern in (
            (packages, "nvidia/cu*/bin/ptxas"),
            ([Path("/usr/local")], "cuda*/bin/ptxas"),
            (packages, "triton/backends/nvidia/bin/ptxas*"),
        ):
            paths += [str(path) for parent in parents for path in sorted(parent.glob(pattern))]
        executables: dict[str, str] = {}
        for path in filter(None, map(_find_program, paths)):
            executables.setdefault(os.path.realpath(path), path)
        tools = (Tool.query_version(path, root) for path in executables.values())
        return [tool for tool in tools if tool.supports_acf]

    @property
    def name(self) -> str:
        """A description of ptxas, for messages."""
        if not self.ptxas.path:
            return "The compiler (no ptxas is on PATH)"
        return f"ptxas {self.ptxas.release or 'of unknown version'} ({self.ptxas.path})"

    def annotate_machine(self, machine: Machine, environment: Mapping[str, str]) -> Machine:
        """Return `machine` with these compilers and the logged variables of `environment`."""
        return replace(
            machine,
            platform=platform.platform(),
            ptxas_path=self.ptxas.path,
            ptxas_version=self.ptxas.version,
            ptxas_release=self.ptxas.release,
            nvcc_path=self.nvcc.path,
            nvcc_version=self.nvcc.version,
            variables={
                name: redact_secrets(environment[name])
                for name in LOGGED_VARIABLES
                if name in environment
            },
        )

    def require_release(self, pack_version: str, source: str) -> None:
        """Raise GateError if the pack `source` targets `pack_version` and ptxas differs."""
        if pack_version and self.ptxas.path and parse_release(pack_version) != self.ptxas.release:
            raise GateError(
                "compiler-mismatch",
                f"{source} is for CUDA {pack_version}, but the compiler is {self.name}.",
                f"Set `ptxas` to one from CUDA {parse_release(pack_version)}, or use a matching "
                "pack.",
            )

    def require_acceptance(self, arms: Sequence[Arm], prepared: Round, stage: str) -> None:
        """Raise GateError if the compiler rejected every new ACF, as on a mismatch."""
        new_arm_ids = {arm.id for arm in arms if arm.sha256 and not arm.is_published}
        failures = [result.failure for result in prepared.processes if result.arm in new_arm_ids]
        if failures and all(
            failure and ACF_REJECTION.search(failure.output) for failure in failures
        ):
            raise GateError(
                "acfs-rejected",
                f"{self.name} rejects every candidate at the {stage} stage.",
                "An ACF works only with the minor CUDA version that produced it (13.3 or later), "
                "and the nvcc stage needs sm_100 or later. Set `ptxas` and `stage` as in the "
                "search.",
                failures[0].output if failures[0] else "",
            )


def find_toolchain(root: Path, settings: Settings, scratch: Path) -> Toolchain:
    """Return the compilers, and the variables that make every command use them."""
    configured_ptxas, nvcc = _find_configured_ptxas(root, settings), _find_program("nvcc")
    variables, scripts = _find_triton_ptxas(), {}  # a relative path would not resolve in a copy
    if configured_ptxas:
        scripts["ptxas"] = _format_exec_line(configured_ptxas)
        # nvcc always runs the ptxas beside it, so choosing one means choosing both.
        matching_nvcc = "" if settings.ptxas else _find_in_cuda_home("nvcc")
        matching_nvcc = matching_nvcc or _find_program(Path(configured_ptxas).with_name("nvcc"))
        if matching_nvcc:
            nvcc, scripts["nvcc"] = matching_nvcc, _format_exec_line(matching_nvcc)
            variables["CUDA_HOME"] = str(Path(matching_nvcc).parent.parent)
    if settings.stage == "nvcc" and (cmake := _find_program("cmake")):
        scripts["cmake"] = CMAKE_WITHOUT_ACF + _format_exec_line(cmake)
    for name, script in scripts.items():  # not symlinks, through which nvcc cannot run
        (path := scratch / "bin" / name).parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}")
        path.chmod(0o755)
        variables["PATH"] = f"{path.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    ptxas = Tool.query_version(configured_ptxas or _find_program("ptxas"), root)
    return Toolchain(ptxas, Tool.query_version(nvcc, root), variables, bool(settings.ptxas))


def _find_configured_ptxas(root: Path, settings: Settings) -> str:
    """Return the ptxas that the `ptxas` setting, Triton's variables or CUDA_HOME selects."""
    if not settings.ptxas:
        return next(iter(_find_triton_ptxas().values()), _find_in_cuda_home("ptxas"))
    path = root.absolute() / Path(settings.ptxas).expanduser()
    if executable := _find_program(path) or _find_program(settings.ptxas):
        return executable
    raise GateError(
        "compiler-not-found",
        f"`ptxas` is {settings.ptxas}, which is not an executable file.",
        "Set `ptxas` to the path of a ptxas executable.",
    )


def _find_program(name: str | Path) -> str:
    """Return the absolute path of the executable `name`, or "" if there is none."""
    path = shutil.which(name)
    return str(Path(path).absolute()) if path else ""


def _find_triton_ptxas() -> dict[str, str]:
    """Return those of Triton's inherited variables that name an executable."""
    paths = {name: _find_program(os.environ.get(name, "")) for name in TRITON_PTXAS_NAMES}
    return {name: path for name, path in paths.items() if path}


def _find_in_cuda_home(program: str) -> str:
    home = os.environ.get("CUDA_HOME")
    return _find_program(Path(home, "bin", program)) if home else ""


def _format_exec_line(program: str) -> str:
    return f'exec {shlex.quote(program)} "$@"\n'

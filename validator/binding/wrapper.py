"""Sets up the loader's ptxas wrapper for one arm."""

import os
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from validator.model.arms import compute_sha256
from validator.model.kernels import BoundKernel
from validator.templates import acf_loader

STARTUP_DIRECTORY = Path(__file__).with_name("startup")
ARM_VARIABLES = (acf_loader.CONFIG_VARIABLE, *acf_loader.TRITON_PTXAS_NAMES, "CCACHE_EXTRAFILES")


@dataclass(frozen=True)
class Binding:
    """An arm's ACF, the ptxas that accepts it, and the kernels that it applies to."""

    target: str
    acf: bytes
    ptxas_path: str
    ptxas_release: str
    kernels: Iterable[BoundKernel]
    # Cubins to use instead of running ptxas, by `CompiledUnit.cubin_key`.
    cubins: Mapping[str, Path] = field(default_factory=dict)


def create_arm_variables(
    directory: Path, environment: Mapping[str, str], binding: Binding | None = None
) -> dict[str, str]:
    """Write an arm's wrapper in `directory`, and return the variables to add to `environment`.

    `environment` selects the compilers of unbound kernels, as it would in production. Without
    `binding`, the wrapper only records. `directory` must outlive the arm's compiler caches.
    """
    root = str(directory.absolute())
    targets, cubins = [], {}
    if binding:
        cubins = {key: str(path.absolute()) for key, path in binding.cubins.items()}
        targets.append(
            acf_loader.create_target(
                binding.target,
                root,
                acf=acf_loader.store_acf(root, binding.acf),
                sha256=compute_sha256(binding.acf),
                ptxas=binding.ptxas_path,
                release=binding.ptxas_release,
                kernels=[kernel.to_json() for kernel in sorted(binding.kernels)],
                strict=True,
                is_arm=True,
            )
        )
    gate = {"directory": root, "cubins": cubins, "directory_id": _ensure_directory_id(directory)}
    entries = [str(STARTUP_DIRECTORY), *environment.get("PYTHONPATH", "").split(os.pathsep)]
    return acf_loader.create_wrapper(root, targets, environment, gate) | {
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(filter(None, entries))),
        "ACF_DISABLE": "",
    }


def _ensure_directory_id(directory: Path) -> str:
    """Return a random ID that lasts as long as `directory`, for the compilers' cache keys.

    A cache at a path that the project sets then serves no cubin whose record has been removed.
    """
    if not (path := directory / "id").exists():
        directory.mkdir(parents=True, exist_ok=True)
        path.write_text(secrets.token_hex(8))
    return path.read_text()


def create_shared_variables(directory: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Return those of an arm's variables that can be equal in all arms, as a fork server needs.

    They lead nvcc to whichever wrapper is active, and without one to its own ptxas.
    """
    variables = create_arm_variables(directory, environment)
    return {name: value for name, value in variables.items() if name not in ARM_VARIABLES}


def create_log_variables(log_path: Path) -> dict[str, str]:
    """Empty `log_path`, and return the variables that make one command record to it."""
    log_path.write_bytes(b"")
    return {acf_loader.COMPILE_LOG_VARIABLE: str(log_path.absolute())}

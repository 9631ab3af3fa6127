"""Selecting the targets that a command runs on this machine."""

from pathlib import Path

from validator.errors import GateError
from validator.gpu.devices import get_gpu_name
from validator.settings.fields import Target
from validator.settings.load import Options, load_targets, select_targets
from validator.settings.variants import select_targets_for_gpu


def select_local_targets(root: Path, options: Options) -> list[Target]:
    """Return the targets in `options` that match this machine's GPU. Raise if none does."""
    selected = select_targets(load_targets(root, options), options)
    if not any(target.settings.gpu for target in selected):
        return selected
    return select_targets_for_gpu(selected, get_gpu_name(), options.targets)


def select_single_target(root: Path, options: Options) -> Target:
    """Return the target that `options` select. Raise if they select several."""
    targets = select_local_targets(root, options)
    if len(targets) > 1:
        names = ", ".join(target.name for target in targets)
        raise GateError(
            "ambiguous-target", f"There are several targets: {names}.", "Name the target to score."
        )
    return targets[0]

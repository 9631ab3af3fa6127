"""Variants: one kernel's targets for several GPUs or toolkits, and their selection by GPU."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import combinations, product

from validator.errors import GateError
from validator.model.machine import Platform
from validator.settings.fields import Target


@dataclass(frozen=True)
class PlatformConstraint:
    """Where the loader applies a target's files: the validated platform, and similar GPUs."""

    platform: Platform
    gpu_globs: tuple[str, ...] = ()  # with none, only the platform's own GPU

    def matches_gpu(self, gpu: str) -> bool:
        """Return whether the loader applies the files on a GPU named `gpu`."""
        return _matches_any(gpu, self.gpu_globs) if self.gpu_globs else gpu == self.platform.gpu

    def overlaps_constraint(self, other: PlatformConstraint) -> bool:
        """Return whether some GPU and compiler satisfy both this constraint and `other`."""
        gpu_names = (self.platform.gpu, other.platform.gpu)
        return self.platform.compiler == other.platform.compiler and (
            any(self.matches_gpu(gpu) and other.matches_gpu(gpu) for gpu in gpu_names)
            or any(_globs_overlap(*pair) for pair in product(self.gpu_globs, other.gpu_globs))
        )


def supports_gpu(target: Target, gpu: str) -> bool:
    """Return whether a GPU named `gpu` may run `target`. Without a `gpu` setting, any may."""
    return not target.settings.gpu or _matches_any(gpu, target.settings.gpu)


def _matches_any(gpu: str, globs: Sequence[str]) -> bool:
    return bool(gpu) and any(fnmatchcase(gpu, glob) for glob in globs)


def find_sibling_variants(target: Target, targets: Iterable[Target]) -> list[Target]:
    """Return the other variants of the kernel of `target`."""
    kernel = target.kernel
    return [other for other in targets if other.kernel == kernel and other.name != target.name]


def select_targets_for_gpu(
    targets: Sequence[Target], gpu: str, requested_names: Sequence[str] = ()
) -> list[Target]:
    """Return the `targets` that `gpu` may run. Raise if none may, or none of a requested name."""
    groups = [
        [target for target in targets if target.matches_name(name)] for name in requested_names
    ]
    for group in groups or [list(targets)]:
        if group and not any(supports_gpu(target, gpu) for target in group):
            expected = "; ".join(
                f"{target.name} is for {', '.join(target.settings.gpu)}" for target in group
            )
            raise GateError(
                "gpu-mismatch",
                f"No target matches this machine, which has {gpu or 'no GPU'}: {expected}.",
                "Run it on such a GPU, or correct `gpu`.",
            )
    return [target for target in targets if supports_gpu(target, gpu)]


def require_distinct_platforms(variants: Sequence[Target]) -> None:
    """Raise if the loader could not choose between two variants of one target."""
    for first, second in combinations(variants, 2):
        if first.settings.ptxas == second.settings.ptxas and has_common_gpu(first, second):
            raise GateError(
                "variant-conflict",
                f"{first.name} and {second.name} are for the same GPU and compiler.",
                "Give them `gpu` names that do not overlap, or each its own `ptxas`.",
            )


def create_variant_conflict_error(first: Target, second: Target, compiler: str) -> GateError:
    """Return the error for two variants whose `ptxas` settings are the same release, `compiler`."""
    names = " and ".join(sorted((first.name, second.name)))
    return GateError(
        "variant-conflict",
        f"{names} are for the same GPU and for one compiler release ({compiler or 'unknown'}), "
        "so the loader could not choose between them.",
        "Point each one's `ptxas` at its own release, or remove one with its `best.*` files.",
    )


def has_common_gpu(first: Target, second: Target) -> bool:
    """Return whether some GPU name matches both targets' `gpu` globs."""
    globs = (target.settings.gpu or ("*",) for target in (first, second))
    return any(_globs_overlap(*pair) for pair in product(*globs))


@cache
def _globs_overlap(first: str, second: str) -> bool:
    """Return whether either glob matches the other's literal text, unlike `*H100*` and `*B200*`."""
    pairs = ((first, second), (second, first))
    return first == second or any(fnmatchcase(name.replace("*", ""), glob) for name, glob in pairs)

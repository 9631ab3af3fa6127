"""The random order of a round's processes, which makes the signed-rank intervals exact."""

import hashlib
from collections.abc import Iterable


def shuffle_arms(arms: Iterable[str], seed: int, round_index: int) -> tuple[str, ...]:
    """Return `arms` in execution order, sorted by a hash so that the verifier can recompute it."""
    prefix = f"{seed}:{round_index}:"
    return tuple(sorted(arms, key=lambda arm: hashlib.sha256((prefix + arm).encode()).digest()))

"""Partition the due targets into the shards of a job matrix."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from validator.errors import GateError
from validator.github.digests import compute_digest
from validator.settings.fields import Target
from validator.settings.load import sanitize_name

MAX_SHARDS = 256  # GitHub's limit on the jobs of one matrix
# Starting a job takes longer than a quick check. The limit bounds a shard's duration when an edit
# to shared code makes all of its targets need a comparison.
QUICK_SHARD_SIZE = 16


def build_matrix(targets: Sequence[Target], quick_names: Collection[str] = ()) -> dict[str, Any]:
    """Return `strategy.matrix` for `targets`: one `target` dimension, extended by `include`.

    The targets in `quick_names` share shards.
    """
    shards = [_describe_shard(shard) for shard in _split_into_shards(targets, quick_names)]
    matrix = {"target": [shard["target"] for shard in shards]}
    return matrix | ({"include": shards} if shards else {})


def _split_into_shards(
    targets: Sequence[Target], quick_names: Collection[str]
) -> list[list[Target]]:
    """Return the smallest shards that fit `MAX_SHARDS`. Each needs a single runner type."""
    total_weights, placements = Counter[object](), []
    for target in sorted(targets, key=lambda target: target.name in quick_names):
        runner_type = target.settings.runs_on, target.settings.gpu
        placements.append((target, runner_type, total_weights[runner_type]))
        total_weights[runner_type] += 1 if target.name in quick_names else QUICK_SHARD_SIZE
    if (type_count := len(total_weights)) > MAX_SHARDS:
        raise GateError(
            "limit-exceeded",
            f"The due targets need {type_count} runner types; a matrix allows {MAX_SHARDS} jobs.",
            "Give variants for the same GPU the same `gpu` and `runs-on`.",
        )
    capacity = QUICK_SHARD_SIZE
    while sum(math.ceil(weight / capacity) for weight in total_weights.values()) > MAX_SHARDS:
        capacity += QUICK_SHARD_SIZE
    shards = defaultdict(list)
    for target, runner_type, offset in placements:
        shards[runner_type, offset // capacity].append(target)
    return list(shards.values())


def _describe_shard(shard: Sequence[Target]) -> dict[str, Any]:
    names, labels = ",".join(target.name for target in shard), shard[0].settings.runs_on
    # An artifact name cannot contain a slash. The digest distinguishes `a/b` from `a-b`.
    artifact = f"acf-gate-{sanitize_name(names)}-{compute_digest(names, 6)}"
    return {"target": names, "artifact": artifact} | ({"runs-on": list(labels)} if labels else {})

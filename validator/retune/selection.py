"""Decide which targets need a search, and in which order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from validator.model.history import ArtifactStatus, Concern
from validator.model.provenance import Provenance
from validator.pipeline.published_state import PublishedState
from validator.retune.record import Cause
from validator.settings.fields import Target
from validator.storage.artifact_status import ArtifactInventory
from validator.system.files import Reader

type Statuses = Mapping[str, ArtifactStatus | None]  # by target; None if nothing is published


@dataclass(frozen=True)
class SearchNeed:
    """Why a target needs a search."""

    cause: Cause
    lost_gain: float = 0.0
    removes_acf: bool = False
    min_gain: float = 0.0  # that a winner must exceed, if the gate cannot compare it with the ACF

    @property
    def sort_key(self) -> tuple[bool, float]:
        """Largest lost gain first, and untuned targets last."""
        return self.cause == "untuned", -self.lost_gain


def read_statuses(targets: Sequence[Target], read: Reader, logs: Mapping[str, bytes]) -> Statuses:
    """Return what the published files and the log branch's `logs` show of `targets`."""
    names = {target.settings.published_directory: target.name for target in targets}
    inventory, now = ArtifactInventory(names, read, logs), datetime.now(UTC)
    return {name: inventory.get_status(name, path, now) for path, name in names.items()}


def sort_by_expected_loss(targets: Sequence[Target], statuses: Statuses) -> list[Target]:
    """Return `targets` by their logged loss, then by the gain that they could have lost."""

    def get_sort_key(target: Target) -> tuple[bool, float, float]:
        if not (status := statuses[target.name]):
            return True, 0, 0
        return False, -status.lost_gain, -(status.published_gain or 0)

    return sorted(targets, key=get_sort_key)


def find_search_need(
    state: PublishedState, status: ArtifactStatus | None, provenance: Provenance | None
) -> SearchNeed | None:
    """Return why the target needs a search, or None if its published files are current."""
    if not status:
        return SearchNeed("untuned")
    gain, outdated = status.published_gain or 0.0, state.outdated
    # Knobs apply without their ACF, and are removed only by a winner that replaces them.
    has_knobs = bool(provenance and provenance.knobs)
    if outdated and outdated.cause != "compiler-missing":
        return SearchNeed("outdated", gain, removes_acf=not (outdated.is_partial or has_knobs))
    if outdated:
        return SearchNeed(
            "new-compiler", gain, removes_acf=bool(state.new_release) and not has_knobs
        )
    if state.new_release:
        # A bound ACF still applies through its own release, which rejects the new candidates.
        still_applies = state.observation.applied_kernels and Concern.FADED not in status.concerns
        return SearchNeed("new-compiler", gain, min_gain=gain if still_applies else 0.0)
    return SearchNeed("faded", status.lost_gain) if Concern.FADED in status.concerns else None

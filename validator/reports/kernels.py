"""What an ACF changes in each bound kernel, and which timed kernels it does not apply to."""

from dataclasses import asdict
from typing import Any, NamedTuple

from validator.model.arms import BASELINE
from validator.model.evidence import Evidence
from validator.model.kernels import ArmKernels, ExclusionReason, ResourceUsage

EXCLUSION_CAUSES: dict[ExclusionReason, str] = {
    "not-checked": "`check` does not run it",
    "excluded": "`kernels` or `acf_apply` leaves it out, or it has another target's ACF",
    "not-recorded": "the published ACF is not bound to it",
    "not-wrapped": "it bypasses the ptxas wrapper",
}


class KernelRow(NamedTuple):
    """One entry function of a bound kernel, with a cell for each of the report's `headings`."""

    name: str
    constants: str
    cells: list[str]


class KernelReport:
    """The timed kernels of the best candidate that has an ACF, or else of the baseline."""

    headings = ("Registers", "Spill bytes", "Shared bytes", "Instructions")

    def __init__(self, evidence: Evidence) -> None:
        winner = evidence.winner_outcome
        outcomes = [winner] if winner else evidence.outcomes
        arms = (evidence.get_arm(outcome.arm) for outcome in outcomes)
        arm = next((arm for arm in arms if arm.sha256 and arm.id in evidence.kernels), None)
        self.label = arm.label if arm else ""
        kernels = evidence.kernels.get(arm.id if arm else BASELINE, ArmKernels())
        self._bound = kernels.bound if arm else ()
        # An unbound target has one note instead, and a winner without an ACF omits no kernel.
        self._unbound = () if evidence.unbound_reason or (winner and not arm) else kernels.unbound

    def list_rows(self) -> list[KernelRow]:
        """Return a row for each bound entry function, those with changed resource usage first."""
        rows = []
        for timed in self._bound:
            constants = ", ".join(f"{name}={value}" for name, value in timed.constants.items())
            for entry in timed.kernel.entries:
                usages = timed.resources_before.get(entry), timed.resources_after.get(entry)
                pairs = zip(*map(_format_usage, usages), strict=True)
                cells = [old if old == new else f"{old} → {new}" for old, new in pairs]
                rows.append(KernelRow(entry, constants, cells))
        return sorted(rows, key=lambda row: "→" not in "".join(row.cells))

    def list_exclusions(self) -> list[tuple[str, str]]:
        """Return each timed kernel that gets no ACF, with its constants, and the cause."""
        return [
            (timed.describe(), EXCLUSION_CAUSES[timed.exclusion_reason])
            for timed in self._unbound
            if timed.exclusion_reason
        ]

    def serialize_kernels(self) -> list[dict[str, Any]]:
        """Return the objects that `--json` prints."""
        return [
            timed.kernel.to_json()
            | {
                "constants": timed.constants,
                "bound": not timed.exclusion_reason,
                "exclusion_reason": timed.exclusion_reason,
                "before": {name: asdict(usage) for name, usage in timed.resources_before.items()},
                "after": {name: asdict(usage) for name, usage in timed.resources_after.items()},
            }
            for timed in (*self._bound, *self._unbound)
        ]


def _format_usage(usage: ResourceUsage | None) -> tuple[str, ...]:
    if usage is None:
        return ("?",) * len(KernelReport.headings)
    stores, loads = usage.spill_store_bytes, usage.spill_load_bytes
    # ptxas counts the bytes of spill stores and of spill loads separately.
    spills = None if stores is None or loads is None else stores + loads
    values = usage.register_count, spills, usage.shared_bytes, usage.instruction_count
    return tuple("?" if value is None else f"{value:,}" for value in values)

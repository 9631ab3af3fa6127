"""The status of published artifacts, as table cells, as advice, and as JSON."""

import statistics
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from validator.model.history import ArtifactStatus, Concern, Measurement, MeasurementKind
from validator.reports.changes import OUTDATED_CAUSES, RETUNE_ADVICE
from validator.reports.escape import collapse_whitespace, truncate_text
from validator.reports.numbers import format_bounds, format_count, format_percent

UNKNOWN = "–"
SEVERE_CONCERNS = (
    Concern.UNREADABLE,
    Concern.FAILED,
    Concern.UNVALIDATED,
    Concern.OUTDATED,
    Concern.COMPILER_CHANGED,
)
MAX_ERROR_LENGTH = 300  # characters


def get_severity(status: ArtifactStatus) -> str:
    """Return "fail", "warning" or "pass", by the most severe concern of `status`."""
    if any(concern in SEVERE_CONCERNS for concern in status.concerns):
        return "fail"
    return "warning" if status.concerns else "pass"


def sort_by_severity(statuses: Sequence[ArtifactStatus]) -> list[ArtifactStatus]:
    """Return `statuses` stably sorted by their most severe concern, then by lost gain."""
    order = [*Concern, None]
    return sorted(
        statuses,
        key=lambda status: (order.index(next(iter(status.concerns), None)), -status.lost_gain),
    )


def format_summary(statuses: Sequence[ArtifactStatus]) -> str:
    """Return the number of published targets, and of those that need attention."""
    if not statuses:
        return "No target is published"
    count = sum(bool(status.concerns) for status in statuses)
    verdict = "none needs attention"
    if count:
        verdict = format_count(count, "needs attention", "need attention")
    return f"{format_count(len(statuses), 'published target')}; {verdict}"


def serialize_totals(statuses: Sequence[ArtifactStatus]) -> dict[str, Any]:
    """Return the gains as geometric means over the targets, since they do not add up."""
    counted = [status for status in statuses if (status.published_gain or 0.0) > 0]
    published = _compute_mean_gain([status.published_gain for status in counted])
    current = _compute_mean_gain([status.current_gain for status in counted])
    return {
        "target_count": len(counted),
        "targets_with_loss": sum(status.lost_gain > 0 for status in counted),
        "published_gain": published,
        "current_gain": current,
        "lost_gain": published - current,
    }


def _compute_mean_gain(gains: Sequence[float | None]) -> float:
    return statistics.geometric_mean(1 + (gain or 0.0) for gain in gains) - 1 if gains else 0.0


def format_totals(statuses: Sequence[ArtifactStatus]) -> str:
    """Return the total gain that is published and lost, or "" if no gain is known."""
    totals = serialize_totals(statuses)
    if not (count := totals["target_count"]):
        return ""
    scope = f" (geometric mean of {count:,} targets)" if count > 1 else ""
    published = f"Gain{scope}: {format_percent(totals['published_gain'])} published"
    if not totals["targets_with_loss"]:
        return f"{published}, none lost."
    return (
        f"{published}, {format_percent(totals['current_gain'])} in effect, "
        f"{totals['lost_gain']:.1%} lost in {format_count(totals['targets_with_loss'], 'target')}."
    )


def build_row(status: ArtifactStatus, now: datetime, dated: bool = False) -> dict[str, list[str]]:
    """Return a target's cells by heading, each as parts that can go on separate lines.

    With `dated`, it has absolute dates, for a page that is read later.
    """
    initial, latest = status.initial_measurement, status.last_recheck
    if status.outdated and not (latest and latest.timestamp >= status.outdated.timestamp):
        latest = status.outdated
    recheck = ["never"]
    if latest:
        days = _compute_age_days(latest, now)
        age = f"{format_count(days, 'day')} ago" if days else "today"
        recheck = [*_format_gain(latest), f"{latest.timestamp:%F}" if dated else age]
        recheck += ["timing only"] if latest.kind is MeasurementKind.TIMING else []
    return {
        "Target": [collapse_whitespace(status.target)],
        "Initial gain": _format_gain(initial) if initial else [UNKNOWN],
        "Last re-check": recheck,
        "Lost": [f"{status.lost_gain:.1%}" if status.lost_gain else UNKNOWN],
        "GPU": [collapse_whitespace(initial.gpu if initial else "") or UNKNOWN],
        "ptxas": [collapse_whitespace(initial.compiler if initial else "") or UNKNOWN],
        "Age": [format_count(_compute_age_days(initial, now), "day") if initial else UNKNOWN],
        "State": [*status.concerns] or ["ok"],
    }


def _format_gain(measurement: Measurement) -> list[str]:
    if measurement.outdated_cause:
        return ["not applied"]
    if measurement.gain is None:
        return [collapse_whitespace(measurement.reason) or UNKNOWN]
    if measurement.low is None or measurement.high is None:
        return [format_percent(measurement.gain)]
    return [format_percent(measurement.gain), format_bounds(measurement.low, measurement.high)]


def _compute_age_days(measurement: Measurement, now: datetime) -> int:
    return max((now - measurement.timestamp).days, 0)


def format_advice(status: ArtifactStatus, concern: Concern) -> str:
    """Return the cause of `concern`, and its remedy."""
    initial, latest = status.initial_measurement, status.last_recheck
    reason, error = latest.reason if latest else "", truncate_text(status.error, MAX_ERROR_LENGTH)
    match concern:
        case Concern.UNREADABLE:
            return error
        case Concern.FAILED:
            return (
                f"Its last re-check failed ({reason}). Delete its `best.*` files, or replace them."
            )
        case Concern.UNVALIDATED:
            return "No provenance describes these files, so the loader ignores them. Run the gate."
        case Concern.OUTDATED:
            cause = status.outdated.outdated_cause if status.outdated else ""
            explanation = OUTDATED_CAUSES.get(cause, "Production does not apply it")
            return f"{explanation}. {RETUNE_ADVICE}, or re-check it if that was undone."
        case Concern.COMPILER_CHANGED:
            return (
                f"It is for ptxas {initial.compiler if initial else UNKNOWN}, and builds with "
                f"{status.new_compiler} do not apply it. {RETUNE_ADVICE}."
            )
        case Concern.NO_VERDICT:
            return f"Its last re-check reached no verdict. {error}".strip()
        case Concern.FADED:
            gain = latest.gain if latest else None
            current_gain = "unmeasured" if gain is None else format_percent(gain)
            initial_gain = format_percent(initial.gain if initial else None)
            return f"Its gain decreased from {initial_gain} to {current_gain}. {RETUNE_ADVICE}."
        case Concern.UNCONFIRMED:
            return (
                f"Its last re-check could not confirm the gain ({reason}). Re-check on an idle "
                "runner, and search again if the result repeats."
            )
        case Concern.STALE:
            return (
                "It has no recent re-check. Give the workflow a `schedule`, or use "
                "`acf-gate run --recheck`."
            )


def collect_advice(statuses: Sequence[ArtifactStatus]) -> dict[str, list[str]]:
    """Return each distinct advice text, with the targets that it applies to."""
    targets: dict[str, list[str]] = {}
    for status in sort_by_severity(statuses):
        for concern in status.concerns:
            advice = collapse_whitespace(format_advice(status, concern))
            targets.setdefault(advice, []).append(status.target)
    return targets


def serialize_status(status: ArtifactStatus, now: datetime) -> dict[str, Any]:
    """Return the object that `--json` prints for one target."""
    initial, latest, outdated = status.initial_measurement, status.last_recheck, status.outdated

    def serialize_measurement(measurement: Measurement) -> dict[str, Any]:
        return {
            "measured": measurement.timestamp.isoformat().replace("+00:00", "Z"),
            "age_days": _compute_age_days(measurement, now),
            "gain": measurement.gain,
            "gain_low": measurement.low,
            "gain_high": measurement.high,
        }

    return {
        "target": status.target,
        "output_dir": status.directory,
        "sha256": status.sha256,
        "gpu": initial.gpu if initial else "",
        "ptxas_release": initial.compiler if initial else "",
        "shipped": initial and serialize_measurement(initial),
        "last_recheck": latest
        and {
            **serialize_measurement(latest),
            "decision": latest.decision,
            "timing_only": latest.kind is MeasurementKind.TIMING,
            "run_url": latest.run_url,
        },
        "outdated": outdated
        and {
            "cause": outdated.outdated_cause,
            "measured": serialize_measurement(outdated)["measured"],
            "run_url": outdated.run_url,
        },
        "current_gain": status.current_gain,
        "lost_gain": status.lost_gain,
        "concerns": [
            {"kind": concern, "advice": format_advice(status, concern)}
            for concern in status.concerns
        ],
    }

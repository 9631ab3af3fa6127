"""The text of retune's pull request, job summary and terminal output."""

from collections import Counter
from collections.abc import Mapping, Sequence

from validator.reports.escape import escape_cell, format_code
from validator.reports.numbers import format_count, format_percent
from validator.retune.record import RetuneRecord
from validator.retune.result import RetuneResult

MAX_ROW_COUNT = 250  # with the longest names, within GitHub's 65,536 characters
CAUSE_TEXTS = {
    "outdated": "kernel changed",
    "new-compiler": "new compiler",
    "faded": "gain faded",
    "untuned": "never tuned",
}
STATE_TEXTS = {
    "searched": "searched",
    "current": "current",
    "recorded": "already searched",
    "deferred": "deferred by `budget`",
    "missing": "with no result from their runner",
    "error": "with an error",
}


def format_title(records: Mapping[str, RetuneRecord]) -> str:
    """Return the title of the pull request and its commit."""
    subject = next(iter(records)) if len(records) == 1 else format_count(len(records), "target")
    return f"Retune {subject}"


def render_description(records: Mapping[str, RetuneRecord], run_url: str) -> str:
    """Return the pull request's description, with new gains first."""
    ordered = sorted(records.items(), key=lambda item: (-(item[1].gain or 0), -item[1].lost_gain))
    lines = ["| Target | Cause | Lost gain | Candidates | Result |", "|---|---|--:|--:|---|"]
    lines += [
        f"| {escape_cell(format_code(name))} | {CAUSE_TEXTS[record.cause]} "
        f"| {format_percent(record.lost_gain or None)} | {record.candidate_count:,} "
        f"| {_format_outcome(record)} |"
        for name, record in ordered[:MAX_ROW_COUNT]
    ]
    if (omitted_count := len(ordered) - MAX_ROW_COUNT) > 0:
        lines.append(f"\nSee `retune.json` for {format_count(omitted_count, 'more target')}.")
    lines.append(
        "\nThe gate measures each gain again, and commits the ACFs that pass. A search with no "
        "gain is not repeated until the kernel or the compiler changes, or its `retune.json` is "
        "deleted.\n\n"
        f"[Retune]({run_url}) replaces this branch with new results, unless you commit to it."
    )
    return "\n".join(lines)


def describe_search(name: str, record: RetuneRecord) -> str:
    """Return one line for the search of the target `name`."""
    candidates = format_count(record.candidate_count, "candidate")
    return f"{name} ({CAUSE_TEXTS[record.cause]}, {candidates}): {_format_outcome(record)}"


def format_headline(results: Sequence[RetuneResult]) -> str:
    """Return the number of `results` in each state."""
    counts = Counter[str](result.state for result in results)
    parts = [f"{counts[state]:,} {text}" for state, text in STATE_TEXTS.items() if counts[state]]
    return f"retune: {', '.join(parts) or 'no target was inspected'}"


def _format_outcome(record: RetuneRecord) -> str:
    if record.outcome == "gain":
        return format_percent(record.gain)
    text = "no gain" if record.outcome == "no-gain" else "the gate did not confirm the gain"
    return f"{text}; the old ACF is removed" if record.removed_acf else text

"""The pull request comment. Over a size limit, details are truncated and verdicts are kept."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

from validator.model.evidence import TargetResult
from validator.model.status import PASSED, VERDICTS
from validator.reports import escape, numbers
from validator.reports.view import View
from validator.system.templating import render_template

ICONS = {"pass": "✅", "fail": "❌", "error": "⚠️", "warning": "🔶"}
VISIBLE_ROW_COUNT = 10  # of a list of targets or kernels; further rows are collapsed


class Group(Enum):
    """The comment's lists, in order, by their headings."""

    FAILURES = "Regressions and failures"
    LOST_GAINS = "Lost gains"
    NEW_GAINS = "New gains"
    WARNINGS = "Warnings and changed cases"
    OTHERS = "Other targets"


@dataclass(frozen=True)
class DetailLevel:
    """How much a comment shows. None means no limit."""

    rows: int | None = None  # candidates or kernels of a target
    cases: int | None = None
    characters: int = 100_000  # of a command's output
    sections: int = 10  # targets with a full section
    targets: int | None = None  # rows of each group that needs attention
    other_targets: int | None = None  # rows of `Group.OTHERS`


DETAIL_LEVELS = (
    DetailLevel(),
    DetailLevel(100, 100, 1000, other_targets=100),
    DetailLevel(20, 20, 400, other_targets=0),
    DetailLevel(5, 3, 100, targets=100, other_targets=0),
    DetailLevel(5, 3, 100, sections=3, targets=100, other_targets=0),
    DetailLevel(5, 3, 100, sections=3, targets=30, other_targets=0),
    DetailLevel(0, 0, 100, sections=0, targets=VISIBLE_ROW_COUNT, other_targets=0),
)


def render_comment(
    results: Sequence[TargetResult],
    remarks: Sequence[str] = (),
    limit: int | None = None,
    exit_status: int = PASSED,
) -> str:
    """Return the comment for `results`, within `limit` bytes. `remarks` concern the whole job.

    `exit_status` is the job's, which the heading shows if it is worse than every target's.
    """
    groups = _group_targets(map(View, results))
    views = [view for members in groups.values() for view in members]
    worst = max(views, key=lambda view: view.evidence.exit_status, default=None)
    severity = VERDICTS[exit_status]
    if worst and worst.evidence.exit_status >= exit_status:
        severity = worst.severity
    for detail in DETAIL_LEVELS:
        page = render_template(
            "report/comment.md.j2",
            views=views,
            severity=severity,
            groups=groups,
            remarks=remarks,
            detail=detail,
            shortened=detail != DETAIL_LEVELS[0],
            visible_count=VISIBLE_ROW_COUNT,
            icons=ICONS,
            escape=escape,
            numbers=numbers,
            Group=Group,
            format_counts=_format_counts,
        )
        if limit is None or len(page.encode()) <= limit:
            return page
    return page.encode()[:limit].decode(errors="ignore").rpartition("\n")[0]


def render_message(
    verdict: str, headline: str, remarks: Sequence[str] = (), output: str = ""
) -> str:
    """Return the comment for a job without measurements."""
    parts = [f"### {ICONS[verdict]} {escape.escape_prose(headline)}"]
    parts += map(escape.escape_prose, remarks)
    if output:
        parts.append(escape.format_code_block(output))
    return "\n\n".join(parts) + "\n"


def _group_targets(views: Iterable[View]) -> dict[Group, list[View]]:
    """Return the groups that have a target, each with its largest change first."""
    groups: dict[Group, list[View]] = {group: [] for group in Group}
    for view in sorted(views, key=lambda view: _classify_target(view)[1]):
        groups[_classify_target(view)[0]].append(view)
    return {group: members for group, members in groups.items() if members}


def _classify_target(view: View) -> tuple[Group, tuple[float, ...]]:
    """Return the first group that applies to `view`, and its sort key in that group."""
    evidence, comparison, winner = view.evidence, view.comparison, view.evidence.winner_outcome
    base_gain = 0.0
    if comparison and comparison.interval and comparison.result in ("slower", "faster"):
        base_gain = comparison.interval.gain
    if evidence.exit_status != PASSED or view.is_slower:
        return Group.FAILURES, (evidence.exit_status == PASSED, base_gain, -evidence.exit_status)
    if evidence.outdated and view.has_lost_gain:
        return Group.LOST_GAINS, (-(evidence.outdated.lost_gain or 0.0),)
    if evidence.outcomes and not winner:
        return Group.LOST_GAINS, (0.0,)
    if evidence.is_publishable and winner and not evidence.get_arm(winner.arm).is_published:
        return Group.NEW_GAINS, (-max(winner.interval.gain if winner.interval else 0.0, base_gain),)
    if comparison and comparison.result == "faster":
        return Group.NEW_GAINS, (-base_gain,)
    if view.warnings or view.case_changes or (comparison and comparison.failure):
        return Group.WARNINGS, ()
    return Group.OTHERS, ()


def _format_counts(views: Sequence[View]) -> str:
    """Return how many of `views`, which need no attention, ended in each way."""
    counts: Counter[str] = Counter()
    for view in views:
        state = "still confirmed faster" if view.evidence.outcomes else "without an ACF"
        counts["carried over" if view.evidence.carry_over else state] += 1
    text = ", ".join(f"{count:,} {state}" for state, count in counts.most_common())
    results = [view.comparison.result for view in views if view.comparison]
    if count := results.count("inconclusive"):
        text += f"; the base comparison is inconclusive for {count:,}"
    return text

"""Terminal output: progress on stderr, and verdicts and the status table on stdout."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from rich import box
from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as ProgressBar
from rich.table import Column, Table
from rich.text import Text

from validator.model.evidence import TargetResult
from validator.model.history import ArtifactStatus
from validator.model.progress import Progress, ProgressCallback
from validator.reports import status
from validator.reports.escape import collapse_whitespace, strip_controls
from validator.reports.kernels import KernelReport
from validator.reports.numbers import format_count, format_time
from validator.reports.view import View

SEVERITY_STYLES = {"pass": "green", "fail": "red", "error": "yellow", "warning": "yellow"}
STATE_STYLES = SEVERITY_STYLES | {"fail": "bold red"}
REDRAW_SECONDS = 0.2  # the minimum interval between redraws
LOG_SECONDS = 30  # so that an hour adds about a hundred lines to a job's log
MAX_CASE_COUNT = 10  # rows of a base comparison
# In columns. In a pipe, the verdict's table does not wrap, and each target's status is one line.
VERDICT_PIPE_WIDTH, STATUS_PIPE_WIDTH = 140, 240
ONE_LINE_WIDTH = 140  # columns; below this, a status's interval goes under its gain


@contextmanager
def display_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws progress on stderr, only between benchmark processes."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
    )
    bar = ProgressBar(*columns, console=console, auto_refresh=False, transient=True)
    task = bar.add_task("", total=None, detail="")
    step, step_start_time, step_start_count, last_draw_time = "", 0.0, 0, 0.0

    def update_progress(state: Progress) -> None:
        nonlocal step, step_start_time, step_start_count, last_draw_time
        now, done_count = time.monotonic(), state.completed_process_count
        remaining_count = state.remaining_process_count
        if step != (current := f"{state.target}: {state.step}"):
            step, step_start_time, step_start_count = current, now, done_count
        elif now - last_draw_time < (REDRAW_SECONDS if console.is_terminal else LOG_SECONDS):
            return
        last_draw_time = now
        counts = format_count(done_count, "process", "processes") if done_count else ""
        if (step_count := done_count - step_start_count) > 0:
            seconds = remaining_count * (now - step_start_time) / step_count
            counts += f", about {format_time(seconds)} left, if no more are needed"
        detail = state.detail or counts
        if console.is_terminal:
            total = done_count + remaining_count or None
            bar.update(task, description=step, completed=done_count, total=total, detail=detail)
            bar.start()
            bar.refresh()
        else:
            console.out(f"{step} ({detail})" if detail else step, highlight=False)

    try:
        yield update_progress
    finally:
        if console.is_terminal:
            bar.stop()


def _create_console(pipe_width: int) -> Console:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = pipe_width
    return console


def _print_line(console: Console, text: str, style: str | None = None) -> None:
    """Print `text` on one line, without markup, wrapping or control characters."""
    console.out(collapse_whitespace(text), style=style)


def _print_table(
    console: Console, columns: Iterable[str | Column], rows: Iterable[Iterable[str | Text]]
) -> None:
    """Print a table. A cell that is a string gets no markup, line breaks or control characters."""
    columns = (Column(item, overflow="fold") if isinstance(item, str) else item for item in columns)
    table = Table(
        *columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True
    )
    for row in rows:
        table.add_row(
            *(Text(collapse_whitespace(cell)) if isinstance(cell, str) else cell for cell in row)
        )
    console.print(table)


def print_result(result: TargetResult) -> None:
    """Print the target's verdict, tables and notes."""
    view, console = View(result), _create_console(VERDICT_PIPE_WIDTH)
    _print_line(console, view.headline, f"bold {SEVERITY_STYLES[view.severity]}")
    for warning in view.warnings:
        _print_line(console, f"Warning: {warning}", "bold yellow")
    for title, text in view.paragraphs.items():
        _print_line(console, f"{title}: {text}")
    _print_comparison(console, view)
    if view.rows:
        _print_candidates(console, view)
    _print_kernels(console, view.kernels)
    lines = list(view.notes)
    if view.ablation:
        sentence, _, gains = view.ablation
        lines += [sentence, *(f"  {part}: {gain}" for part, gain in gains.items())]
    for line in lines:
        console.out(strip_controls(line))


def _print_comparison(console: Console, view: View) -> None:
    for change, cases in view.case_changes.items():
        names = ", ".join(" → ".join(names) for names in cases)
        _print_line(console, f"{change.title()} cases, not compared: {names}")
    rows = [[view.short_names[name], *cells] for name, *cells in view.base_cases]
    if len(rows) > MAX_CASE_COUNT:
        rows[MAX_CASE_COUNT:] = [[f"{len(rows) - MAX_CASE_COUNT:,} more in report.html"]]
    if len(rows) > 1:
        _print_table(console, ("Case", "Against the base", "Base median"), rows)


def _print_candidates(console: Console, view: View) -> None:
    columns = (
        "Candidate",
        Column("Claimed", justify="right", no_wrap=True),
        Column(f"Measured (│ is {view.threshold})", no_wrap=True),
        Column("Verdict", min_width=27, overflow="fold"),
    )
    rows = []
    for row in view.rows:
        decision = row.outcome.decision, "red" if row.outcome.reason else "bold green"
        verdict = Text.assemble(decision, "\n", collapse_whitespace(row.explanation))
        rows.append((row.arm.label, row.claimed, Text(f"{row.measured}\n{row.bar}"), verdict))
    _print_table(console, columns, rows)


def _print_kernels(console: Console, kernels: KernelReport) -> None:
    if rows := [(f"{row.name} {row.constants}", *row.cells) for row in kernels.list_rows()]:
        _print_line(console, f"Bound kernels, baseline → {kernels.label}:")
        _print_table(console, ("Kernel", *kernels.headings), rows)
    for kernel, cause in kernels.list_exclusions():
        _print_line(console, f"Timed and left unbound: {kernel}: {cause}.")


def print_statuses(statuses: Sequence[ArtifactStatus], notes: Sequence[str], now: datetime) -> None:
    """Print the table of `statuses`, the advice, and `notes`."""
    console = _create_console(STATUS_PIPE_WIDTH)
    separator = " " if console.width >= ONE_LINE_WIDTH else "\n"
    _print_line(console, status.format_summary(statuses), "bold")
    if totals := status.format_totals(statuses):
        _print_line(console, totals)
    rows = []
    for entry in status.sort_by_severity(statuses):
        row = status.build_row(entry, now)
        cells = {heading: Text(separator.join(parts)) for heading, parts in row.items()}
        style = STATE_STYLES[status.get_severity(entry)]
        rows.append(cells | {"State": Text(f",{separator}".join(row["State"]), style)})
    if rows:
        _print_table(console, rows[0], map(dict.values, rows))
    advice = status.collect_advice(statuses)
    if lines := [*(f"{', '.join(targets)}: {text}" for text, targets in advice.items()), *notes]:
        console.out("", *map(collapse_whitespace, lines), sep="\n")

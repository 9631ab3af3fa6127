"""Printing of results and errors."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from validator.model.names import HTML_NAME, MARKDOWN_NAME
from validator.model.status import PASSED, VERDICTS
from validator.redact import redact_secrets
from validator.reports.escape import strip_controls
from validator.system.files import write_atomically

if TYPE_CHECKING:  # `--help` imports this module
    from validator.model.evidence import TargetResult


def print_error(message: str, output: str = "") -> None:
    """Print a message on stderr, with a command's output quoted below it."""
    quoted = "".join(f"\n  | {line}" for line in output.splitlines())
    print(strip_controls(redact_secrets(f"acf-gate: {message}{quoted}")), file=sys.stderr)


def get_worst_status(results: Sequence[TargetResult]) -> int:
    """Return the highest exit status of `results`."""
    return max((result.evidence.exit_status for result in results), default=PASSED)


def print_results(results: Iterable[TargetResult], as_json: bool = False) -> int:
    """Print each result, and return the exit status. It keeps no result once it is printed."""
    from validator.reports import terminal
    from validator.reports.view import View

    status, targets = PASSED, []
    for result in results:
        status = max(status, result.evidence.exit_status)
        if (evidence := result.evidence).error:
            print_error(f"{evidence.target}: {evidence.error}", evidence.error_output)
        elif not as_json:
            terminal.print_result(result)
        if as_json:
            targets.append(View(result).serialize_result())
    if as_json:
        print(json.dumps({"verdict": VERDICTS[status], "targets": targets}, indent=2))
    return status


def save_reports(directory: Path, result: TargetResult) -> None:
    """Write `report.md` and `report.html`."""
    from validator.reports import html, markdown

    write_atomically(directory / MARKDOWN_NAME, markdown.render_comment([result]).encode())
    write_atomically(directory / HTML_NAME, html.render_page(result).encode())

"""Progress and verdicts on a terminal."""

import re
from dataclasses import replace

import pytest

from tests.reports.results import create_comparison, create_result, create_unmeasured, read_stored
from validator.model.progress import Progress
from validator.model.samples import Case
from validator.model.verdict import CaseResult
from validator.reports.terminal import display_progress, print_result


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_its_detail_as_text(monkeypatch, capsys, is_terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    with display_progress() as update_progress:
        update_progress(Progress("gemm", "[/step]", 7, 3, detail="[/detail]"))
    output = capsys.readouterr().err
    assert "[/step]" in output and "[/detail]" in output and "7 processes" not in output


def test_base_comparison_lists_the_slowest_cases_and_counts_the_rest(capsys):
    gains = {f"case{index}": -index / 100 for index in range(13)}
    comparison = replace(
        create_comparison("slower", -0.06),
        cases=tuple(Case(name, "ms") for name in gains),
        case_results=tuple(CaseResult(name, *[gain] * 3, 1, 0, 0) for name, gain in gains.items()),
    )
    print_result(create_result(create_unmeasured(base_comparison=comparison)))
    first_words = re.findall(r"(?m)^(case\d+|\d+) ", capsys.readouterr().out)
    assert first_words == [*(f"case{index}" for index in range(12, 2, -1)), "3"]


def test_verdict_has_no_control_characters(capsys):
    print_result(create_result(read_stored("pass"), "gemm\x1b[2J\x1b]0;title"))
    output = capsys.readouterr().out
    assert output.startswith("gemm") and "\x1b" not in output

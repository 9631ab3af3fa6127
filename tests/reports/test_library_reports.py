"""Bound kernels, carried-over passes, outdated ACFs, base comparisons, and many targets."""

import html
import json
import re
import weakref
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.reports.results import (
    COMMIT,
    create_bound_pass,
    create_comparison,
    create_library,
    create_result,
    create_scenarios,
    create_unmeasured,
    read_stored,
)
from tests.support import logs
from tests.support.golden import assert_golden
from validator.commands.output import print_results
from validator.github.comment import MAX_COMMENT_BYTES
from validator.model.verdict import Interval
from validator.reports.history_page import PAGE_NAME, render_history_files
from validator.reports.html import render_page
from validator.reports.markdown import render_comment
from validator.reports.status import serialize_status, serialize_totals
from validator.reports.terminal import print_statuses
from validator.reports.view import View, discard_samples
from validator.storage.artifact_status import ArtifactInventory


@pytest.mark.parametrize("name", create_scenarios())
def test_reports_of_one_target(name, capsys):
    result = create_result(create_scenarios()[name])
    assert_golden(f"library/{name}.md", render_comment([result]))
    page = render_page(result)
    print_results([result])
    assert_golden(f"library/{name}.txt", capsys.readouterr().out)
    print_results([result], as_json=True)
    output = capsys.readouterr().out
    if name in ("bound", "carried-over", "regression"):
        assert_golden(f"library/{name}.json", output)
        assert_golden(f"library/{name}.html", re.sub(r"(?s)<(svg|style).*?</\1>", "", page))


@pytest.mark.parametrize("target_count", [1, 2])
def test_heading_shows_a_job_that_fails_although_its_targets_pass(target_count):
    results = [create_result(create_scenarios()["bound"])] * target_count
    assert "❌" in render_comment(results, exit_status=1).splitlines()[0]


def test_half_the_speed_is_100_percent_slower():
    view = View(create_result(create_scenarios()["regression"]))
    assert re.findall(r"[\d.]+%", view.summary)[:3] == ["100.0%", "96.1%", "104.1%"]
    assert view.serialize_result()["base_comparison"]["slowdown"] == 1


@pytest.mark.parametrize("target_count", [3, 100])
def test_comment_of_many_targets(target_count):
    results = create_library(target_count)[-target_count:]
    assert_golden(
        f"library/{target_count}-targets.md", render_comment(results, (), MAX_COMMENT_BYTES)
    )


@pytest.mark.parametrize("name", ["bound", "carried-over", "outdated", "regression", "base-failed"])
def test_comment_of_1000_targets_fits_and_starts_with_the_failure(name):
    scenarios = create_scenarios()
    results = [create_result(scenarios[name], f"gemm-{index}") for index in range(999)]
    worst = replace(
        scenarios["regression"].base_comparison, interval=Interval(-0.8, -0.81, -0.79, 14)
    )
    results.append(create_result(create_unmeasured(base_comparison=worst), "last"))
    comment = render_comment(results, (), MAX_COMMENT_BYTES)
    assert len(comment.encode()) <= MAX_COMMENT_BYTES
    assert re.search(r"(?m)^- \S+ `([\w-]+)`", comment)[1] == "last"
    assert (
        sum(int(count.replace(",", "")) for count in re.findall(r"(?m)^### .*\((.+)\)$", comment))
        == 1000
    )
    assert comment.count("<details") == comment.count("</details>")


@pytest.mark.parametrize(
    "render", [lambda results: render_comment([*map(discard_samples, results)]), print_results]
)
def test_samples_of_earlier_targets_are_released(render):
    references = []

    def iter_results():
        for _ in range(5):
            assert sum(reference() is not None for reference in references) <= 1
            evidence = read_stored.__wrapped__("pass")
            references.append(weakref.ref(evidence.processes[-1].samples))
            yield create_result(evidence)

    render(iter_results())


@pytest.mark.parametrize("name", ["pass", "fail", "spent-budget", "baseline-fails"])
def test_reports_are_equal_without_samples(name):
    result = create_result(read_stored(name))
    compact = replace(discard_samples(discard_samples(result)), files={})
    assert not any(process.samples for process in compact.evidence.processes)
    assert render_comment([compact]) == render_comment([result])
    assert View(compact).serialize_result() == View(result).serialize_result()


FRAGMENTS = r"| \ ` `` <img> </details> </code> [a](b) @a #1 www.a.co ** _ & <!-- x".split()


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([*FRAGMENTS, "\n\n", " "]), min_size=1, max_size=6).map("".join))
@example("\\|")
def test_names_and_constants_stay_text(fragment):
    cmarkgfm = pytest.importorskip("cmarkgfm")

    def render_pages(text):
        changes = {"added_cases": (text,), "renamed_cases": {text: text}}
        comparison = create_comparison("slower", -0.2, (text, "other"), **changes)
        result = create_result(
            replace(create_bound_pass(text, text), base_comparison=comparison), text
        )
        unsafe = cmarkgfm.Options.CMARK_OPT_UNSAFE  # keeps raw HTML, as GitHub does
        comment = cmarkgfm.github_flavored_markdown_to_html(render_comment([result] * 2), unsafe)
        return comment, re.sub(r"(?s)<svg.*?</svg>", "", render_page(result))

    for page, plain in zip(render_pages(f"a{fragment}z"), render_pages("az"), strict=True):
        assert re.findall(r"</?[\w!]+", page) == re.findall(r"</?[\w!]+", plain)
        assert " ".join(f"BLOCK_M=a{fragment}z".split()) in " ".join(html.unescape(page).split())


def test_status_and_history_page(monkeypatch, capsys):
    monkeypatch.setattr(logs, "NOW", now := datetime(2027, 1, 7, tzinfo=UTC))
    histories = {
        "attention": [logs.create_recheck_row(3)],
        "layer_norm": [logs.create_recheck_row(3, 0.02)],
        "matmul": [logs.create_recheck_row(10), logs.create_outdated_row(3)],
        "softmax": [
            logs.create_recheck_row(3, 0.04),
            logs.create_outdated_row(3, "some-kernels-changed"),
        ],
    }
    files = {}
    for name, rows in histories.items():
        files |= logs.create_published_files(name)
        files[f"{name}/validation-log.csv"] = logs.create_log(*rows)
    inventory = ArtifactInventory({name: name for name in histories}, files.get, {})
    statuses = [inventory.get_status(name, name, now) for name in histories]
    print_statuses(statuses, [], now)
    assert_golden("library/status.txt", capsys.readouterr().out)
    output = {"target": serialize_status(statuses[2], now), "totals": serialize_totals(statuses)}
    assert_golden("library/status.json", json.dumps(output, indent=2) + "\n")
    trends = {status: inventory.get_trend(status, 10) for status in statuses}
    pages = render_history_files(trends, [], COMMIT, now)
    assert_golden("library/history.md", pages[PAGE_NAME].decode())
    assert sum(b'class="mark outdated untimed"' in page for page in pages.values()) == 2

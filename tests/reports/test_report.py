"""The reports, compared with golden files. `UPDATE_GOLDEN=1 make test` regenerates them."""

import html
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.golden import assert_golden
from tests.support.project import REPOSITORY, make_acf
from validator.model.reasons import Reason
from validator.readers.case_names import MAX_NAME_LENGTH, abbreviate_names
from validator.reports.escape import escape_prose
from validator.reports.numbers import format_percent
from validator.reports.sentences import ADVICE

EVIDENCE_NAMES = (
    "pass fail runner-up mixed pareto recheck-safe spent-budget void-round baseline-fails"
)


@pytest.mark.parametrize("name", EVIDENCE_NAMES.split())
def test_reports_of_stored_evidence(project, name):
    path = str(REPOSITORY / f"tests/stored/1/evidence/{name}.json")
    ran = project.run_command("report", path, "--output", "pages")
    assert_golden(f"{name}.md", (project.root / "pages/report.md").read_text())
    if name == "pass":
        assert_golden("pass.txt", ran.stdout)
        assert_golden("pass.json", project.run_command("report", path, "--json").stdout)
        assert_golden("pass.html", (project.root / "pages/report.html").read_text())


def test_report_gives_the_same_verdict_and_pages_as_the_run(project):
    project.configure(holdout="c")
    project.write_script(cases=dict.fromkeys("abc", 1))
    project.write_results(
        make_acf("unchanged"), make_acf("fast", cases={"a": 1.02, "b": 1.04, "c": 1.01}), baseline=1
    )
    first = project.run().target
    ran = project.run_command("report", ".acf-gate/evidence.json", "--json", "--output", "again")
    assert ran.status == 0 and ran.target["candidates"] == first["candidates"]
    regenerated = (project.root / "again/report.md").read_text()
    assert regenerated.splitlines()[1:] == project.read_report().splitlines()[1:]
    assert re.findall(r"\| `(\w)`( \(held out\))? \|", regenerated) == [
        ("c", " (held out)"),
        ("a", ""),
        ("b", ""),
    ]
    page = project.read_report("report.html")
    assert page.count("<svg") >= 5 and not re.search(r"<script|<link|src=|url\(|https?:", page)


def test_inconclusive_run_estimates_the_required_processes(project):
    project.write_script(noise=0.2, samples=25)
    project.write_results(make_acf("marginal", 1.02))
    ran = project.run()
    assert ran.decisions == {"line 2": "REJECTED:inconclusive"}
    (outcome,) = project.evidence["verdict"]["outcomes"]
    assert f" {outcome['more_launches']:,} " in ran.get_explanation("line 2")
    assert format_percent(outcome["interval"]["low"]) in ran.target["summary"]


def test_every_reason_has_advice_and_documentation():
    page = (REPOSITORY / "docs/reference/errors.md").read_text()
    assert set(ADVICE) == set(Reason) and all(f"| `{reason}` |" in page for reason in Reason)


def test_equal_rounded_scores_ask_for_more_digits(project):
    project.write_script(benchmark="lines = [f'Time = {0.000082 * level:.5f} s']")
    project.write_results(make_acf("fast", 1.05))
    project.configure(score_regex=r"Time = (\S+)", trials_per_launch=100)
    ran = project.run()
    assert "12.5%" in ran.get_explanation("line 2")
    assert "12.5%" in project.read_report()
    project.write_script(benchmark="lines = [f'Time = {0.000082 * level:.8f} s']")
    assert project.run().status == 0 and "digits" not in project.read_report()


def test_report_lists_unaffected_cases(project):
    references = {f"reference {index:02}": 1 for index in range(24)}
    project.write_script(cases={"tuned": 1} | references, samples=10)
    project.write_results(make_acf("fast", cases={"tuned": 1.05} | references), make_acf("idle"))
    ran = project.run()
    assert ran.status == 1 and "`cases`" in ran.get_explanation("line 2")
    assert "`cases`" not in ran.get_explanation("line 3")
    (note,) = [note for note in ran.target["notes"] if "`reference 00`" in note]
    assert re.findall(r"\d+", note)[:2] == ["24", "25"]
    ran = project.run("--cases", "!reference*")
    assert ran.status == 0 and ran.target["gain"] == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("speedup", [1, 1.02, 1.1])
def test_equally_affected_cases_are_not_listed(project, speedup):
    project.write_script(cases={f"n={index}": 1 for index in range(200)}, samples=10, jitter=0.02)
    project.write_results(make_acf("all", speedup), make_acf("idle"))
    assert project.run().status != 2 and "`cases`" not in project.read_report()


FLAGS = "--page_size 16 --num_heads 64 --head_dim 128 --causal --dtype bfloat16"


def test_comment_shows_the_distinguishing_part_of_long_names(project):
    names = [f"{backend}: Prefill {FLAGS} --batch {n} --seed 1" for backend in "ab" for n in (1, 8)]
    project.write_script(cases=dict.fromkeys(names, 1), samples=20)
    project.write_results(make_acf("fast", 1.05))
    assert project.run().status == 0
    assert "| `b: … --batch 8 …` |" in project.read_report() and FLAGS not in project.read_report()
    assert names[0] in project.read_report("report.html")


@given(st.sets(st.lists(st.sampled_from([FLAGS, " ", "a", "/", "[1]", " --m 2"])).map("".join)))
def test_shortened_names_still_differ(names):
    shortened = abbreviate_names(list(names))
    assert len(set(shortened.values())) == len(names)
    assert all(shortened[name] == name for name in names if len(name) <= MAX_NAME_LENGTH)


def test_json_has_the_error_code(project):
    project.write_results(make_acf("fast", 1.05))
    assert project.run().target["error_code"] is None
    project.configure(benchmark="false")
    assert project.run().target["error_code"] == "baseline-failed"


FRAGMENTS = "www . WWW http ftp mailto xmpp : // @ # a b.co - _ * ( ) [ ] < > & \\ ~ !".split()


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from([*FRAGMENTS, " "]), max_size=10).map("".join))
@example("www.example.com")
@example("a@-b.co")
def test_escaped_prose_stays_text_under_cmark_gfm(text):
    cmarkgfm = pytest.importorskip("cmarkgfm")
    line = f"Note: {text}"
    page = cmarkgfm.github_flavored_markdown_to_html(escape_prose(line)).strip()
    content = page.removeprefix("<p>").removesuffix("</p>")
    assert "<" not in content
    assert html.unescape(content).replace("\u200b", "") == " ".join(line.split())

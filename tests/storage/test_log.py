"""`validation-log.csv`, which users edit, merge and open in spreadsheets."""

import csv
import io
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.project import REPOSITORY, format_csv, make_acf, run_git
from validator.errors import GateError
from validator.storage.log import GATE_COLUMNS, WELCH_COLUMNS, open_log

NEW_ROW = {"acf": "new", "decision": "KEPT", "gain": 0.25}
OLD_ROWS = [("acf", "decision", "reviewer", "p_value"), ("old", "KEPT", "Zoë, 2nd\nline", "0.5")]


def read_rows(data):
    return list(open_log(data, "log").iter_rows())


def append_rows(content, *rows):
    return open_log(
        content.encode() if isinstance(content, str) else content, "log"
    ).render_with_rows(rows)


def test_a_new_log_starts_with_the_34_columns_of_welch_validate():
    header = append_rows(None).decode().removesuffix("\r\n").split(",")
    assert (header[0], header[12], header[33:35]) == (
        "timestamp_utc",
        "decision",
        ["triton_cache_dir", "target"],
    )
    assert header == WELCH_COLUMNS + GATE_COLUMNS


SAVED_FORMATS = {
    "plain": format_csv(OLD_ROWS),
    "byte-order mark and CRLF": "\ufeff" + format_csv(OLD_ROWS, lineterminator="\r\n"),
    "semicolons": format_csv(OLD_ROWS, delimiter=";").replace("0.5", "0,5"),
    "code page 1252": format_csv(OLD_ROWS).encode("cp1252"),
    "header case": format_csv([("ACF ", " Decision", "reviewer", "P Value"), OLD_ROWS[1]]),
    "title and empty rows": "Our log\n\n" + format_csv([OLD_ROWS[0], (), OLD_ROWS[1], ()]),
    "index and order": format_csv([("", *OLD_ROWS[0][::-1]), (0, *OLD_ROWS[1][::-1])]),
    "no last newline": format_csv(OLD_ROWS).rstrip(),
    "a cell past the header": format_csv([OLD_ROWS[0], (*OLD_ROWS[1], "stray")]),
    "merge conflict": format_csv(OLD_ROWS[:1])
    + "<<<<<<< ours\n"
    + format_csv(OLD_ROWS[1:])
    + "=======\n>>>>>>> b\n",
}


@pytest.mark.parametrize("content", SAVED_FORMATS.values(), ids=SAVED_FORMATS)
def test_every_row_and_column_survives(content):
    data = append_rows(append_rows(content, NEW_ROW), NEW_ROW)
    old, *new = [row for row in read_rows(data) if any(row.values())]
    assert (old["acf"], old["reviewer"][3:], old["timestamp_utc"]) == ("old", ", 2nd\nline", "")
    assert [row["acf"] for row in new] == ["new"] * 2 and new[0]["reviewer"] == ""
    assert new[0]["gain"] == old["p_value"].replace("5", "25")
    before = content.encode() if isinstance(content, str) else content
    kept = [line for line in before.splitlines() if not line.startswith((b"<<<", b"===", b">>>"))]
    assert all(line in data for line in kept)


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ('acf,"two\nlines",decision,notes\n', "line 1"),
        ('acf,decision\na,KEPT\nb,"REJ', "line 3"),
        ("acf,decision\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_log_that_cannot_be_preserved_is_refused(content, value):
    with pytest.raises(GateError) as error:
        append_rows(content, NEW_ROW)
    assert error.value.code == "invalid-log" and value in str(error.value)


@pytest.mark.parametrize("header", [WELCH_COLUMNS, WELCH_COLUMNS + GATE_COLUMNS])
def test_appending_needs_memory_only_for_the_result(header):
    data = format_csv([header, *[["cell text"] * len(header)] * 3000]).encode()
    tracemalloc.start()
    try:
        log = open_log(data, "log")
        assert len(log.render_with_rows(log.find_missing_rows([NEW_ROW]))) > len(data)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2 * len(data)


@pytest.mark.parametrize("content", SAVED_FORMATS.values(), ids=SAVED_FORMATS)
def test_an_appended_row_is_not_missing(content):
    other_row = NEW_ROW | {"gain": 0.5}
    log = open_log(append_rows(content, NEW_ROW), "log")
    assert log.find_missing_rows([NEW_ROW, other_row]) == [other_row]


def test_an_lfs_pointer_is_refused_before_measuring(project):
    project.write_results(make_acf("fast", 1.05))
    project.write({"tuning/validation-log.csv": "version https://git-lfs.github.com/spec/v1\n"})
    project.run().assert_error("lfs-pointer", "validation-log.csv")
    assert not project.read_calls()


@given(st.text(st.sampled_from("=+-@;,\"' \t\r\na1")))
def test_no_cell_can_run_as_a_formula(text):
    data = append_rows(None, {"notes": text, "timestamp_utc": text}).decode()
    assert data.count("\n") == 2
    for delimiter in ",;":
        cells = [cell for row in csv.reader(io.StringIO(data), delimiter=delimiter) for cell in row]
        assert not any(cell.strip().startswith(tuple("=+-@")) for cell in cells)


@given(
    st.lists(
        st.sampled_from([b"acf", b"gain", b",", b";", b'"', b"\n", b"\r", b"\xff", b"x", b" "])
    )
)
def test_a_fuzzed_log_is_refused_or_keeps_its_rows(pieces):
    try:
        before = read_rows(b"".join(pieces))
    except GateError:
        return
    *old, new = read_rows(append_rows(b"".join(pieces), NEW_ROW))
    assert (new["acf"], new["decision"]) == ("new", "KEPT")
    kept = [row for row in old if any(row.values())]
    for expected, actual in zip([row for row in before if any(row.values())], kept, strict=False):
        assert all(actual[name] == cell for name, cell in expected.items() if name)
    assert len(old) >= len(before)


@pytest.mark.parametrize("log_exists", [True, False])
def test_two_branches_that_append_merge_without_losing_a_row(project, log_exists):
    def commit_run(notes):
        project.run("--notes", notes)
        run_git(project.root, "add", "tuning/validation-log.csv", "tuning/.gitattributes")
        run_git(project.root, "commit", "-m", notes)

    project.write_results(make_acf("fast", 1.05))
    run_git(project.root, "init", "-b", "main")
    run_git(project.root, "commit", "--allow-empty", "-m", "start")
    if log_exists:
        commit_run("base")
    for branch in ("one", "two"):
        run_git(project.root, "checkout", "-b", branch, "main")
        commit_run(branch)
    run_git(project.root, "merge", "one")
    assert sorted(row["notes"] for row in project.log) == ["base"] * log_exists + ["one", "two"]


def test_a_log_and_a_winner_from_the_first_release_remain_usable(project):
    stored = REPOSITORY / "tests/stored/1"
    project.write({f"tuning/{path.name}": path.read_bytes() for path in stored.glob("[bv]*")})
    before = project.log
    project.write_results(make_acf("same"))
    assert project.run().decisions["shipped"] == "KEPT"
    old = project.log[: len(before)]
    assert [{name: row[name] for name in before[0]} for row in old] == before != project.log


def test_new_columns_follow_those_of_the_first_release():
    stored = (REPOSITORY / "tests/stored/1/validation-log.csv").read_text()
    header = stored.partition("\n")[0].split(",")
    assert (WELCH_COLUMNS + GATE_COLUMNS)[: len(header)] == header


def test_a_log_at_its_limit_is_refused_before_anything_is_measured(project, monkeypatch):
    project.write_results(make_acf("fast", 1.05))
    assert project.run().status == 0
    before, call_count = project.log, len(project.read_calls(None))
    size = (project.root / "tuning/validation-log.csv").stat().st_size
    monkeypatch.setattr("validator.storage.published.MAX_LOG_BYTES", size - 1)
    project.run().assert_error("limit-exceeded", "validation-log.csv")
    assert (project.log, len(project.read_calls(None))) == (before, call_count)

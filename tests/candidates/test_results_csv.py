"""Results CSVs, as searches write them and as people save them."""

import contextlib
import csv
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.project import HEADER, encode_params, format_csv
from tests.support.reading import raises_gate_error
from validator import candidates
from validator.candidates import pareto, results_csv
from validator.errors import GateError
from validator.model.arms import MAX_ACF_BYTES
from validator.settings.load import parse_settings

A, B, C = (bytes(range(start, 200)) * 9 for start in (1, 2, 3))
ROWS = [
    ('{"pid": 1, "on": "é"}', 0, 1.5, encode_params(C)),
    ("{}", 0, "*", encode_params(b"failed")),
    ("{}", 1, 1.125, encode_params(({"warps": 4, "x": 0.5}, A))),
    ("{}", 1, 1.25, encode_params(B)),
    ("{}", 2, 2.25, "{}"),
]
CLEAN = format_csv([HEADER, *ROWS])


@pytest.fixture
def load_csv(tmp_path):
    def load_content(content, **settings):
        (tmp_path / "r.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        values = {"candidates": "r.csv", "benchmark": "b", "check": "c", **settings}
        return candidates.load_candidates(tmp_path, parse_settings(values))

    return load_content


def summarize_candidates(candidate_set):
    return [
        (candidate.acf, candidate.arm.knobs, candidate.arm.scores, candidate.arm.claimed_gain)
        for candidate in candidate_set.candidates
    ]


def format_scored_csv(*rows):
    names = [f"score_{index + 1}" for index in range(len(rows[0]))]
    return format_csv(
        [(*names, "params"), *[(*row, encode_params(repr(row).encode())) for row in rows]]
    )


def get_scores(candidate_set):
    return [candidate.arm.scores for candidate in candidate_set.candidates]


def list_note_values(candidate_set):
    """Return the numbers in each note."""
    pattern = r"-?\d+(?:e\+\d+)?"
    return [list(map(float, re.findall(pattern, note))) for note in candidate_set.notes]


def test_the_real_layout(load_csv):
    assert summarize_candidates(load_csv(CLEAN)) == [
        (A, {"warps": 4, "x": 0.5}, (1.125,), 1.0),
        (B, None, (1.25,), pytest.approx(0.8)),
        (C, None, (1.5,), 0.5),
    ]
    assert [candidate.acf for candidate in load_csv(CLEAN, direction="max", top=2).candidates] == [
        C,
        B,
    ]


def test_normalised_scores_give_the_claim(load_csv):
    text = format_csv([(*HEADER, "norm_score_1"), ("", 0, 4.0, encode_params(A), 0.8)])
    assert load_csv(text).candidates[0].arm.claimed_gain == pytest.approx(0.25)


def test_failed_rows_and_duplicates_do_not_count_towards_top(load_csv):
    failed = [("", 0, score, encode_params(C)) for score in ("*", "", "nan", "-inf", 1e10, -1)]
    rows = [
        ("", 0, 1, encode_params(A)),
        ("", 0, 2, encode_params(A)),
        ("", 0, 3, encode_params(B)),
        ("", 0, 0.5, '"xyz"'),
    ]
    candidate_set = load_csv(format_csv([HEADER, *failed, *rows]), top=3)
    assert [candidate.acf for candidate in candidate_set.candidates] == [A, B]
    assert list_note_values(candidate_set) == [[6, 10, 4, 1, 1e10, 1, -1], [11]]


def test_no_spills_is_the_best_score_but_no_time_is_a_failure(load_csv):
    counts = load_csv(format_scored_csv((300,), (0,), (120,)))
    assert get_scores(counts) == [(0,), (120,), (300,)] and not counts.notes
    assert get_scores(load_csv(format_scored_csv((3,), (-1,), (-2,), (4,), (5,))))[0] == (-2,)
    times = load_csv(format_scored_csv((0.3,), (0,), (0.12,)))
    assert get_scores(times) == [(0.12,), (0.3,)] and list_note_values(times) == [[1, 3, 1, 0]]


def test_a_search_on_two_nodes_is_ranked_by_its_normalised_scores(load_csv):
    rows = [
        (1.0, encode_params(A), 0.99),
        (1.8, encode_params(B), 0.9),
        (0.5, encode_params(C), "*"),
        (2.0, "{}", 1),
    ]
    candidate_set = load_csv(format_csv([("score_1", "params", "norm_score_1"), *rows]), top=1)
    assert summarize_candidates(candidate_set) == [(B, None, (1.8,), pytest.approx(1 / 9))]
    assert list_note_values(candidate_set) == [[1, 4, 1]]


def test_a_normalised_front_shows_and_limits_the_raw_scores(load_csv):
    header = ("score_1", "score_2", "params", "norm_score_1", "norm_score_2")
    text = format_csv(
        [header, (1, 10, encode_params(A), 1, 1), (2, 20, encode_params(B), 0.9, 0.9)]
    )
    assert load_csv(text).pareto_front == ((2, 20),) and get_scores(load_csv(text)) == [(2, 20)]
    limited = load_csv(text, limits="score_2 < 15")
    assert get_scores(limited) == [(1, 10)] and "`limits`" in limited.notes[0]
    assert list_note_values(limited) == [[1, 2, 1]]


@pytest.mark.parametrize("objectives", [1, 2])
def test_rows_with_two_acfs_are_reported(load_csv, objectives):
    header = (*["score_1", "score_2"][:objectives], "params")
    rows = [(*[index] * objectives, json.dumps([A.hex(), B.hex()])) for index in range(1, 30)]
    with raises_gate_error("no-candidates", "19 more", "2 ACFs"):
        load_csv(format_csv([header, *rows]))


def test_a_front_of_25000_rows_is_found_without_comparing_all_pairs(load_csv, monkeypatch):
    monkeypatch.setattr(pareto, "_filter_by_comparison", None)
    plane = [(x, y, 500 - x - y) for x in range(1, 251) for y in range(1, 101)]
    assert list_note_values(load_csv(format_scored_csv(*plane)))[0][0] == 25000


def localize_row(row):
    return [str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row]


SAVED = {
    "byte-order mark": "\ufeff" + format_csv(row[2:] for row in [HEADER, *ROWS]),
    "CRLF": format_csv([HEADER, *ROWS], lineterminator="\r\n"),
    "code page 1252": CLEAN.encode("cp1252"),
    "semicolons, decimal commas": format_csv(map(localize_row, [HEADER, *ROWS]), delimiter=";"),
    "tabs": format_csv([HEADER, *ROWS], delimiter="\t"),
    "sep line": "sep=;\n" + format_csv([HEADER, *ROWS], delimiter=";"),
    "header case and spaces": format_csv(
        [(" Metadata", "GENERATION ", "Score 1", " Params "), *ROWS]
    ),
    "title and empty rows": "Matmul search,,,\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "index column": format_csv([("", *HEADER), *[(index, *row) for index, row in enumerate(ROWS)]]),
    "reordered": format_csv(row[::-1] for row in [HEADER, *ROWS]),
    "old score column": CLEAN.replace("score_1", "score"),
    "bare hex": re.sub(r'"""(\w+)"""', r"\1", CLEAN),
    "upper-case hex": CLEAN.replace(B.hex(), B.hex().upper()),
    "all quoted": format_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "trailing cells": CLEAN.replace("\n", ",,\n"),
    "no last newline": CLEAN.rstrip(),
    "two files joined": CLEAN + CLEAN,
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_saved_copy_reads_as_the_original(load_csv, content):
    assert summarize_candidates(load_csv(content)) == summarize_candidates(load_csv(CLEAN))


CORRUPT = {  # content, and a value that the error names
    "Git LFS pointer": ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\n", "line 1"),
    "merge conflict": (CLEAN + "<<<<<<< HEAD\n", "line 7"),
    "truncated params": (CLEAN + '{},3,0.5,"""abcd', "line 7"),
    "truncated row": (CLEAN + "{},3,0.", "line 7"),
    "hex converted to a number": (CLEAN + "{},3,0.5,1.23457E+45\n", "1.23457E+45"),
    "score converted to a date": (CLEAN + "{},3,01-Feb,ab\n", "01-Feb"),
    "extra cell": (CLEAN + "{},3,0,5,ab\n", "line 7"),
    "repeated column": (CLEAN.replace("generation", "score_1"), "line 1"),
    "UTF-16": (CLEAN.encode("utf-16"), "UTF-8"),
    "CR line endings": (CLEAN.replace("params", "params,x").replace("\n", "\r"), "CRLF"),
    "empty": ("", "`score_1`"),
}


@pytest.mark.parametrize(("name", "example"), CORRUPT.items(), ids=CORRUPT)
def test_a_corrupt_file_is_rejected(load_csv, name, example):
    content, value = example
    with raises_gate_error("lfs-pointer" if "LFS" in name else "invalid-results-csv", value):
        load_csv(content)


@pytest.mark.parametrize("quoted", [True, False])
def test_hex_truncated_at_the_spreadsheet_cell_limit(load_csv, quoted):
    cell = ('"' * quoted + "ab" * 20_000)[:32_767]
    with raises_gate_error("invalid-results-csv", "line 7"):
        load_csv(CLEAN + format_csv([("{}", 3, 0.5, cell)]))


def test_an_acf_past_the_csv_modules_field_limit(load_csv):
    large = bytes(range(256)) * 1000
    assert (
        load_csv(format_csv([HEADER, ("", 0, 1, encode_params(large))])).candidates[0].acf == large
    )


@pytest.mark.parametrize(
    ("delimiter", "other_cell", "cell", "expected"),
    [
        (";", "0,80", "1.050", 1050),
        (";", "0,80", "1,050", 1.05),
        (";", "0.80", "1.050", 1.05),
        (";", "2", "1,050", 1.05),
        (";", "2", "1.050.000", 1050000),
        ("\t", "0,80", "1.050", 1050),
        (",", "0.80", "1,050", 1050),
        (",", "2", "1.050", 1.05),
        (",", "2", "1.050,5", 1050.5),
    ],
)
def test_the_file_decides_the_decimal_mark(load_csv, delimiter, other_cell, cell, expected):
    rows = [("score_1", "params"), (cell, "ab"), (other_cell, "cd")]
    assert (expected,) in get_scores(load_csv(format_csv(rows, delimiter=delimiter)))


@pytest.mark.parametrize(
    ("delimiter", "cells"),
    [(";", ["1.050", "950"]), (",", ["1,050", "950"]), (";", ["1.050", "0,5", "0.5"])],
)
def test_an_ambiguous_decimal_mark_is_rejected(load_csv, delimiter, cells):
    rows = [("score_1", "params"), *((cell, "ab") for cell in cells)]
    with pytest.raises(GateError, match=f"line 2.*'{cells[0]}'") as error:
        load_csv(format_csv(rows, delimiter=delimiter))
    assert error.value.code == "invalid-results-csv"


def test_an_acf_over_the_size_limit_is_skipped(load_csv):
    rows = [("", 0, 1, encode_params(bytes(MAX_ACF_BYTES + 1))), ("", 0, 2, encode_params(A))]
    result = load_csv(format_csv([HEADER, *rows]))
    assert get_scores(result) == [(2,)] and "8 MiB" in result.notes[0]


def test_limits_on_size(load_csv, monkeypatch):
    with raises_gate_error("invalid-results-csv", "line 7", "17 MiB"):
        load_csv(CLEAN + "a" * results_csv.MAX_ROW_SIZE)
    with raises_gate_error("invalid-results-csv", "17 MiB"):
        load_csv(CLEAN + '{},3,1,"' + ("a" * 10**6 + "\n") * 20)
    monkeypatch.setattr(results_csv, "MAX_ROWS", 3)
    with raises_gate_error("invalid-results-csv", "3 rows"):
        load_csv(CLEAN)


def test_rising_scores_need_a_direction(load_csv):
    rising = format_csv(
        [
            HEADER,
            *[
                ("", index // 10, 1 + index / 9, encode_params(bytes([index])))
                for index in range(50)
            ],
        ]
    )
    with raises_gate_error("direction-mismatch"):
        load_csv(rising)
    assert load_csv(rising, direction="min").candidates[0].acf == b"\0"


def test_several_objectives(load_csv):
    text = format_scored_csv((1, 9), (2, 5), (2, 6), (3, 4), (4, 4), (9, 1), (0.5, "*"))
    assert sorted(get_scores(load_csv(text))) == [(1, 9), (2, 5), (3, 4), (9, 1)]
    assert get_scores(load_csv(text, direction="min, max")) == [(1, 9)]
    assert sorted(get_scores(load_csv(text, limits="score_2 < 5"))) == [(3, 4), (9, 1)]
    thinned = load_csv(text, top=3)
    assert get_scores(thinned)[:2] == [(1, 9), (9, 1)] and len(thinned.pareto_front) == 4
    assert list_note_values(thinned)[0] == [4, 3]
    with raises_gate_error("unknown-score-column", "score_3"):
        load_csv(text, **{"tie-break": "score_3"})


@given(
    st.integers(2, 4).flatmap(lambda n: st.lists(st.tuples(*[st.integers(0, 5)] * n), min_size=1))
)
def test_the_front_is_what_nothing_dominates(points):
    def is_dominated(point):
        return any(other != point and all(np.less_equal(other, point)) for other in points)

    actual = pareto.compute_front(np.array(points, dtype=float)).tolist()
    assert list(map(tuple, actual)) == sorted(
        {point for point in points if not is_dominated(point)}
    )


@given(st.data(), st.integers(1, 2))
def test_row_order_and_duplicates_do_not_matter(load_csv, data, objectives):
    row = st.tuples(
        *[st.integers(1, 4)] * objectives,
        st.sampled_from("abcdefgh").map(str.encode).map(encode_params),
    )
    rows = data.draw(st.lists(row, min_size=1, max_size=12))
    shuffled = data.draw(st.permutations(rows + data.draw(st.lists(st.sampled_from(rows)))))
    header = (*["score_1", "score_2"][:objectives], "params")
    first, second = (load_csv(format_csv([header, *order]), top=3) for order in (rows, shuffled))
    assert summarize_candidates(first) == summarize_candidates(second)


@given(
    st.binary(min_size=1, max_size=900),
    st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), max_size=900),
)
def test_any_acf_and_knobs_round_trip(load_csv, acf, text):
    candidate_set = load_csv(
        format_csv([HEADER, (text, 0, 1, encode_params(({"k": text * 9}, acf)))])
    )
    assert summarize_candidates(candidate_set) == [(acf, {"k": text * 9}, (1,), None)]


PIECES = st.sampled_from([b'"', b",", b";", b"\n", b"\r", b"\0", b"[", b"{", b"-", b"e999"])


@given(
    st.lists(
        st.tuples(st.integers(0, 400), st.integers(0, 5), PIECES | st.binary(max_size=3)),
        max_size=6,
    )
)
def test_fuzzed_files_are_read_or_rejected(load_csv, edits):
    data = bytearray(CLEAN.replace(C.hex(), "c0ffee").replace(A.hex(), "abcd").encode())
    for index, length, piece in edits:
        data[index : index + length] = piece
    with contextlib.suppress(GateError):
        assert all(
            candidate.acf or candidate.arm.knobs for candidate in load_csv(bytes(data)).candidates
        )

"""The drift note, for logs in any number format."""

import pytest

from tests.support.project import REPOSITORY, format_csv
from validator.storage.drift import describe_baseline_drift
from validator.storage.evidence import read_evidence
from validator.storage.log import open_log

EVIDENCE = read_evidence(REPOSITORY / "tests/stored/releases/0.2.0/evidence.json")
HEADER = (
    "timestamp_utc",
    "baseline_mean",
    "baseline_std",
    "launches",
    "target",
    "gpu_uuid",
    "unit",
)


def compute_notes(rows, delimiter=","):
    context = (EVIDENCE.target, EVIDENCE.machine.gpu_uuid, EVIDENCE.unit)
    text = format_csv([HEADER, *((*row, *context) for row in rows)], delimiter=delimiter)
    return describe_baseline_drift(open_log(text.encode(), "log"), EVIDENCE)


@pytest.mark.parametrize(
    ("deviation", "delimiter", "expected"),
    [("0,01", ";", "1250"), ("0,01", "\t", "1250"), ("0.01", ";", "1.25"), ("0.01", ",", "1.25")],
)
def test_decimal_mark_of_the_row_decides_an_ambiguous_number(deviation, delimiter, expected):
    (note,) = compute_notes([("t", "1.250", deviation, 10)], delimiter)
    assert expected in note.split()


def test_reference_is_the_last_runs_row_with_the_most_processes():
    rows = [("a", 7, 0.01, 50), ("b", 4, 0.01, 3), ("b", 5, 0.01, 10), ("b", 6, 0.01, 2)]
    (note,) = compute_notes(rows)
    assert "5" in note.split()
    assert not compute_notes([*rows, ("c", EVIDENCE.largest_summary.baseline_mean, 0.01, 2)])

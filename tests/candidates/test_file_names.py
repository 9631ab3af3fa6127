"""Which files of a `candidates` directory are candidates."""

import pytest

from validator.candidates.file_names import MANIFEST_NAME, select_candidate_files


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["d/a.BIN", "d/notes.md", "d/._a.acf", "d/best.acf"], ["d/a.BIN"]),
        (["a.acf", "input.bin"], ["a.acf"]),
        (["a.acf", "b.bin", MANIFEST_NAME], ["a.acf", "b.bin", MANIFEST_NAME]),
    ],
)
def test_select_candidate_files(paths, expected):
    assert select_candidate_files(paths) == expected

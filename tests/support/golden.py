"""Compares output with a golden file."""

import os

from tests.support.project import REPOSITORY

GOLDEN = REPOSITORY / "tests/golden"


def assert_golden(name, text):
    if os.environ.get("UPDATE_GOLDEN"):
        (GOLDEN / name).write_text(text)
    assert text == (GOLDEN / name).read_text()

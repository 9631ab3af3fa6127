"""Recovery of an interrupted transaction preserves the changes that were made since."""

from pathlib import Path

import pytest

from validator.storage import install
from validator.storage.log import open_log

LOG = "validation-log.csv"
OLD_ROW, RUN_ROW, NEWER_ROW = (
    {"timestamp_utc": f"2027-01-0{day}T00:00:00Z", "acf": name, "gain": -0.25, "notes": "=1"}
    for day, name in enumerate(("old", "run", "newer"), start=1)
)


def create_log(*rows):
    return open_log(None, LOG).render_with_rows(rows)


OLD = {"best.acf": b"old", "best.user_space.json": b"old", LOG: create_log(OLD_ROW)}
NEW = {
    "best.acf": b"new",
    "best.provenance.json": b"new",
    LOG: create_log(OLD_ROW, RUN_ROW),
    ".gitattributes": b"",
}


def write_files(directory, files):
    for name, data in files.items():
        (directory / name).write_bytes(data)


def recover_files(directory):
    install.recover_transaction(directory)
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """Return a directory whose transaction from `OLD` to `NEW` is committed but not applied."""
    write_files(tmp_path, OLD)
    with monkeypatch.context() as patch:
        patch.setattr(install, "recover_transaction", lambda _: None)
        install.install_files(tmp_path, NEW | {"best.user_space.json": None})
    return tmp_path


@pytest.mark.parametrize("has_digests", [True, False])
@pytest.mark.parametrize(
    ("current_rows", "expected_rows"),
    [
        ([OLD_ROW], [OLD_ROW, RUN_ROW]),
        ([OLD_ROW, NEWER_ROW], [OLD_ROW, NEWER_ROW, RUN_ROW]),
        ([NEWER_ROW], [NEWER_ROW, RUN_ROW]),
        ([OLD_ROW, RUN_ROW, NEWER_ROW], [OLD_ROW, RUN_ROW, NEWER_ROW]),
    ],
)
def test_recovery_merges_the_log(directory, has_digests, current_rows, expected_rows):
    if not has_digests:
        (directory / install.PENDING / install.DIGESTS_NAME).unlink()
    write_files(directory, {LOG: create_log(*current_rows)})
    files = recover_files(directory)
    assert (files[LOG], files["best.acf"]) == (create_log(*expected_rows), b"new")


@pytest.mark.parametrize("name", ["best.acf", "best.user_space.json", "best.provenance.json"])
def test_recovery_keeps_newer_published_files(directory, name):
    write_files(directory, {name: b"pulled"})
    expected = OLD | {name: b"pulled", LOG: NEW[LOG], ".gitattributes": b""}
    assert recover_files(directory) == expected


def test_recovery_does_not_mix_files_after_a_checkout_restored_one(directory):
    Path(directory, install.PENDING, "best.acf").unlink()  # applied, then restored by git
    assert recover_files(directory) == OLD | {LOG: NEW[LOG], ".gitattributes": b""}


def test_recovery_keeps_a_newer_retune_record(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(install, "recover_transaction", lambda _: None)
        install.install_files(tmp_path, {"retune.json": b"pending"})
    write_files(tmp_path, {"retune.json": b"pulled"})
    assert recover_files(tmp_path) == {"retune.json": b"pulled"}


def test_recovery_merges_attributes(directory):
    write_files(directory, {".gitattributes": b"*.bin binary"})
    lines = recover_files(directory)[".gitattributes"].splitlines()
    assert lines[0] == b"*.bin binary" and b"/best.acf binary -filter" in lines

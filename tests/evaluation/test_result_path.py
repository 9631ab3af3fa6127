"""Clearing `result-file` never changes a file outside the arm's copy of the tree."""

import pytest

from validator.evaluation.runner import clear_result_path


@pytest.mark.parametrize("result_file", ["results", "results/gemm", "results/gemm/old.csv"])
@pytest.mark.parametrize("link_target", ["../storage", "alias"])
def test_result_behind_a_link_is_cleared_only_in_the_copy(tmp_path, result_file, link_target):
    tree, storage = tmp_path / "tree", tmp_path / "storage"
    (storage / "gemm").mkdir(parents=True)
    (storage / "gemm/old.csv").write_text("old")
    tree.mkdir()
    (tree / "alias").symlink_to(storage)
    (tree / "results").symlink_to(link_target)

    clear_result_path(tree, result_file)

    assert not (tree / result_file).exists()
    (tree / result_file).write_text("new")
    assert (storage / "gemm/old.csv").read_text() == "old"


def test_new_parents_stay_in_the_copy_and_sibling_inputs_stay_readable(tmp_path):
    tree, storage = tmp_path / "tree", tmp_path / "storage"
    storage.mkdir()
    (storage / "input.txt").write_text("input")
    tree.mkdir()
    (tree / "data").symlink_to(storage)

    clear_result_path(tree, "data/new/times.csv")

    assert (tree / "data/new").is_dir()
    assert (tree / "data/input.txt").read_text() == "input"
    assert [path.name for path in storage.iterdir()] == ["input.txt"]

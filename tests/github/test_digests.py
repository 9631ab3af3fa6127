"""The validation digest is a stored format: recorded passes depend on it."""

from dataclasses import replace

import pytest

from tests.support.project import run_git
from validator.github import digests
from validator.github.tree import Tree
from validator.settings.fields import SPECS, Settings
from validator.settings.load import Options, parse_targets
from validator.system.git import Clone

CONFIG = b"""\
candidates = "tuning/results.csv"
benchmark = "python bench.py"
check = "python check.py"
threshold = "2%"
cases = ["large*"]
"""
FILES = {
    "acf-gate.toml": CONFIG,
    "kernel.cu": b"__global__ void kernel() {}\n",
    "README.md": b"text\n",
    "docs/guide.txt": b"text\n",
    "tuning/results.csv": b"score_1,params\n",
    "tuning/best.acf": b"controls",
    "tuning/best.provenance.json": b"{}",
}
DIGEST_FROM_0_2_0 = "be3e6116041fdb73a1364607"


@pytest.fixture
def tree(tmp_path):
    for path, data in FILES.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(data)
    for arguments in (["init"], ["add", "."], ["commit", "-m", "initial"]):
        run_git(tmp_path, *arguments)
    clone, targets = Clone(tmp_path), parse_targets(CONFIG, Options())
    return Tree(clone, "HEAD", clone.list_tree("HEAD"), targets, "acf-gate.toml", str)


def compute_digest(tree, **changes):
    (target,) = tree.targets.values()
    settings = replace(target.settings, **changes)
    return tree.compute_validation_digest(replace(target, settings=settings))


def patch_values(monkeypatch, transform):
    original = Settings.to_dict
    monkeypatch.setattr(Settings, "to_dict", lambda settings: transform(original(settings)))


def test_digest_equals_that_of_release_0_2_0(tree):
    assert compute_digest(tree) == DIGEST_FROM_0_2_0
    assert compute_digest(tree, seed=7) == DIGEST_FROM_0_2_0 != compute_digest(tree, trials=101)


def test_every_setting_is_either_hashed_or_exempt():
    keys = [*digests.HASHED_SETTINGS_V1, *digests.ADDED_HASHED_SETTINGS, *digests.EXEMPT_SETTINGS]
    assert sorted(digests.RENAMED_SETTINGS.get(key, key) for key in keys) == sorted(SPECS)


@pytest.mark.parametrize(("value", "is_unchanged"), [(0, True), (1, False)])
def test_added_setting_changes_the_digest_only_if_set(tree, monkeypatch, value, is_unchanged):
    monkeypatch.setitem(digests.ADDED_HASHED_SETTINGS, "new-limit", 0)
    patch_values(monkeypatch, lambda values: values | {"new-limit": value})
    assert (compute_digest(tree) == DIGEST_FROM_0_2_0) == is_unchanged


def test_renamed_setting_keeps_the_digest(tree, monkeypatch):
    monkeypatch.setitem(digests.RENAMED_SETTINGS, "threshold", "min-gain")
    patch_values(monkeypatch, lambda values: {"min-gain": values.pop("threshold"), **values})
    assert compute_digest(tree) == DIGEST_FROM_0_2_0

"""Random histories with injected faults. `python -m tests.support.histories 2000` runs more."""

import json
from collections import Counter

import pytest

from tests.support.bound_histories import LEGACY_LOADER, LOADER_PATH, BoundHistory
from tests.support.histories import InvariantError, run_history
from tests.support.variant_histories import VariantHistory
from validator.commands import workflow
from validator.github import publication, target_planner, target_status, tree
from validator.model.observation import CodeObservation


def test_success_implies_a_valid_tree_and_a_valid_tree_succeeds():
    counts = sum(map(run_history, range(10)), Counter())
    assert all(counts[key] for key in ("success with an ACF", "exit 1", "exit 2", "rollbacks"))


def test_histories_detect_ignored_sources(monkeypatch):
    monkeypatch.setattr(tree.Tree, "compute_sources_digest", lambda *_: "")
    with pytest.raises(InvariantError, match="success, but"):
        for seed in range(10):
            run_history(seed)


def test_invariants_hold_for_variants_on_two_gpus():
    counts = sum((run_history(seed, VariantHistory) for seed in range(3)), Counter())
    assert all(counts[key] for key in ("success with 2 ACFs", "matrix", "each", "exit 2"))


def test_histories_detect_an_assumed_pass_on_another_gpu(monkeypatch):
    def assume_passed(plan, *_):
        return target_status.TargetStatus(plan, plan.tag, is_verified=True)

    monkeypatch.setattr(publication, "derive_deferred_status", assume_passed)
    with pytest.raises(InvariantError, match="success, but"):
        for seed in range(10):
            run_history(seed, VariantHistory)


@pytest.mark.parametrize("seed", range(3))
def test_production_applies_only_what_passed_for_its_compiled_code(seed):
    assert run_history(seed, BoundHistory)["success with an ACF"]


SLOW_KERNEL = {
    "src/a.json": json.dumps({"kernels": {"x": 300}, "comment": 0, "is_explicit": False})
}
NEW_TRITON = {"requirements.txt": "triton==3.9.1"}
# The patched attribute, and the toolkit and files of a pull request that exposes the mutation.
MUTATIONS = {
    "pass is reused on sources": (
        (
            tree.Tree,
            "compute_code_digest",
            lambda self, target, _: self.compute_sources_digest(target),
        ),
        ("14.0.2", NEW_TRITON),
    ),
    "carry-over ignores the code": (
        (CodeObservation, "digest", "constant"),
        ("14.0.2", NEW_TRITON),
    ),
    "legacy loader is ignored": (
        (workflow, "find_legacy_loader_error", lambda *_: None),
        ("14.0.1", {"requirements.txt": "triton==4.0.0", LOADER_PATH: LEGACY_LOADER}),
    ),
    "base is not compared": (
        (target_planner, "plan_comparison", lambda *_: None),
        ("14.0.1", SLOW_KERNEL),
    ),
}


@pytest.mark.parametrize("mutation", MUTATIONS)
def test_bound_histories_detect_a_mutation(monkeypatch, mutation):
    patch, (toolkit, files) = MUTATIONS[mutation]

    class MutatedHistory(BoundHistory):
        def create_sources(self):
            self.has_narrow_sources = True
            return super().create_sources()

        def run_steps(self):
            self.run_first_job()
            self.merge_topic()
            self.select_toolkit(toolkit)
            self.fake_github.commit(files)
            self.run_job("pull_request")

    monkeypatch.setattr(*patch)
    with pytest.raises(InvariantError, match="success, but"):
        run_history(0, MutatedHistory)

"""The benchmarks still run. Their figures are not tested."""

import ast
import importlib
import inspect
import pkgutil

import numpy as np
import pytest

import benchmarks
from benchmarks import live, noise, scores
from benchmarks.__main__ import STANDALONE_PARTS
from benchmarks.cells import RULES, Cell, make_single_winner_gains, replay_cell

MODULE_NAMES = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]


@pytest.mark.parametrize("name", MODULE_NAMES)
def test_a_benchmark_imports(name):
    assert importlib.import_module(f"benchmarks.{name}").__doc__


@pytest.mark.parametrize("name", STANDALONE_PARTS)
def test_a_standalone_benchmark_calls_its_main(name):
    module = ast.parse(inspect.getsource(importlib.import_module(f"benchmarks.{name}")))
    assert ast.unparse(module.body[-1]).startswith("if __name__ == '__main__':")


def test_the_gate_accepts_the_project_with_a_build(monkeypatch):
    monkeypatch.setattr(scores, "SCORE_COUNT", 1)
    assert np.isfinite(scores.measure_overhead(scores.BUILD_COMMANDS, 0))


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_finds_a_large_gain(rule):
    trace = noise.MODELS["quiet"](np.random.default_rng(1))
    result = replay_cell(trace, Cell("quiet", make_single_winner_gains(0.5), rule), 2, seed=0)
    assert result.passed.all()


def test_real_processes_agree_with_their_replay():
    trace = noise.MODELS["quiet"](np.random.default_rng(1))
    assert live.matches_replay(trace, gain=0.05, config_count=0, seed=0)

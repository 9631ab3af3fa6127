"""A random choice stored in a cache or a build must appear as noise, never as a gain."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.project import KERNEL, make_acf
from validator.compilation.caches import is_compiled_code
from validator.compilation.tree import Snapshot
from validator.compilation.workspace import Workspace
from validator.evaluation import bias
from validator.settings.fields import Settings

# The worst case: each arm's first choices favour every candidate by 6%.
AUTOTUNER = """
path = os.path.join(env.get({directory!r}, {directory!r}), {name!r})
path = path.replace('$ARM', call['name'] or '')
if os.path.isabs(path):
    os.makedirs(os.path.dirname(path), exist_ok=True)
try:
    choice = float(open(path).read() or 'x')
except (OSError, ValueError):
    choice = (0.97 if call['name'] else 1.03) if own < 6 else generator.choice([0.97, 1.0, 1.03])
    open(path, 'w').write(str(choice))
"""
SCALE = "lines[0]['samples'] = [choice * x for x in lines[0]['samples']]"
FROM_BUILD = "choice = float(open(os.path.join(env['ACF_GATE_DIR'], {name!r})).read()); " + SCALE
NO_EFFECT_ACFS = [make_acf("one"), make_acf("two")]


def create_autotuner_script(directory, name):
    return AUTOTUNER.format(directory=directory, name=name) + SCALE


@pytest.mark.parametrize(
    ("directory", "name"),
    [
        ("TRITON_CACHE_DIR", "ABC234/kernel.autotune.json"),
        ("TRITON_CACHE_DIR", "ABC234/kernel.cubin"),
        ("HELION_CACHE_DIR", "0a1b.best_config"),
        ("TORCHINDUCTOR_CACHE_DIR", "cache/44136fa3"),
        ("TORCHINDUCTOR_CACHE_DIR", f"ab/cab{'x' * 49}.so"),
        ("TORCH_EXTENSIONS_DIR", "kernel/choice.cu"),
        ("ACF_GATE_DIR", "anything"),
        ("", "in-the-tree-$ARM"),
    ],
)
def test_an_autotuners_choice_does_not_outlive_its_process(project, directory, name):
    project.write_script(samples=10, benchmark=create_autotuner_script(directory, name))
    project.write_results(*NO_EFFECT_ACFS)
    assert project.run().status == 1
    assert not (project.root / "in-the-tree-one").exists()


@pytest.mark.parametrize("build", ["", "true"])
def test_a_choice_left_by_a_manual_run_is_refused(project, build):
    project.write({"choices/choice-": "1.03"})
    project.write_script(samples=10, benchmark=create_autotuner_script("choices", "choice-$ARM"))
    project.write_results(*NO_EFFECT_ACFS)
    project.run("--build", build).assert_error("stale-autotuner-state", "./choices/choice-one")


def test_a_real_gain_is_found_despite_autotuning_noise(project):
    project.write_script(
        samples=10, benchmark=create_autotuner_script("HELION_CACHE_DIR", "k.best_config")
    )
    project.write_results(*NO_EFFECT_ACFS, make_acf("real", 1.2))
    assert project.run().decisions["line 4"] == "KEPT"


@pytest.fixture
def slow_builds(monkeypatch):
    monkeypatch.setattr(bias, "QUICK_BUILD_SECONDS", 0)


def run_autotuned_build(project, name, choice=AUTOTUNER):
    project.configure(build=f"{KERNEL} build")
    build = choice.format(directory="ACF_GATE_DIR", name=name)
    project.write_script(samples=10, build=build, benchmark=FROM_BUILD.format(name=name))
    project.write_results(*NO_EFFECT_ACFS)
    return project.run()


def test_a_quick_build_is_repeated_and_checked_for_every_pair(project):
    result = run_autotuned_build(project, "program")
    pairs = sum(round_["stage"] == "confirm" for round_ in project.evidence["rounds"])
    assert result.status == 1 and len(project.read_calls("build")) > 2 * pairs > 12
    assert len(project.read_calls("check")) > pairs


def test_a_slow_build_is_repeated_once_it_is_seen_to_vary(project, slow_builds):
    result = run_autotuned_build(
        project, "program", AUTOTUNER.replace("str(choice)", "str(choice + own / 1e6)")
    )
    pair_count = sum(round_["stage"] == "confirm" for round_ in project.evidence["rounds"])
    assert result.status == 1 and len(project.read_calls("build")) > 2 * pair_count > 0


def test_a_slow_build_is_repeated_if_it_leaves_an_autotuners_record(project, slow_builds):
    result = run_autotuned_build(project, "k.best_config")
    assert result.status == 1 and "`k.best_config`" in " ".join(result.target["notes"])


def test_a_slow_build_that_repeats_itself_is_trusted(project, slow_builds):
    writes = "open('program', 'w').write(str(call['name'])); open('make.log', 'w').write(str(own))"
    project.configure(build=f"{KERNEL} build", soak=60)
    project.write_script(build=writes, benchmark="open('program').read()")
    project.write_results(make_acf("fast", 1.03), *(make_acf(str(index)) for index in range(4)))
    assert project.run().decisions["line 2"] == "KEPT"
    assert len(project.read_calls("build")) == 8 and len(project.read_calls()) <= 95


def test_a_process_finds_the_builds_files_as_the_build_left_them(project):
    project.configure(build=f"{KERNEL} build")
    project.write({"source": "a", "removed": "b"})
    as_built = (
        "assert [open(name).read() for name in ('source', 'made', 'removed')] == ['a', 'c', 'b']"
    )
    overwrite = (
        "open('source', 'a').write('x'); open('made', 'w'); os.remove(env['PWD'] + '/removed')"
    )
    project.write_script(build="open('made', 'x').write('c')", benchmark=f"{as_built}; {overwrite}")
    project.write_results(make_acf("fast", 1.05))
    assert project.run().status == 0 and (project.root / "source").read_text() == "a"


def test_tuning_again_that_cannot_fit_the_budget_is_reported_early(project):
    project.write_script(
        benchmark=f"{create_autotuner_script('HELION_CACHE_DIR', 'k.best_config')}; time.sleep(0.3)"
    )
    project.write_results(*NO_EFFECT_ACFS)
    project.run("--budget", "5").assert_error("budget-too-small", "k.best_config")
    assert len(project.read_calls()) == 2


def test_building_again_that_cannot_fit_the_budget_is_reported_early(project):
    project.configure(build=f"{KERNEL} build", budget=3)
    project.write_script(build="open('k.best_config', 'w'); time.sleep(0.4)")
    project.write_results(*NO_EFFECT_ACFS)
    project.run().assert_error("budget-too-small")
    assert len(project.read_calls("build")) == 1


def test_doctor_names_an_autotuners_record(project):
    project.configure(build=f"{KERNEL} build")
    build = "open('program', 'w').write(str(own))"
    project.write_script(
        build=build, benchmark=create_autotuner_script("HELION_CACHE_DIR", "k.best_config")
    )
    stdout = project.run_command("doctor").stdout
    assert "k.best_config" in stdout


def test_helions_layout(tmp_path):
    entry = "helion_cache_dir/triton/0/ABC"
    index = json.dumps({"child_paths": {"k.cubin": ""}})
    for name, text in {"__grp__k.json": index, "k.cubin": "", "k.autotune.json": ""}.items():
        (tmp_path / entry).mkdir(parents=True, exist_ok=True)
        (tmp_path / entry / name).write_text(text)
    assert is_compiled_code(tmp_path, f"{entry}/k.cubin")
    assert not is_compiled_code(tmp_path, f"{entry}/k.autotune.json")
    assert not is_compiled_code(tmp_path, "helion_cache_dir/0a1b.best_config")


INDUCTOR = """
import glob, json, os, runpy, sys, torch
cache = os.environ["TORCHINDUCTOR_CACHE_DIR"]
width = json.loads(os.environ["ACF_GATE_PARAMS"]).get("width", 64)
found = {"compiled": len(glob.glob(cache + "/*/*.so"))}
found["choices"] = len(glob.glob(cache + "/cache/*"))
torch._inductor.config.freezing = True
layer = torch.nn.Linear(width, 64).eval()
with torch.no_grad():
    torch.compile(layer, mode="max-autotune")(torch.randn(32, width))
print(json.dumps(found | {"made": len(glob.glob(cache + "/cache/*"))}))
"""


def test_torchinductor_keeps_its_compiled_code_and_loses_its_choices(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "tree").mkdir()
    snapshot = Snapshot(
        tmp_path / "tree",
        Settings(candidates="", benchmark="", check=""),
        tmp_path / "scratch",
        os.environ,
    )
    workspace = Workspace(tmp_path / "arm", snapshot)

    def run_inductor():
        variables = os.environ | workspace.variables | {"ACF_GATE_PARAMS": "{}"}
        result = subprocess.run(
            [sys.executable, "-c", INDUCTOR], env=variables, capture_output=True
        )
        assert result.returncode == 0, result.stderr
        assert any("/cache/" in path for path in workspace.restore_build())
        return json.loads(result.stdout)

    first, second = run_inductor(), run_inductor()
    assert (first["compiled"], first["made"]) == (0, 1)
    assert second["compiled"] > 0 and (second["choices"], second["made"]) == (0, 1)

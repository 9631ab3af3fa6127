"""`acf-gate init`."""

import re
import subprocess
import sys
import tomllib
import zipfile

import pytest

from tests.support.project import (
    KERNEL,
    REPOSITORY,
    make_acf,
    make_results_csv,
    run_git,
    stat_files,
)


def test_init_finds_results_and_commands_and_overwrites_nothing(project):
    script = f"{KERNEL} %s"
    files = {
        f"tuning/{name}/results.csv": make_results_csv(make_acf(name, 1.05))
        for name in ("matmul", "scan")
    }
    files |= {f"bench/{name}.sh": script % "benchmark" for name in ("matmul", "scan")}
    project.write(files | {"check.sh": script % "check", "data.csv": "a,b", "acf-gate.toml": None})
    project.run_command("init").assert_error("not-a-repository")
    run_git(project.root, "init")

    assert project.run_command("init", "--action", "team/acf-gate@v1").status == 0
    targets = tomllib.loads((project.root / "acf-gate.toml").read_text())["targets"]
    assert {name: target["benchmark"] for name, target in targets.items()} == {
        "matmul": "sh bench/matmul.sh",
        "scan": "sh bench/scan.sh",
    }
    assert (
        "uses: team/acf-gate/native@v1"
        in (project.root / ".github/workflows/acf-gate.yml").read_text()
    )
    assert project.run().status == 0

    project.write({"acf_loader.py": "mine"})
    before = stat_files(project.root)
    assert project.run_command("init").status == 0
    assert stat_files(project.root) == before and not (project.root / "search.py").exists()
    assert (project.root / "acf_loader.py").read_text() == "mine"


def test_init_in_an_empty_repository_says_what_is_missing(project):
    project.write({"acf-gate.toml": None})
    run_git(project.root, "init")
    assert has_step(project.run_command("init").stdout, "`acf-gate search")
    project.run().assert_error("missing-setting", "`benchmark`")


def test_init_refuses_a_subdirectory_of_a_repository(project):
    run_git(project.root.parent, "init")
    project.run_command("init").assert_error("not-a-repository")
    assert not (project.root / ".github").exists()


RESULTS = make_results_csv(make_acf("fast", 1.05))
TEST = "def test_it(): ...\n"


def has_step(stdout, *values):
    """Return whether one numbered step names all of `values`."""
    steps = re.split(r"(?m)^\d+\. ", stdout)[1:]
    return any(all(value in step for value in values) for step in steps)


def run_init(project, files):
    project.write({"acf-gate.toml": None, "kernel.py": None} | files)
    run_git(project.root, "init")
    result = project.run_command("init")
    return tomllib.loads((project.root / "acf-gate.toml").read_text())["targets"], result.stdout


def test_init_finds_acfs_packs_and_ignored_csvs(project):
    with zipfile.ZipFile(project.root / "booster.zip", "w") as pack:
        pack.writestr("pack/a.acf", "a")
    files = {".gitignore": "*.csv\n", "tuning/rope/results.csv": RESULTS, "data.zip": "not a zip"}
    files |= dict.fromkeys(("tuning/rope/pick.acf", "best_matmul.acf", "old/best.acf"), "a")
    files |= dict.fromkeys(("tuning/scan/a.acf", "tuning/scan/b.acf", "tuning/scan/x/c.acf"), "a")
    files |= {"env/pyvenv.cfg": "", "env/lib/results.csv": RESULTS}
    targets, stdout = run_init(project, files)
    assert {name: target["candidates"] for name, target in targets.items()} == {
        "matmul": "best_matmul.acf",
        "booster": "booster.zip",
        "rope": "tuning/rope/results.csv",
        "scan": "tuning/scan",
    }
    assert targets["matmul"]["output-dir"] != targets["booster"]["output-dir"]
    assert has_step(stdout, "tuning/rope/results.csv", "`git add --force`")


@pytest.mark.parametrize(
    "scripts",
    [
        {"test/cutile/test_rope.py": TEST, "test/transformers/test_rope.py": TEST},
        {"test/cutile/test_rope.py": TEST, "bench/bench_rope_fp8.py": ""},
        {"test/test_utils.py": TEST, "benchmarks/bench_gemm.py": ""},
        {"check.py": "", "test_gemm.py": TEST, "bench_rope.py": "import sys; sys.argv[1]"},
    ],
)
def test_init_writes_no_command_that_it_is_unsure_of(project, scripts):
    targets, _ = run_init(project, {"tuning/rope/results.csv": RESULTS} | scripts)
    assert targets == {"rope": {"candidates": "tuning/rope/results.csv"}}
    config = (project.root / "acf-gate.toml").read_text()
    assert all(path in config for path in scripts if "rope" in path)


VARIANTS = "[targets.k.variants.a]\n%s\n[targets.k.variants.b]\n%s\n"


@pytest.mark.parametrize(
    ("config", "matrix", "is_unrouted"),
    [
        ("[targets.k]\ngpu = 'A'", False, False),
        ("[targets.k]\nruns-on = ['h100']", True, False),
        (VARIANTS % ("gpu = 'A'\nruns-on = 'a'", "gpu = 'B'"), True, True),
        (VARIANTS % ("gpu = 'A'", "gpu = 'B'"), True, True),
        (VARIANTS % ("ptxas = '/13.3/ptxas'", "ptxas = '/13.4/ptxas'"), False, False),
    ],
)
def test_init_writes_the_matrix_workflow_for_several_runners(project, config, matrix, is_unrouted):
    project.write({"acf-gate.toml": config})
    run_git(project.root, "init")
    stdout = project.run_command("init", "--action", "team/gate@v1").stdout
    workflow = (project.root / ".github/workflows/acf-gate.yml").read_text()
    assert ("command: publish" in workflow, has_step(stdout, "`runs-on`")) == (matrix, is_unrouted)
    assert "OWNER" not in workflow and not has_step(stdout, "`matrix`")


@pytest.mark.parametrize("config", ["", "[targets.k]\nruns-on = ['h100']"])
def test_the_workflow_runs_on_pushes_to_the_default_branch_of_the_clone(project, config):
    project.write({"acf-gate.toml": config})
    run_git(project.root, "init")
    run_git(project.root, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/dev/2.0")
    project.run_command("init")
    assert 'branches: ["dev/2.0"]' in (project.root / ".github/workflows/acf-gate.yml").read_text()


def test_init_names_the_kept_files_that_variants_outgrow(project):
    run_git(project.root, "init")
    assert "LOADER_VERSION" not in project.run_command("init").stdout
    old = (REPOSITORY / "tests/stored/1/acf_loader.py").read_text()
    project.write({"acf-gate.toml": VARIANTS % ("gpu = 'A'", "gpu = 'B'"), "acf_loader.py": old})
    stdout = project.run_command("init").stdout
    assert has_step(stdout, "acf-gate.yml", "`matrix`")
    assert has_step(stdout, "acf_loader.py", "LOADER_VERSION 1")


def test_init_guesses_no_workflow_from_a_config_that_it_cannot_read(project):
    project.write({"acf-gate.toml": "[targets.k]\nrun-on = 'a'"})
    run_git(project.root, "init")
    project.run_command("init").assert_error("unknown-setting", "`runs-on`")
    assert not (project.root / ".github").exists()


def test_init_writes_the_cmake_function_only_for_cmake(project):
    run_git(project.root, "init")
    assert "cmake" not in project.run_command("init").stdout
    project.write({"csrc/CMakeLists.txt": ""})
    assert "`acf_apply`" in project.run_command("init").stdout
    assert "function(acf_apply" in (project.root / "acf_loader.cmake").read_text()


TRITON = "import triton\n"
SETUPTOOLS = "[project]\nname = 'My-Ops'\n"
HATCH = "[build-system]\nbuild-backend = 'hatchling.build'\n"


@pytest.mark.parametrize(
    ("files", "package", "tuning"),
    [
        ({"ops/__init__.py": "", "tests/__init__.py": TRITON}, "ops", "tuning"),
        ({"src/ops/__init__.py": "", "src/ops/sub/__init__.py": ""}, "src/ops", "tuning"),
        ({"a/__init__.py": "", "b/__init__.py": "", "b/x/k.py": TRITON}, "b", "tuning"),
        (
            {"a/__init__.py": "", "my_ops/__init__.py": "", "pyproject.toml": SETUPTOOLS},
            "my_ops",
            "tuning",
        ),
        ({"ops/__init__.py": "", "ops/tuning.py": "", "pyproject.toml": "["}, "ops", "acf_tuning"),
    ],
)
def test_the_printed_line_installs_the_directory_in_the_package(project, files, package, tuning):
    targets, stdout = run_init(project, files | {"tuning/rope/results.csv": RESULTS})
    assert targets["rope"]["output-dir"] == f"{package}/{tuning}/rope"
    assert not (project.root / "acf_loader.py").exists()

    (line,) = re.findall(r"from \. import .*", stdout)
    project.write({f"{package}/__init__.py": line, f"{package}/{tuning}/rope/best.acf": "a"})
    directory = project.root / package
    source = f"from {directory.name} import acf_loader; print(acf_loader.get_status()[0]['target'])"
    command = [sys.executable, "-Wignore", "-c", source]
    assert subprocess.check_output(command, cwd=directory.parent, text=True) == "rope\n"
    assert line not in project.run_command("init").stdout


def test_init_chooses_no_package_among_equals(project):
    targets, stdout = run_init(project, {"a/__init__.py": TRITON, "b/__init__.py": TRITON})
    assert "output-dir" not in targets["kernel"] and (project.root / "acf_loader.py").exists()
    assert has_step(stdout, "acf_loader.install('tuning')", "--exec tuning")


def test_the_printed_command_quotes_its_directory_and_omits_absolute_ones(project):
    config = "[targets.a]\noutput-dir = '/srv/a'\n[targets.b]\noutput-dir = 'my kernels/b'"
    _, stdout = run_init(project, {"acf-gate.toml": config})
    assert has_step(stdout, "--exec 'my kernels' --")


def test_generically_named_files_take_the_name_of_their_directory(project):
    files = dict.fromkeys(("gemm/results.csv", "gemm/results (1).csv"), RESULTS)
    targets, _ = run_init(project, files | {"bench_gemm.py": ""})
    assert {name: target["benchmark"] for name, target in targets.items()} == {
        "gemm": "python bench_gemm.py",
        "gemm-2": "python bench_gemm.py",
    }


@pytest.mark.parametrize(("pyproject", "expected"), [(SETUPTOOLS, True), (HATCH, False)])
def test_init_shows_the_package_data_that_setuptools_needs(project, pyproject, expected):
    _, stdout = run_init(project, {"ops/__init__.py": "", "pyproject.toml": pyproject})
    assert has_step(stdout, "package-data", 'ops = ["tuning/**/best.*"]') == expected


def test_init_reports_old_files_wherever_they_are(project):
    project.write(
        {
            "ops/__init__.py": "",
            "ops/vendor/_acf_loader.py": "LOADER_VERSION = 2\n",
            "later/acf_loader.py": "LOADER_VERSION = 99\n",
            ".github/workflows/acf-gate.yml": "on: pull_request",
        }
    )
    run_git(project.root, "init")
    stdout = project.run_command("init").stdout
    assert has_step(stdout, "ops/vendor/_acf_loader.py", "LOADER_VERSION 2")
    assert not has_step(stdout, "later/") and not (project.root / "ops/acf_loader.py").exists()
    assert has_step(stdout, "from .vendor import _acf_loader")
    assert has_step(stdout, "`output-dir`", "ops/tuning")
    assert has_step(stdout, "acf-gate.yml", "`workflow_dispatch`")

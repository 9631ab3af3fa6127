"""examples/library from `init` to a toolkit change, with real compilers and modelled times."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.retune.support import assert_status
from tests.support.fake_retune_github import RetuneWorkflow
from tests.support.project import REPOSITORY, run_git
from tests.support.runner import Runner
from tests.support.toolkit import CUDA, create_stand_in_toolkit

EXAMPLE = REPOSITORY / "examples/library"
TARGET, CSV = "rms_norm-1024", "searches/rms_norm-1024.csv"
TUNING, UNTUNABLE = "rowops/tuning/rms_norm-1024", "rowops/tuning/softmax-1024"
PRODUCTION = """
import json, rowops, torch
for operator, columns in (rowops.rms_norm, 1024), (rowops.rms_norm, 2048), (rowops.softmax, 1024):
    operator(torch.randn((16, columns), torch.float16))
print(json.dumps([torch.read_acf(cubin).get("name") for cubin in torch.launched]))
"""


def make_acf(name, option, speedup, **fields):
    script = {"name": name, "ptxas": [option], "speedups": {"rms_norm_kernel": speedup}}
    return json.dumps(script | fields).encode()


class Machine:
    """A GPU runner, whose interpreter has stand-ins for PyTorch and CompileIQ."""

    def __init__(self, project, stand_in_compileiq):
        self.project, self.stand_in_compileiq = project, stand_in_compileiq
        self.site = project.parent_directory / "site"
        self.ptxas = Path(create_stand_in_toolkit(project.parent_directory))
        # pip's ptxas has priority over PATH, and the real one does not take stand-in ACFs.
        (self.site / "nvidia").mkdir(parents=True)
        (self.site / "nvidia/cu13").symlink_to(self.ptxas.parents[1])
        shutil.copy(Path(__file__).with_name("stand_in_torch.py"), self.site / "torch.py")
        shutil.copy(REPOSITORY / "tests/support/stand_in_triton.py", self.site)
        directories = [self.ptxas.parent, Path(sys.executable).parent, os.environ["PATH"]]
        project.variables["PATH"] = os.pathsep.join(map(str, directories))
        project.variables["XDG_CACHE_HOME"] = str(project.parent_directory / "cache")
        # Without cached bytecode, each process would compile Triton's Python sources again.
        bytecode_directory = str(project.parent_directory / "bytecode")
        project.variables |= {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": bytecode_directory,
        }
        project.variables["TRITON_DEFAULT_FP_FUSION"] = "1"

    def set_search_space(self, *acfs):
        variables = self.stand_in_compileiq(*acfs)
        variables["PYTHONPATH"] += f"{os.pathsep}{self.site}"
        self.project.variables |= variables

    def install_new_toolkit(self):
        """Put the ptxas 13.4 that Triton bundles first on PATH. 13.3 stays installed."""
        bundled = Path(find_spec("triton").origin).with_name("backends") / "nvidia/bin"
        path = self.project.parent_directory / "toolkit-13.4/bin/ptxas"
        path.parent.mkdir(parents=True)
        script = self.ptxas.read_text()
        path.write_text(script.replace(f"{CUDA}/bin/ptxas", f"{bundled}/ptxas-blackwell"))
        path.chmod(0o755)
        self.project.variables["ACF_GATE_SEARCH_SPACE"] = __file__  # the stand-in reads no space
        self.project.variables["PATH"] = f"{path.parent}:{self.project.variables['PATH']}"

    def list_production_acfs(self, fake_github):
        """Build a wheel of main, run it elsewhere, and return the ACF of each of its launches."""
        commit, directory = fake_github.get_tip("main"), self.project.parent_directory
        source, installed = directory / f"source-{commit}", directory / f"installed-{commit}"
        run_git(directory, "clone", "-q", fake_github.directory, source)
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel"]
        subprocess.run(build, cwd=source, check=True, capture_output=True)
        with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
            wheel.extractall(installed)
        shutil.rmtree(source)
        variables = self.project.environment | {"TRITON_CACHE_DIR": str(directory / "triton")}
        command = [sys.executable, "-c", PRODUCTION]
        return json.loads(subprocess.check_output(command, cwd=installed, env=variables))


def read_provenance(fake_github):
    return json.loads(fake_github.read_file(f"{TUNING}/best.provenance.json", "main"))


def test_the_life_cycle_of_the_example_library(project, fake_github, stand_in_compileiq):
    machine, workflow = (
        Machine(project, stand_in_compileiq),
        RetuneWorkflow(Runner(project, fake_github)),
    )
    runner = workflow.runner
    fake_github.move_branch("main", None)
    shutil.rmtree(project.root)
    ignored = shutil.ignore_patterns("acf_loader.py", ".github", "__pycache__")
    shutil.copytree(EXAMPLE, project.root, ignore=ignored)
    config = (EXAMPLE / "acf-gate.toml").read_text().replace("[1024, 4096]", "[1024]")
    project.write({"acf-gate.toml": f"soak = 0\nseed = 1\npreload = ['triton']\n{config}"})

    # init writes the loader into the package, and both workflows.
    run_git(project.root, "init")
    assert project.run_command("init").status == 0
    paths = run_git(project.root, "ls-files", "--others", "--exclude-standard").splitlines()
    assert {"rowops/acf_loader.py", ".github/workflows/acf-gate-retune.yml"} <= set(paths)
    fake_github.commit({path: (project.root / path).read_bytes() for path in paths}, "main")

    # A search passes, is merged, and applies to one kernel of the wheel.
    first = make_acf("first", "-O1", 1.2)
    machine.set_search_space(first, make_acf("wrong", "-O0", 2, is_wrong=True))
    assert machine.list_production_acfs(fake_github) == [None, None, None]
    search = project.run_command("search", TARGET)
    assert search.status == 0, search.stderr
    fake_github.commit({CSV: (project.root / CSV).read_bytes()})
    assert_status(runner.run(), 0)
    fake_github.merge()
    assert machine.list_production_acfs(fake_github) == ["first", None, None]
    first_kernels = read_provenance(fake_github)["bound_kernels"]

    # A kernel edit stays green, and production stops applying the ACF.
    source = (EXAMPLE / "rowops/normalization.py").read_text()
    fake_github.commit({"rowops/normalization.py": source.replace("tl.rsqrt(", "1 / tl.sqrt(")})
    job = runner.run(target=TARGET)
    assert_status(job, 0)
    evidence = json.loads(job.read_report(f"{TARGET}/evidence.json"))
    assert evidence["outdated"]["cause"] == "kernel-changed"
    fake_github.merge()
    assert machine.list_production_acfs(fake_github) == [None, None, None]

    # Retune finds that the previous ACF suits the new kernel, and nothing for the other.
    machine.set_search_space(make_acf("neutral", "-O3", 1))
    workflow.run_workflow()
    record, untunable = workflow.read_record(TUNING), workflow.read_record(UNTUNABLE)
    assert (record["cause"], record["outcome"], record["removed_acf"]) == ("outdated", "gain", True)
    assert record["lost_gain"] == pytest.approx(0.2, abs=0.01)
    assert (untunable["cause"], untunable["outcome"]) == ("untuned", "no-gain")
    assert workflow.list_changes()[f"{TUNING}/best.acf"] == "D"
    assert_status(workflow.run_dispatched_gate(), 0)
    assert fake_github.get_state() == "success"
    fake_github.merge()
    assert read_provenance(fake_github)["bound_kernels"] != first_kernels
    assert machine.list_production_acfs(fake_github) == ["first", None, None]

    # A new toolkit causes a search for both kernels, and one more pull request.
    machine.install_new_toolkit()
    machine.set_search_space(make_acf("second", "-O0", 1.4))
    workflow.run_workflow()
    assert workflow.read_record(TUNING)["cause"] == "new-compiler"
    assert workflow.read_record(UNTUNABLE)["key"]["ptxas_release"] == "13.4"
    assert_status(workflow.run_dispatched_gate(), 0)
    fake_github.merge()
    assert read_provenance(fake_github)["ptxas_release"] == "13.4"
    assert machine.list_production_acfs(fake_github) == ["second", None, None]
    assert fake_github.opened_count == 2

"""The loader gives production exactly what was validated, or nothing."""

import ast
import hashlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.artifacts import LOADER, PROVENANCE, STORED, write_artifacts
from tests.support.project import build_fake_nvml, make_acf

pytestmark = pytest.mark.filterwarnings("error")
FAST, OTHER = make_acf("fast", 1.05), make_acf("other", 1.1)
ARM = {"ACF_GATE_TARGET": "matmul", "ACF_GATE_PARAMS": "{}", "ACF_GATE_STAGE": "ptxas"}


def import_loader(path=LOADER):
    """Return a new instance of the loader module, with empty caches."""
    spec = importlib.util.spec_from_file_location("acf_loader", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def read_acf(tuning):
    return Path(tuning.path).read_bytes() if tuning.path else None


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """Return an `output-dir` path. Variables set the output of nvidia-smi and ptxas."""
    programs = {"bin/ptxas": "release ${RELEASE:-13.3},", "bin/nvidia-smi": "$GPU"}
    for name, output in (programs | {"13.4/bin/ptxas": "release 13.4,"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\necho {name} >> {tmp_path}/asked; echo {output}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("GPU", "H100")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")  # which a real NVML does not have
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    for name in ("CUDA_HOME", "TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"):
        monkeypatch.delenv(name, raising=False)
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(tmp_path)):  # `load` may set variables
        yield tmp_path / "out"


@pytest.fixture
def load(directory):
    return lambda **options: import_loader().load("matmul", directory, **options)


@pytest.fixture(params=[LOADER, STORED / LOADER.name], ids=["current", "0.1.0"])
def load_gated(project, directory, request):
    """Return a function that loads what a run of the gate published."""
    project.write_results(({"speedup": 1.0}, FAST))
    assert project.run("--target", "matmul").status == 0
    gpu_provenance = json.loads(project.published_files[PROVENANCE]) | {"gpu": "H100"}
    project.write({f"tuning/{PROVENANCE}": json.dumps(gpu_provenance)})
    shipped = project.root / "tuning"
    return lambda **options: import_loader(request.param).load("matmul", shipped, **options)


def test_load_returns_a_copy_named_by_its_hash(load_gated, tmp_path, monkeypatch):
    tuning = load_gated()
    assert read_acf(tuning) == FAST and tuning.knobs == {"speedup": 1.0}
    assert Path(tuning.path).match(f"acf-loader-*/{hashlib.sha256(FAST).hexdigest()}.acf")
    assert tuning.nvcc_flags == ["-Xptxas", f"--apply-controls={tuning.path}"]

    for name in ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"):
        monkeypatch.setenv(name, str(tmp_path / "bin/ptxas"))
    options = load_gated(triton=True).triton_options
    assert options == {"ptx_options": f"--apply-controls={tuning.path}"}


def test_load_returns_no_acf_on_any_mismatch(load_gated, project, monkeypatch):
    for name, value in {"GPU": "Other GPU", "RELEASE": "13.4"}.items():
        with monkeypatch.context() as patch, pytest.warns(UserWarning, match=value):
            patch.setenv(name, value)
            tuning = load_gated()
        assert (tuning.path, tuning.knobs) == ("", {})
    for edit, message in ((b"edited", "not the file that was validated"), (None, "No such file")):
        project.write({"tuning/best.acf": edit})
        with pytest.warns(UserWarning, match=message):
            assert load_gated().nvcc_flags == []


def test_under_the_gate_only_the_gated_target_gets_the_arms_acf(load_gated, monkeypatch):
    for name, value in (ARM | {"ACF_FILE": ""}).items():
        monkeypatch.setenv(name, value)
    assert load_gated().path == ""
    monkeypatch.setenv("ACF_GATE_TARGET", "another")
    assert read_acf(load_gated()) == FAST


@pytest.mark.parametrize(
    ("provenance", "variable"),
    [({"gpu": ""}, "GPU"), ({"gpus": ["*"]}, "GPU"), ({"ptxas_release": ""}, "RELEASE")],
)
def test_unknown_never_matches(load, directory, monkeypatch, provenance, variable):
    write_artifacts(directory, FAST, **provenance)
    monkeypatch.setenv(variable, " ")
    with pytest.warns(UserWarning, match="is missing"):
        assert load().path == ""


def test_knobs_are_parsed_only_when_they_are_read(load, monkeypatch):
    for name, value in (ARM | {"ACF_FILE": "", "ACF_GATE_PARAMS": "words"}).items():
        monkeypatch.setenv(name, value)
    tuning = load()
    with pytest.raises(ValueError):
        dict(tuning.knobs)


def test_each_gpu_and_compiler_gets_its_own(load, directory, tmp_path, monkeypatch):
    write_artifacts(directory, make_acf("plain"), gpu="A100")
    write_artifacts(directory / "old", FAST, variant="old", gpus=["H100*", "H200"])
    write_artifacts(directory / "new", OTHER, variant="new", gpus=[], ptxas_release="13.4")
    write_artifacts(directory / ".acf-gate-staging", FAST, variant="old")
    write_artifacts(directory / "scan", make_acf("scan"), target="scan")
    write_artifacts(directory / "hopper", make_acf("scan"), target="scan", variant="hopper")
    assert read_acf(load()) == read_acf(load(gpu="H100 PCIe")) == read_acf(load(gpu="H200")) == FAST
    assert read_acf(load(gpu="A100")) == make_acf("plain")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "13.4"))
    assert read_acf(load()) == OTHER and read_acf(load(compiler="ptxas")) == FAST
    with pytest.warns(UserWarning, match=r"new, the GPU is H200.*old, ptxas is 13.4"):
        assert load(gpu="H200").path == ""


def test_ambiguous_variants_return_no_acf(load, directory):
    write_artifacts(directory / "new", FAST, variant="new")
    write_artifacts(directory / "old", None, variant="old", knobs={"a": 1}, ptxas_release="13.2")
    assert read_acf(load()) == FAST and load(compiler="none").knobs == {"a": 1}
    write_artifacts(directory, OTHER)
    with pytest.warns(UserWarning, match="out and .*new fit equally"):
        assert load().path == ""


@pytest.mark.parametrize(
    ("subdirectory", "provenance", "message"),
    [
        ("", {"target": "scan"}, "target is matmul, and it was validated for scan"),
        ("h100", {"target": "scan", "variant": "h100"}, "validated for scan"),
        ("matmul", {}, "not a variant"),
        ("", {"gpus": "B200*"}, "not as the gate wrote it"),
        ("", "null", "not as the gate wrote it"),
        ("h100", "{}", "lacks 'target'"),
        ("", "<<<<<<< HEAD", "Expecting value"),
    ],
)
def test_wrong_files_warn_or_if_strict_raise(load, directory, subdirectory, provenance, message):
    write_artifacts(
        directory / subdirectory, FAST, **provenance if isinstance(provenance, dict) else {}
    )
    if isinstance(provenance, str):
        (directory / subdirectory / PROVENANCE).write_text(provenance)
    with pytest.warns(UserWarning, match=message) as caught:
        assert load().path == ""
    assert caught[0].filename == __file__
    with pytest.raises(RuntimeError, match=message):
        load(strict=True)


KEYS = "target variant gpu gpus sha256 knobs stage ptxas_release".split()
VALUES = st.recursive(st.none() | st.integers() | st.text(max_size=3), st.lists, max_leaves=3)


@given(changes=st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2))
def test_no_provenance_gives_a_traceback(directory, changes):
    write_artifacts(directory, FAST, **changes)
    loader = import_loader()
    try:
        assert read_acf(loader.load("matmul", directory, gpu="H100", strict=True)) in (FAST, None)
    except loader.Mismatch as error:
        assert str(directory) in str(error)


def test_only_a_missing_directory_warns(load, directory):
    with pytest.warns(UserWarning, match="No such file"):
        load()
    write_artifacts(directory / "scan", OTHER, target="scan")
    (directory / "results.csv").touch()
    assert load(strict=True).path == ""
    (directory / "best.acf").write_bytes(FAST)
    with pytest.warns(UserWarning, match=PROVENANCE):
        assert load().path == ""


def test_a_deleted_copy_is_written_again(load, directory):
    write_artifacts(directory, FAST)
    tuning = load()
    shutil.rmtree(Path(tuning.path).parent)
    assert Path(tuning.triton_options["ptx_options"].partition("=")[2]).read_bytes() == FAST
    Path(tuning.path).write_bytes(b"damaged")
    assert read_acf(load()) == FAST


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_its_options_can_be_read_under_torch_compile(directory):
    write_artifacts(directory, FAST)
    script = (
        "import acf_loader, sys, torch; tuning = acf_loader.load('matmul', sys.argv[1]);"
        "add = lambda x: x + len(tuning.triton_options);"
        "print(torch.compile(add, fullgraph=True, backend='eager')(torch.ones(1)).item())"
    )
    command = [sys.executable, "-B", "-c", script, directory]
    assert subprocess.check_output(command, cwd=LOADER.parent) == b"2.0\n"


def test_gpu_and_compiler_are_queried_once(directory, tmp_path):
    loader = import_loader()
    for name in "abc":
        write_artifacts(directory / name, FAST, target=name)
        assert read_acf(loader.load(name, directory / name)) == FAST
    assert (tmp_path / "asked").read_text().split() == ["bin/nvidia-smi", "bin/ptxas"]


FORKS = """
import acf_loader, os, sys
def show(): print(acf_loader.load("matmul", sys.argv[1]).knobs["on"], flush=True)
for device in ("0", "1", "GPU-2abc", "7"):
    if device == "7":
        open(os.environ["FAKE_NVML"] + "/nvmlDeviceGetName", "w").write("1")
    if device != "0" and os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    os.environ["CUDA_VISIBLE_DEVICES"] = device
    show()
"""


def test_a_forked_worker_gets_its_own_gpus_variant_from_nvml_or_else_nvidia_smi(
    directory, tmp_path
):
    build_fake_nvml(tmp_path)
    for gpu in ("Fake GPU 1", "Fake GPU 2", "H100"):
        write_artifacts(directory / gpu, FAST, variant=gpu, gpu=gpu, knobs={"on": gpu[-1]})
    variables = dict.fromkeys(("LD_LIBRARY_PATH", "FAKE_NVML"), str(tmp_path))
    variables["PYTHONPATH"] = str(LOADER.parent)
    command = [sys.executable, "-B", "-c", FORKS, directory]
    assert (
        subprocess.check_output(command, env=os.environ | variables).split() == b"1 2 2 0".split()
    )
    assert (tmp_path / "asked").read_text().count("nvidia-smi") == 1


FAKE_CUDA = """
#include <string.h>
int cuInit(int flags) { return %d; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Fake GPU 2"); return 0; }
"""


@pytest.mark.parametrize(
    ("is_same_model", "cuda_error", "expected"), [(0, 0, "2"), (0, 100, None), (1, 100, "1")]
)
def test_device_index_follows_cuda_order(directory, tmp_path, is_same_model, cuda_error, expected):
    build_fake_nvml(tmp_path)
    (tmp_path / "same_model").write_text(str(is_same_model))
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiler, input=FAKE_CUDA % cuda_error, text=True, check=True)
    for index in "12":
        write_artifacts(
            directory / index, None, variant=index, gpu=f"Fake GPU {index}", knobs={"GPU": index}
        )
    environment = os.environ | dict.fromkeys(("LD_LIBRARY_PATH", "FAKE_NVML"), str(tmp_path))
    del environment["CUDA_DEVICE_ORDER"], environment["CUDA_VISIBLE_DEVICES"]
    command = [sys.executable, LOADER, "matmul", directory, "--knobs"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (
        (0, f"-DGPU={expected}\n") if expected else (1, "")
    )


def test_command_prints_flags(directory, tmp_path):
    def run_loader(*options, **variables):
        command = [sys.executable, "-I", "-S", LOADER, "matmul", directory, *options]
        result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        return result.returncode, result.stdout, result.stderr

    assert run_loader() == (0, "", "")
    assert run_loader(**ARM, ACF_FILE="/a.acf") == (0, "-Xptxas --apply-controls=/a.acf\n", "")
    write_artifacts(directory, FAST, gpu="B200", stage="nvcc", knobs={"BLOCK": 64, "SPLIT": True})
    flag = f"--apply-controls={import_loader().load('matmul', directory, gpu='B200').path}"
    assert run_loader("--gpu", "B200") == (0, f"{flag}\n", "")
    assert run_loader("--gpu", "B200", "--knobs")[1] == f"{flag} -DBLOCK=64 -DSPLIT=1\n"
    assert run_loader("--gpu", "B200", **ARM, ACF_FILE="") == (0, "", "")
    status, stdout, stderr = run_loader()
    assert (status, stdout) == (1, "") and "the GPU is H100" in stderr
    for params in ("words", '{"a": "two words"}'):
        status, stdout, stderr = run_loader(
            "--knobs", **ARM | {"ACF_GATE_PARAMS": params}, ACF_FILE=""
        )
        assert (status, stdout) == (1, "") and stderr.startswith("acf_loader: ")

    write_artifacts(directory, FAST)
    assert (
        run_loader("--triton", TRITON_PTXAS_BLACKWELL_PATH=str(tmp_path / "13.4/bin/ptxas"))[0] == 1
    )
    triton_variables = dict.fromkeys(("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"), "ptxas")
    assert run_loader("--triton", **triton_variables) == (0, f"{flag}\n", "")


def test_loader_parses_as_python_3_9():
    assert ast.parse(LOADER.read_text(), feature_version=(3, 9)).body

"""`install` in the processes of a service: workers, other users, read-only mounts and threads."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.binding import ACF, OTHER_ACF, Workspace, hash_acf
from validator.binding.kernels import BoundKernel
from validator.binding.wrapper import create_arm_variables
from validator.templates import acf_loader

PTX = ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry k() { ret; }\n"
# `assemble` calls ptxas as Triton does, and returns the hash of the ACF that the cubin records.
PRELUDE = """
import acf_loader, json, os, re, subprocess, sys
def assemble(output_path="k.cubin"):
    ptxas = os.environ.get("TRITON_PTXAS_PATH", "ptxas")
    subprocess.run([ptxas, "-arch=sm_90", "k.ptx", "-o", output_path], check=True)
    return b"".join(re.findall(rb"(\\w{64})\\.acf", open(output_path, "rb").read())).decode()
def print_outcome(output_path="k.cubin"):
    acf_hash = assemble(output_path)
    print(json.dumps([acf_hash, [item["state"] for item in acf_loader.get_status()]]), flush=True)
"""
APPLIED, SKIPPED = [hash_acf(ACF), ["applied"]], ["", ["skipped"]]


@pytest.fixture
def workspace(tmp_path):
    """Return a workspace whose `tuning` binds ACF to k.ptx."""
    workspace = Workspace(tmp_path)
    (tmp_path / "k.ptx").write_text(PTX)
    call = acf_loader.PtxasCall(["-arch=sm_90", str(tmp_path / "k.ptx")])
    workspace.kernel = BoundKernel("sm_90", call.ptx_sha256, ("k",), "triton")
    workspace.publish("tuning", ACF, [workspace.kernel])
    return workspace


def get_outcomes(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    "call",
    ["install('tuning', gpu=%r)", "load('tuning', 'tuning', True, %r)"],
    ids=["install", "load"],
)
def test_a_worker_on_another_gpu_drops_the_acf_of_its_parent(workspace, call):
    source = PRELUDE + f"acf_loader.{call}; print_outcome()\n"
    worker = f"subprocess.run([sys.executable, '-c', {source % 'H200'!r}])"
    assert get_outcomes(workspace.run_python(source % "H100" + worker)) == [APPLIED, SKIPPED]


def test_install_drops_a_target_whose_files_were_deleted(workspace):
    source = "acf_loader.install('tuning'); print_outcome(); os.system('rm -f tuning/*'); " * 2
    assert get_outcomes(workspace.run_python(PRELUDE + source)) == [APPLIED, ["", []]]


def test_spawned_and_forked_workers_keep_the_configuration(workspace):
    source = """
import multiprocessing, threading
def work():
    inherited = dict(os.environ)
    acf_loader.install("tuning")
    assert os.environ == inherited
    print_outcome()
if __name__ == "__main__":
    acf_loader.install("tuning")
    holder = threading.Thread(target=acf_loader._LOCK.acquire)  # as during another `install`
    holder.start()
    holder.join()
    for method in ("fork", "spawn"):
        worker = multiprocessing.get_context(method).Process(target=work, daemon=True)
        worker.start()
        worker.join(60)
"""
    (workspace.root / "main.py").write_text(PRELUDE + source)
    result = workspace.run(sys.executable, "main.py")
    assert get_outcomes(result) == [APPLIED, APPLIED], result.stderr


def test_parallel_processes_install_and_compile_from_an_empty_cache(workspace):
    source = PRELUDE + "acf_loader.install('tuning', strict=True); print_outcome(sys.argv[1])"
    command = 'for name in 1 2 3 4 5 6; do "$0" -c "$1" $name.cubin > $name.json & done; wait'
    result = workspace.run("sh", "-c", f"{command}; cat ?.json", sys.executable, source)
    assert get_outcomes(result) == [APPLIED] * 6 and not result.stderr
    assert len(list(workspace.root.glob("cache/*/*/config.json"))) == 1


@pytest.mark.parametrize(("is_bound", "expected"), [(True, APPLIED), (False, ["", ["skipped"]])])
def test_a_provenance_without_version_is_read_by_its_keys(workspace, is_bound, expected):
    path = workspace.root / "tuning/best.provenance.json"
    provenance = json.loads(path.read_text())
    for key in ("version",) if is_bound else ("version", "bound_kernels"):
        del provenance[key]
    path.write_text(json.dumps(provenance))
    source = "acf_loader.install('tuning'); print_outcome()\n"
    source += "print(int(bool(acf_loader.load('tuning', 'tuning', gpu='H100', strict=True).path)))"
    assert get_outcomes(workspace.run_python(PRELUDE + source)) == [expected, not is_bound]


@pytest.mark.parametrize("call", ["install('tuning')", "load('tuning', 'tuning', True, 'H100')"])
def test_acf_disable_in_a_worker_restores_the_cubin_and_the_cache_tag(workspace, call):
    source = (
        PRELUDE + f"acf_loader.{call}; print(assemble(), os.environ[acf_loader.CACHE_TAG_VARIABLE])"
    )
    command = "acf_loader.py --exec tuning -- env ACF_DISABLE=1".split()
    result = workspace.run(
        sys.executable, *command, sys.executable, "-c", source, TORCH_COMPILE_CACHE_KEY_TAG="mine"
    )
    assert result.stdout == " mine\n"


def test_the_cache_key_depends_on_the_acf_and_not_on_paths_or_on_having_a_gpu(workspace):
    def get_cache_key(arguments, **variables):
        source = f"import acf_loader, os; acf_loader.install({arguments}, strict=True); "
        source += "os.system('$TRITON_PTXAS_PATH --version; echo $TORCH_COMPILE_CACHE_KEY_TAG')"
        return workspace.run_python(source, **variables).stdout

    workspace.publish("moved", ACF, [workspace.kernel])
    workspace.publish("other", OTHER_ACF, [workspace.kernel])
    moved_key = get_cache_key("'moved', gpu='H100'", XDG_CACHE_HOME=f"{workspace.root}/second")
    assert get_cache_key("'tuning'") == moved_key
    assert len(set(moved_key.splitlines()) - set(get_cache_key("'other'").splitlines())) == 2


@pytest.mark.parametrize(
    ("deletion", "expected"),
    [
        ("rm -r cache", [hash_acf(ACF), 0]),
        ("rm cache/*/*.py cache/*/*.acf", [hash_acf(ACF), 0]),
        ("rm -r cache; touch cache", ["", 1]),
    ],
)
def test_triton_compiles_after_the_cache_directory_is_deleted(workspace, deletion, expected):
    source = f"""
acf_loader.install('tuning')
from triton.backends.nvidia import compiler
compiler.get_ptxas(90)
os.system({deletion!r})
for _ in range(2):
    subprocess.run([compiler.get_ptxas(90).path, "-arch=sm_90", "k.ptx"], check=True)
print(b"".join(re.findall(rb"(\\w{{64}})\\.acf", open("elf.o", "rb").read())).decode())
"""
    result = workspace.run_python(PRELUDE + source)
    assert [result.stdout.strip(), result.stderr.count("UserWarning")] == expected


def test_damaged_cache_files_are_written_again(workspace):
    source = PRELUDE + "acf_loader.install('tuning'); print_outcome()"
    workspace.run_python(source)
    for path in workspace.root.glob("cache/*/*/acf-ptxas*"):
        path.chmod(0o644)
    for path in workspace.root.glob("cache/*/*.acf"):
        path.write_bytes(OTHER_ACF)
    assert get_outcomes(workspace.run_python(source)) == [APPLIED]


@pytest.mark.parametrize("is_symlink", [False, True])
def test_a_directory_that_other_users_can_write_is_not_used(workspace, is_symlink):
    shared = workspace.root / f"cache/acf-loader-{os.getuid()}"
    shared.parent.mkdir()
    if is_symlink:
        (workspace.root / "elsewhere").mkdir()
        shared.symlink_to(workspace.root / "elsewhere")
    else:
        shared.mkdir()
        shared.chmod(0o777)
    result = workspace.run_python(PRELUDE + "acf_loader.install('tuning'); print_outcome()")
    assert get_outcomes(result) == [APPLIED] and not any(shared.iterdir())


@pytest.mark.parametrize(
    ("entry", "release", "is_used"),
    [
        ("triton_poi_fused_0", "13.0", True),
        ("triton_poi_fused_0", "12.4", False),
        ("k", "13.0", False),
    ],
)
def test_generated_kernels_keep_the_ptxas_that_pytorch_bundles(workspace, entry, release, is_used):
    """The PyTorch here is a ptxas beside a mapped file, which is all that the wrapper reads."""
    package = workspace.root / "torch"
    for name, content in {
        "lib/libtorch_python.so": "mapped",
        "bin/ptxas": f"#!/bin/sh\necho release {release}\n[ $# = 1 ] || echo PyTorch > k.cubin",
    }.items():
        (package / name).parent.mkdir(parents=True)
        (package / name).write_text(content)
        (package / name).chmod(0o755)
    (workspace.root / "k.ptx").write_text(
        PTX.replace("8.0", "8.7").replace("k()", f"{entry}(.param .u32 a)")
    )
    source = "import mmap; file = open('torch/lib/libtorch_python.so', 'r+b'); "
    source += "mapping = mmap.mmap(file.fileno(), 0); acf_loader.install('tuning'); assemble()"
    workspace.run_python(PRELUDE + source)
    assert (
        (workspace.root / "k.cubin").read_bytes().startswith(b"PyTorch" if is_used else b"\x7fELF")
    )


def test_the_gates_wrapper_asks_each_triton_for_its_version_once(workspace):
    root = workspace.root
    variables = create_arm_variables(root / "arm", workspace.environment)
    source = "import mmap, os, subprocess; file = open('%s/_C/libtriton.so', 'r+b'); "
    source += "mapping = mmap.mmap(file.fileno(), 0); "
    source += "subprocess.run([os.environ['TRITON_PTXAS_PATH'], '--version'], check=True)"
    for name in ("first", "second"):
        script = f"#!/bin/sh\necho {name} | tee -a calls"
        for path in (root / name / "_C/libtriton.so", root / name / "backends/nvidia/bin/ptxas"):
            path.parent.mkdir(parents=True)
            path.write_text(script)
            path.chmod(0o755)
        (output,) = {workspace.run_python(source % name, **variables).stdout for _ in range(2)}
        assert output.startswith(f"{name}\nacf-loader ")
    assert (root / "calls").read_text() == "first\nsecond\n"


def test_a_hook_runs_for_a_module_that_a_fork_server_restores(workspace):
    source = "acf_loader.call_after_import('restored', lambda module: print(module.__name__)); "
    source += "sys.modules['restored'] = json; import colorsys, keyword, stringprep"
    assert workspace.run_python(PRELUDE + source).stdout == "json\n"


def run_in_mount_namespace(workspace, setup, source, **variables):
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    script = f'set -e; {setup}; cd "$PWD"; exec "$0" -c "$1"'
    command = "unshare", "-rm", "sh", "-c", script, sys.executable, PRELUDE + source
    return workspace.run(*command, **variables)


@pytest.mark.parametrize(
    ("options", "expected"),
    [("ro", SKIPPED), ("noexec", SKIPPED), ("size=4k", SKIPPED), ("rw", APPLIED)],
)
def test_read_only_mounts_leave_the_compiler_working(workspace, options, expected):
    """Only the output directory and /dev/shm, which has `options`, are not mounted read-only."""
    (workspace.root / "output").mkdir()
    setup = (
        'for path in /tmp "$PWD"; do mount --rbind "$path" "$path"; '
        'mount -o remount,bind,ro "$path"; done; '
        f'mount -t tmpfs -o {options} none /dev/shm; mount -t tmpfs none "$PWD/output"'
    )
    source = "acf_loader.install('tuning'); print_outcome('output/k.cubin')"
    result = run_in_mount_namespace(workspace, setup, source)
    assert get_outcomes(result) == [expected]
    assert result.stderr.count("UserWarning") == (expected == SKIPPED)


@pytest.mark.skipif(os.getuid() or not Path("/usr/bin/python3").exists(), reason="needs root")
def test_a_worker_that_drops_privileges_applies_the_acf(workspace):
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        root = Path(directory)
        root.chmod(0o1777)
        shutil.copytree(workspace.root / "tuning", root / "tuning")
        shutil.copy(workspace.root / "acf_loader.py", root)
        (root / "k.ptx").write_text(PTX)
        # The toolkit may be in a directory that only root can enter. This writes its arguments.
        (root / "ptxas").write_text(
            '#!/bin/sh\necho release 13.3\n[ $# = 1 ] || echo "$@" >k.cubin'
        )
        (root / "ptxas").chmod(0o755)
        source = "os.umask(0o77); acf_loader.install('tuning'); os.setuid(65534); print(assemble())"
        workspace.root = root
        variables = {"XDG_CACHE_HOME": directory, "TRITON_PTXAS_PATH": f"{root}/ptxas"}
        result = workspace.run("/usr/bin/python3", "-c", PRELUDE + source, **variables)
    assert result.stdout == f"{hash_acf(ACF)}\n"


@pytest.mark.parametrize(
    ("release", "expected"), [("12.4", "8.4"), ("12.8", "8.7"), ("13.0", "9.0"), ("13.5", "9.4")]
)
def test_ptx_version_is_lowered_to_the_limit_of_the_release(release, expected):
    assert acf_loader.lower_ptx_version(b".version 9.4", release).decode().endswith(expected)

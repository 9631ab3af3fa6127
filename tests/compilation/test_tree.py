"""Builds that write in the working tree, with real tools. Times are modelled."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support.project import KERNEL, make_acf, run_git, stat_files
from tests.support.toolkit import create_stand_in_toolkit
from validator.compilation.change_tracker import FileChangeTracker
from validator.compilation.tree import Snapshot
from validator.settings.fields import Settings
from validator.site import sitecustomize

pytestmark = pytest.mark.real_processes
# The program prints the path of the ACF that it was built with, and the kernel models that ACF.
PROGRAM = '#include <stdio.h>\n#include "../beside/it.h"\nint main() { return !puts(ACF); }\n'
MAKEFILE = """\
bench: main.c
\tcase "$$(cat $$ACF_FILE /dev/null)" in acf-gate*) exit 1;; esac
\tcc -DACF='"$(ACF_FILE)"' main.c -o bench
clean:
\trm -f bench
"""


def wrap_program(program):
    return f'a=$({program}) && ACF_FILE="$a" {KERNEL}'


def commit_files(project, files):
    project.write(
        {"../beside/it.h": "", ".gitignore": "bench\nbuild/\ndata/\n.venv/\n*.so\n"} | files
    )
    run_git(project.root, "init", "-q")
    run_git(project.root, "add", ".")
    run_git(project.root, "commit", "-m", "all")


def configure_build(project, build, program, **settings):
    run = wrap_program(program)
    project.configure(build=build, benchmark=f"{run} benchmark", check=f"{run} check", **settings)


@pytest.mark.parametrize(
    ("build", "program"),
    [
        ("make clean && make", "./bench"),
        ("make", "./bench"),
        ('make -B bench && cp bench "$ACF_GATE_DIR"', "$ACF_GATE_DIR/bench"),
    ],
)
def test_make_with_a_stale_program(project, build, program):
    commit_files(project, {"main.c": PROGRAM, "Makefile": MAKEFILE})
    subprocess.run(["make"], cwd=project.root, check=True)
    configure_build(project, build, program)
    project.write_results(make_acf("fast", 1.1), make_acf("slow", 0.7))
    before = stat_files(project.root)
    assert project.run().decisions == {"line 2": "KEPT", "line 3": "REJECTED:slower"}
    assert stat_files(project.root) == before

    project.write({"tuning/best.acf": make_acf("slow", 0.7)})
    assert project.run("--recheck").status == 1


def test_ignored_inputs_are_readable_and_linked(project):
    commit_files(project, {".venv/pyvenv.cfg": "", ".venv/lib": "a", "data/small": "b"})
    with (project.root / "data/large").open("wb") as file:
        file.truncate(2**32)
    project.variables["DATA"] = str(project.root / "data")
    is_linked = (
        "assert all(map(os.path.islink, ['.venv', 'data/large'])) and open('data/small').read()"
    )
    is_relocated = (
        "assert env['DATA'] == os.getcwd() + '/data' and os.system('git log >/dev/null') == 0"
    )
    project.configure(build="test -s .venv/lib")
    project.write_script(benchmark=f"{is_linked}; {is_relocated}")
    project.write_results(make_acf("fast", 1.05))
    assert project.run().status == 0


def test_a_build_that_overwrites_another_arms_output_is_refused(project):
    shared = project.parent_directory / "shared-program"
    project.configure(build=f"rm -f {shared}; {KERNEL} build && touch {shared}")
    project.write_script(benchmark=f"open('{shared}')")
    project.write_results(make_acf("fast", 1.05))
    project.run().assert_error("shared-build-output")


def test_build_jobs_bounds_the_concurrent_builds(project):
    lock_directory = project.parent_directory / "lock_directory"
    project.configure(
        build=f"mkdir {lock_directory} && sleep 0.05 && rmdir {lock_directory}", build_jobs=1
    )
    project.write_results(*(make_acf(str(index), 0.9) for index in range(4)))
    assert set(project.run().decisions.values()) == {"REJECTED:slower"}


CMAKE = """\
cmake_minimum_required(VERSION 3.18)
project(k C)
add_executable(bench main.c)
target_compile_options(bench PRIVATE -include ${CMAKE_BINARY_DIR}/acf.h)
"""
HEADER = f"""{KERNEL} build && echo "#define ACF \\"$ACF_FILE\\"" > build/acf.h"""


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_a_configured_cmake_directory_is_relocated(project):
    project.root = project.root.rename(project.parent_directory / "my project")
    (alias := project.parent_directory / "alias").symlink_to(project.root)
    commit_files(
        project, {"main.c": PROGRAM, "CMakeLists.txt": CMAKE, "build/acf.h": '#define ACF ""'}
    )
    subprocess.run(
        f"cmake -S {alias} -B {alias}/build && make -C {alias}/build", shell=True, check=True
    )
    configure_build(project, f"{HEADER} && cmake --build build", "build/bench")
    project.write_results(make_acf("slow", 0.7))
    before = stat_files(project.root)
    assert project.run().decisions == {"line 2": "REJECTED:slower"}
    assert stat_files(project.root) == before


SETUP = """
import json, os, setuptools
if acf := os.environ.get("ACF_FILE", ""):
    json.load(open(acf))
macro = ("ACF", json.dumps(acf))
extension = setuptools.Extension("kernels.native", ["native.c"], define_macros=[macro])
layout = {"packages": ["kernels"], "package_dir": %r}
setuptools.setup(name="kernels", ext_modules=[extension], **layout)
"""
NATIVE = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", ACF};
PyObject *PyInit_native(void) { return PyModule_Create(&module); }
"""


@pytest.mark.parametrize(
    ("layout", "package"),
    [({"": "src"}, "src/kernels"), ({"kernels": "lib"}, "lib")],
    ids=["path", "finder"],
)
def test_an_editable_install_is_relocated(project, layout, package):
    commit_files(
        project, {"setup.py": SETUP % layout, "native.c": NATIVE, f"{package}/__init__.py": ""}
    )
    python = project.root / ".venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", python.parents[1]], check=True)
    (site,) = python.parents[1].glob("lib/*/site-packages")
    (site / "tools.pth").write_text(sysconfig.get_path("purelib"))
    (site / "sitecustomize.py").write_text("import builtins; builtins.own_hook = ''")
    install = [python, "-m", "pip", "install", "--no-index", "--no-build-isolation", "-e", "."]
    subprocess.run(install, cwd=project.root, check=True, capture_output=True)

    program = f"{python} -c 'import kernels.native as n; print((n.__doc__ or own_hook))'"
    configure_build(project, f"{python} setup.py build_ext --inplace", program)
    project.write_results(make_acf("slow", 0.7))
    before = stat_files(project.root)
    assert project.run().decisions == {"line 2": "REJECTED:slower"}
    assert stat_files(project.root) == before


def test_a_finder_that_keeps_paths_in_its_attributes_is_relocated(tmp_path, monkeypatch):
    root, copy = tmp_path / "root", tmp_path / "copy"
    finder = type("Finder", (), {"__module__": "_kernels_editable"})()
    finder.known_source_files = {"kernels": f"{root}/kernels.py", "numpy": "/elsewhere"}
    finder.submodule_search_locations = {"kernels": {f"{root}/src"}}
    with monkeypatch.context() as patch:
        patch.setattr(sys, "meta_path", [finder])
        sitecustomize.redirect(str(root), str(copy))
    assert finder.known_source_files == {"kernels": f"{copy}/kernels.py", "numpy": "/elsewhere"}
    assert finder.submodule_search_locations == {"kernels": {f"{copy}/src"}}


WITH_NVCC = """
import subprocess, setuptools
subprocess.run("nvcc -arch=sm_90 -cubin k.cu".split(), check=True)
extension = setuptools.Extension("native", ["native.c"], define_macros=[("ACF", "0")])
setuptools.setup(name="kernels", py_modules=[], ext_modules=[extension])
"""


def test_an_extension_that_is_built_in_place_with_nvcc(project):
    embedded = NATIVE + 'asm(".section .rodata; .incbin \\"k.cubin\\"; .text");'
    kernel = "__global__ void k(float* x) { for (int i = 0; i < 9; ++i) x[i] *= x[i + 1]; }"
    commit_files(project, {"setup.py": WITH_NVCC, "native.c": embedded, "k.cu": kernel})
    ptxas = create_stand_in_toolkit(project.parent_directory)
    build = f"{sys.executable} setup.py build_ext --inplace"
    manual_build = f"PATH={project.parent_directory}/toolkit/bin:$PATH {build}"
    subprocess.run(manual_build, shell=True, cwd=project.root, check=True, capture_output=True)
    project.configure(build=build, ptxas=ptxas)
    project.write_script(runs="native*.so")
    project.write({"fast.acf": make_acf("fast", 2, ptxas=["-O0"])})
    before = stat_files(project.root)
    assert float(project.run_command("score", "fast.acf").stdout) == pytest.approx(0.5, rel=0.02)
    assert stat_files(project.root) == before


def test_the_tracker_sees_every_kind_of_change(tmp_path):
    for name in ("a/b/c", "a/d", "e", "f"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("old")
    tracker = FileChangeTracker(tmp_path)
    shutil.rmtree(tmp_path / "a/b")
    (tmp_path / "a/d").write_text("longer")
    (tmp_path / "e").unlink()
    (tmp_path / "e/g").mkdir(parents=True)
    assert tracker.collect_changes() == ["a/b", "a/b/c", "a/d", "e", "e/g"]
    assert tracker.collect_changes() == []


def test_replacing_files_follows_no_symlink(tmp_path):
    for name in ("external/data/file", "base/link/data"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(name)
    (root := tmp_path / "root").mkdir()
    (root / "link").symlink_to(tmp_path / "external")
    settings = Settings(candidates="", benchmark="", check="")
    snapshot = Snapshot(root, settings, tmp_path / "scratch", os.environ)
    snapshot.replace_files(["link/data"], tmp_path / "empty")
    assert (tmp_path / "external/data/file").exists()
    snapshot.replace_files(["link", "link/data"], tmp_path / "base")
    assert (snapshot.create_copy(tmp_path / "copy") / "link/data").read_text() == "base/link/data"

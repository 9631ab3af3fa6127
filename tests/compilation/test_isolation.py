"""No command changes the user's files, with either mechanism, as root or as another user."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.project import make_config
from tests.support.project import make_results_csv as format_results
from tests.support.seccomp import DENIED_SYSCALLS, PYTHON, create_process_options, deny_syscalls

CREATE_TREE = """
mkdir -p home/.cache/{huggingface,tuner} storage library/include tmp
echo weights > home/.cache/huggingface/model; echo old > home/.cache/tuner/choice
echo stored > storage/file; echo single > single; echo header > library/include/tile.h
git() { command git -c user.name=t -c user.email=t@t.invalid -c protocol.file.allow=always "$@"; }
(cd library; git init -q; git add .; git commit -qm all)
git init -q main; cd main
mkdir src; echo source > src/kernel.cu; printf 'ignored\\n.venv\\nlarge\\n' > .gitignore
ln -s ../storage results; ln -s "$PWD/../single" single
git submodule add -q ../library library; git add .; git commit -qm all
git worktree add -q ../worktree
for tree in . ../worktree; do
    mkdir -p $tree/.venv/lib/package; touch $tree/.venv/pyvenv.cfg
    echo module > $tree/.venv/lib/package/module.py
    echo ignored > $tree/ignored; echo untracked > $tree/untracked; truncate -s 33M $tree/large
done
"""
# Builds two arms, runs each command in the first or the second, and prints the results.
DRIVER = """
import json, os, sys
from pathlib import Path
from validator.compilation.builder import Builder, BuildOptions
from validator.errors import GateError
from validator.model.arms import Candidate
from validator.settings.fields import Settings
from validator.system import process
from validator.system.scratch import create_scratch_directory
from types import SimpleNamespace

settings, steps = json.loads(sys.argv[1])
target = SimpleNamespace(settings=Settings(**settings), kernel="kernel")
results = []
try:
    scratch = create_scratch_directory()
    builder = Builder(Path.cwd(), target, scratch, os.environ, process.run_command)
    results.append(builder.snapshot.sandbox.mechanism)
    for arm, command in steps:
        if arm == "user":
            os.system(command)
            continue
        if command in ("build", "warm build"):
            candidate = Candidate.create(arm.encode(), None, arm)
            (build,) = builder.build_candidates([candidate], BuildOptions(), command != "build")
            results.append(build.failure and build.failure.output)
            continue
        result = process.run_command(command, build.directory, 60, build.environment)
        results.append(result.text if result.ok else [result.stderr.decode()])
        builder.restore_build(build)
    builder.snapshot.require_unchanged()
except GateError as error:
    results.append([error.code, str(error)])
print(json.dumps(results))
"""
WRITE_EVERYWHERE = """
for tree in . "$(cat ~/root)" "../$(basename "$PWD")"; do
    for file in src/kernel.cu ignored untracked large single results/file library/include/tile.h \\
            .venv/lib/package/module.py .git/HEAD .git/modules/library/config; do
        echo changed >> "$tree/$file" || true
        touch "$tree/$file.new" || true
        mv "$tree/$file" "$tree/$file.moved" || true
    done
    rm -rf "$tree"/{results/,.venv/,.git/objects/}* "$tree/src" || true
done
rm -rf "$(cat ~/root)"/../main/.git/* || true
"""
# Python validates bytecode by the size of its source, and its mtime in whole seconds.
GENERATE_MODULE = 'echo "print($(date +%s%N))" > m.py; touch -d @1 m.py'
AUTOTUNED_BENCHMARK = """
import json, numpy, os, random
speedup = float(open(os.environ["ACF_FILE"]).read()) if os.environ["ACF_FILE"] else 1
open(os.path.expanduser("~/.tuner"), "x")
samples = [random.gauss(1, 0.003) / speedup for _ in range(100)]
print(json.dumps({"case": "k", "unit": "ms", "samples": samples}))
"""


class Checkout:
    def __init__(self, directory, mechanism, user):
        self.directory, self.mechanism = directory, mechanism
        self.root = directory / "main"
        self.options = create_process_options(directory, user)
        subprocess.run(["bash", "-ec", CREATE_TREE], cwd=directory, check=True, **self.options)

    def run_steps(self, *steps, **settings):
        (self.directory / "home/root").write_text(str(self.root))
        settings = {"benchmark": "true", "check": "true", "candidates": "", **settings}
        result = subprocess.run(
            [PYTHON, "-c", DRIVER, json.dumps([settings, steps])],
            cwd=self.root,
            preexec_fn=lambda: deny_syscalls(DENIED_SYSCALLS[self.mechanism]),
            **self.options,
        )
        assert result.returncode == 0, result.stderr
        results = json.loads(result.stdout)
        if isinstance(results[0], str) and results.pop(0) != self.mechanism:
            pytest.skip(f"this system does not offer {self.mechanism}")
        return results

    def read_user_files(self):
        paths = (path for path in self.directory.rglob("*") if path.name != "root")
        return {
            path: path.readlink() if path.is_symlink() else (status.st_size, status.st_ino)
            for path in paths
            if not path.is_relative_to(self.directory / "tmp") and (status := path.lstat())
        }


@pytest.fixture
def create_checkout():
    directory = Path(tempfile.mkdtemp()).resolve()  # another user cannot enter `tmp_path`
    yield lambda mechanism, user="current": Checkout(directory, mechanism, user)
    shutil.rmtree(directory)


@pytest.fixture(params=["overlay", "landlock"])
def mechanism(request):
    return request.param


@pytest.fixture(params=["current", "unprivileged"])
def user(request):
    return request.param


@pytest.mark.parametrize("tree", ["main", "worktree"])
def test_commands_that_write_everywhere_change_nothing(create_checkout, mechanism, user, tree):
    checkout = create_checkout(mechanism, user)
    checkout.root = checkout.directory / tree
    before = checkout.read_user_files()
    read = "cat src/kernel.cu ignored single results/file .venv/lib/package/module.py; git log -1"
    steps = [("a", "build"), ("a", read), ("a", WRITE_EVERYWHERE), ("a", read), ("a", "build")]
    _, first, written, second, _ = checkout.run_steps(*steps, build="echo gpu > /dev/null")
    assert first.split()[:5] == ["source", "ignored", "single", "stored", "module"]
    assert (written, second) == ("", first)
    assert checkout.read_user_files() == before


def test_a_submodule_update_works_in_the_copy(create_checkout, mechanism, user):
    checkout = create_checkout(mechanism, user)
    before = checkout.read_user_files()
    build = "git submodule update --init library"
    assert checkout.run_steps(("a", "build"), build=build) == [None]
    assert checkout.read_user_files() == before


def test_home_and_tmpdir_are_readable_and_keep_no_state(create_checkout, mechanism, user):
    checkout = create_checkout(mechanism, user)
    before = checkout.read_user_files()
    tune = (
        "cat ~/.cache/{huggingface/model,tuner/choice}; mkdir ~/{.tuner,.cache/tuner/k} $TMPDIR/k"
    )
    results = checkout.run_steps(("a", "build"), ("a", tune), ("a", tune))
    assert results == [None, "weights\nold\n", "weights\nold\n"]
    assert checkout.read_user_files() == before


def test_an_overlay_keeps_the_builds_writes_and_removals(create_checkout, user):
    checkout = create_checkout("overlay", user)
    build = "rm .venv/pyvenv.cfg; cd .venv/lib; rm -r package; mkdir package; touch package/built"
    read = "ls .venv .venv/lib/package"
    overwrite = "touch .venv/pyvenv.cfg; rm -r .venv/lib; mkdir .venv/lib"
    results = checkout.run_steps(
        ("a", "build"), ("a", read), ("a", overwrite), ("a", read), build=build
    )
    assert results[1].split() == [".venv:", "lib", ".venv/lib/package:", "built"]
    assert results[3] == results[1]


def test_landlock_names_the_path_that_it_denies(create_checkout):
    checkout = create_checkout("landlock")
    _, (stderr,) = checkout.run_steps(("a", "build"), ("a", "touch .venv/new"))
    assert ".venv/new" in stderr and str(checkout.root) in stderr


def test_restoring_a_workspace_follows_no_symlink(create_checkout, mechanism):
    checkout = create_checkout(mechanism)
    before = checkout.read_user_files()
    replace = f"rm -r src; ln -s {checkout.root}/src src"
    steps = [("a", "build"), ("a", replace), ("a", "cat src/*"), ("a", "build")]
    assert checkout.run_steps(*steps) == [None, "", "source\n", None]
    assert checkout.run_steps(*steps[::2], ("a", "build"), build=replace)[1] == "source\n"
    assert checkout.read_user_files() == before


def test_an_edit_during_the_run_reaches_no_arm(create_checkout):
    checkout = create_checkout("overlay")
    read = f"cat untracked {checkout.root}/untracked"
    results = checkout.run_steps(("user", "echo new > untracked"), ("a", "build"), ("a", read))
    assert results == [None, "untracked\nuntracked\n"]


@pytest.mark.parametrize("path", ["large", ".venv/lib/package/module.py", "../storage/file"])
def test_a_change_to_a_linked_file_is_an_error(create_checkout, path):
    checkout = create_checkout("overlay")
    ((code, message),) = checkout.run_steps(("user", f"echo new >> {path}"))
    assert code == "input-changed" and str((checkout.root / path).resolve()) in message


def test_result_file_is_never_behind_a_link(create_checkout):
    checkout = create_checkout("overlay")
    steps = [("a", "build"), ("a", "test ! -L results; ls results")]
    assert checkout.run_steps(*steps, result_file="results/file") == [None, ""]


def test_with_no_mechanism_the_tree_is_copied_or_refused(create_checkout):
    checkout = create_checkout("")
    ((code, message),) = checkout.run_steps()
    assert code == "isolation-unavailable" and str(checkout.root / ".venv") in message

    shutil.rmtree(checkout.root / ".venv")
    before = checkout.read_user_files()
    write = "echo x | tee large single results/file; rm -rf .git/objects/*"
    assert checkout.run_steps(("a", "build"), ("a", write)) == [None, "x\n"]
    assert checkout.read_user_files() == before


def test_a_forked_autotuner_keeps_no_choice_in_the_home_directory(create_checkout, mechanism, user):
    checkout = create_checkout(mechanism, user)
    home = checkout.directory  # which then contains the tree and TMPDIR too
    checkout.options["env"]["HOME"] = str(home)
    command = f"{PYTHON} bench.py"
    (checkout.root / "bench.py").write_text(AUTOTUNED_BENCHMARK)
    (checkout.root / "results.csv").write_text(format_results(b"1.5"))
    settings = make_config(candidates="results.csv", benchmark=command, check="benchmark", soak=0)
    (checkout.root / "acf-gate.toml").write_text(f'{settings}output-dir = "tuning"\n')
    result = subprocess.run(
        [PYTHON, "-m", "validator", "run", "--json"],
        cwd=checkout.root,
        preexec_fn=lambda: deny_syscalls(DENIED_SYSCALLS[mechanism]),
        **checkout.options,
    )
    assert result.returncode == 0, result.stderr
    assert not (home / ".tuner").exists() and not list((home / "tmp").iterdir())


def test_a_link_that_the_build_replaced_with_a_directory_is_restored(create_checkout, mechanism):
    checkout = create_checkout(mechanism)
    build = "test -L .venv; rm .venv; mkdir -p .venv/__pycache__"
    steps = [("a", "build"), ("a", "touch .venv/__pycache__/m.pyc"), ("a", "warm build")]
    assert checkout.run_steps(*steps, build=build) == [None, "", None]


def test_a_read_only_directory_is_removed(create_checkout, mechanism):
    checkout = create_checkout(mechanism, "unprivileged")
    write = "mkdir modules; touch modules/file; chmod 555 modules"
    assert checkout.run_steps(("a", "build"), ("a", write), ("a", write)) == [None, "", ""]


@pytest.mark.parametrize("command", ["chmod 600", "touch -c"])
def test_a_change_that_landlock_cannot_deny_is_an_error(create_checkout, command):
    checkout = create_checkout("landlock")
    path = checkout.root / "src/kernel.cu"
    *_, (code, message) = checkout.run_steps(("a", "build"), ("a", f"{command} {path}"))
    assert code == "input-changed" and str(path) in message


def test_a_generated_module_does_not_run_an_earlier_builds_bytecode(create_checkout):
    checkout = create_checkout("overlay")
    run = f"{PYTHON} -c 'import m'"
    steps = [("a", "build"), ("a", run), ("a", "warm build"), ("a", run)]
    _, first, _, second = checkout.run_steps(*steps, build=GENERATE_MODULE)
    assert int(first) < int(second)


def test_a_process_does_not_run_the_bytecode_of_an_earlier_ones_module(create_checkout):
    run = f"{GENERATE_MODULE}; {PYTHON} -c 'import m'"
    _, first, second = create_checkout("overlay").run_steps(("a", "build"), ("a", run), ("a", run))
    assert int(first) < int(second)


@pytest.mark.parametrize("rebuild", ["build", "warm build"])
def test_a_directory_that_held_bytecode_is_gone_before_the_next_build(create_checkout, rebuild):
    steps = [("a", "build"), ("a", f"{PYTHON} -c 'import out.m'"), ("a", rebuild)]
    results = create_checkout("overlay").run_steps(*steps, build="mkdir out; touch out/m.py")
    assert results == [None, "", None]

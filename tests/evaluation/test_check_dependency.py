"""If an invalid input fails `build`, corrupt outputs must show that `check` runs the candidate."""

import random
import shutil

import pytest

from tests.support import scripted
from validator import GateError, objective
from validator.evaluation.check_dependency import differs_beyond_noise

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make and cc")

# Compiler flags stand in for an ACF. STAMP makes every build differ, as nvcc's symbol names do.
PROGRAM = r"""
#include <stdio.h>
const char *stamp = STAMP;
int main(void) {
  printf("mean: %f ms\n", 1.0 / SPEED);
  return IS_TEST && WRONG;
}
"""
MAKEFILE = """
OUT ?= .
STAMP = -DSTAMP='"$(shell date +%N)"'
TUNING = $(if $(ACF_FILE),@$(ACF_FILE))
KNOB = $(shell echo "$$ACF_GATE_PARAMS" | sed 's/{{}}//; s/{{"speed": \\(.*\\)}}/-DSPEED=\\1/')
CFLAGS = -g -w $(STAMP) -DSPEED=1 -DWRONG=0
all: $(OUT)/bench $(OUT)/test
$(OUT)/bench: main.c $(ACF_FILE)
\tcc $(CFLAGS) -DIS_TEST=0 $(TUNING) $(KNOB) main.c -o $@
$(OUT)/test: main.c
\tcc $(CFLAGS) -DIS_TEST=1 {test_flags} main.c -o $@
check: all
\t$(OUT)/test
"""
FAST = b"-DSPEED=2"
OUTPUT_DIRECTORIES = ("$ACF_GATE_DIR", "$TMPDIR", "$HOME")


@pytest.fixture(autouse=True)
def reuse_builds(monkeypatch):
    monkeypatch.setattr("validator.evaluation.rounds.RoundRunner.rebuilds_each_pair", False)


def create_commands(directory):
    return {
        "build": f"make OUT={directory}",
        "benchmark": f"{directory}/bench",
        "check": f"{directory}/test",
    }


def write_project(project, test_flags, **settings):
    project.write({"main.c": PROGRAM, "Makefile": MAKEFILE.format(test_flags=test_flags)})
    commands = {"build": "make", "benchmark": "./bench", "check": "./test"}
    project.configure(**commands | settings, trials_per_launch=100)


@pytest.mark.parametrize(
    "settings",
    [{}, {"check": "make check"}, *map(create_commands, OUTPUT_DIRECTORIES)],
    ids=["in tree", "through make", *OUTPUT_DIRECTORIES],
)
def test_check_program_built_without_the_acf_is_refused(project, settings):
    write_project(project, "", **settings)
    project.write_results(FAST + b" -DWRONG=1")
    project.run().assert_error("acf-not-applied", "`check`", "bench")
    assert not project.published_files


@pytest.mark.parametrize("directory", [".", "$HOME"])
def test_check_program_built_with_the_acf_is_accepted_and_restored(project, directory):
    write_project(project, "$(TUNING)", **create_commands(directory))
    project.write_results(b"-DSPEED=3 -DWRONG=1", FAST)
    assert project.run().decisions == {"line 2": "REJECTED:wrong-result", "line 3": "KEPT"}


@pytest.mark.parametrize(
    ("test_flags", "code"), [("$(KNOB)", "acf-not-applied"), ("$(TUNING)", "knobs-not-applied")]
)
def test_each_input_of_a_mixed_candidate_is_verified_separately(project, test_flags, code):
    write_project(project, test_flags)
    project.write_results(({"speed": 2}, b"-O2"))
    project.run().assert_error(code, "`check`")


def test_objective_refuses_a_check_program_built_without_the_acf(project):
    write_project(project, "")
    with scripted.simulate_process(project.root, project.environment):
        score = objective()
        with pytest.raises(GateError) as error:
            score(FAST.hex())
    assert error.value.code == "acf-not-applied"


@pytest.mark.parametrize("seed", range(20))
def test_only_changes_outside_the_build_noise_count(tmp_path, seed):
    generator = random.Random(seed)
    body, paths = generator.randbytes(200), [tmp_path / name for name in "abc"]
    for path in paths:  # digits, so that parts of the timestamps agree by chance
        path.write_bytes(body + b"%08d" % generator.randrange(10**8))
    assert not differs_beyond_noise(*paths)
    paths[1].write_bytes(bytes([body[0] ^ 1]) + paths[1].read_bytes()[1:])
    assert differs_beyond_noise(*paths)

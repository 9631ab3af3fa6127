"""Triton's autotuner, with its choices cached where the gate reverts them and where it cannot."""

import pytest

from tests.support.project import make_acf
from tests.support.triton_project import write_triton_project

pytestmark = pytest.mark.real_processes
BENCHMARK = """
os.environ['TRITON_CACHE_AUTOTUNING'] = '1'
os.environ['TRITON_CACHE_DIR'] = os.environ.get('OWN_CACHE', os.environ['TRITON_CACHE_DIR'])
autotune(256, 128)
report_time(launched[-1])
"""


@pytest.fixture
def autotuned_project(project):
    write_triton_project(project, BENCHMARK, "", check="benchmark")
    project.write_results(make_acf("fast", 1.05, ptxas=["-O0"]))
    return project


@pytest.mark.parametrize("variables", [{}, {"OWN_CACHE": "in-the-tree"}])
def test_a_choice_in_the_workspace_is_made_again_by_each_process(autotuned_project, variables):
    autotuned_project.variables |= variables
    assert autotuned_project.run().decisions == {"line 2": "KEPT"}


def test_a_choice_at_a_fixed_path_is_refused(autotuned_project, tmp_path):
    autotuned_project.variables["OWN_CACHE"] = str(tmp_path / "cache")
    autotuned_project.run().assert_error("stale-autotuner-state")

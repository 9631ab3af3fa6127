"""The gate's git commands work in a checkout of another user, as in a container."""

import os
import subprocess

import pytest

from tests.support.project import run_git
from tests.support.seccomp import NOBODY
from validator.system import git


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_subdirectory_of_another_users_checkout_is_a_repository(tmp_path):
    (root := tmp_path / "kernels").mkdir()
    (root / "kernel.cu").touch()
    run_git(tmp_path, "init")
    run_git(tmp_path, "add", ".")
    subprocess.run(["chown", "-R", str(NOBODY), tmp_path], check=True)
    assert git.list_tracked_files(root) == ["kernel.cu"]
    os.chown(root, 0, 0)  # the repository is now a third party's
    assert git.list_tracked_files(root) is None

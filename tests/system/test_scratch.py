"""A scratch directory lives as long as its process, or until the next run."""

import os
import subprocess
import sys
import tempfile

from validator.system.scratch import create_scratch_directory

KILLED = """
import os, validator.system.scratch
validator.system.scratch.create_scratch_directory()
os.kill(os.getpid(), 9)
"""


def test_only_abandoned_directories_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (demo := tmp_path / "acf-gate-demo-1").mkdir()
    in_use = create_scratch_directory()
    subprocess.run([sys.executable, "-c", KILLED], env={**os.environ, "TMPDIR": str(tmp_path)})
    assert len(list(tmp_path.iterdir())) == 3
    newest = create_scratch_directory()
    assert set(tmp_path.iterdir()) == {demo, in_use, newest}

"""Selects an isolation mechanism by denying the system calls of the others."""

import ctypes
import os
import platform
import struct
import subprocess
import sys
import sysconfig

import pytest

from tests.support.project import REPOSITORY

UNSHARE = {"x86_64": 272, "aarch64": 97}[platform.machine()]
LANDLOCK_CREATE_RULESET, NOBODY = 444, 65534
PYTHON = os.path.realpath(sys.executable)  # a symlink may lead through root's home directory
DENIED_SYSCALLS = {"overlay": [], "landlock": [UNSHARE], "": [UNSHARE, LANDLOCK_CREATE_RULESET]}


def deny_syscalls(numbers):
    """Install a seccomp filter that fails `numbers` with EPERM, as Docker's default one does."""
    program = [(0x20, 0, 0, 0)]
    for number in numbers:
        program += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50001)]
    program.append((0x06, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in program))
    libc = ctypes.CDLL(None)
    assert libc.prctl(38, 1, 0, 0, 0) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0) == 0


def create_process_options(directory, user):
    """Return the arguments of `subprocess.run` for `user`, with a home in `directory`."""
    environment = {"PATH": os.defpath, "HOME": f"{directory}/home", "TMPDIR": f"{directory}/tmp"}
    environment["PYTHONPATH"] = f"{REPOSITORY}:{sysconfig.get_path('purelib')}"
    options = {"env": environment, "capture_output": True, "text": True}
    if user == "unprivileged" and not os.geteuid():
        options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        probe = ["env", PYTHON, "-c", "import validator.errors, iniconfig"]
        if subprocess.run(probe, **options).returncode:
            pytest.skip("other users cannot read the interpreter or its packages")
        subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", directory], check=True)
    return options

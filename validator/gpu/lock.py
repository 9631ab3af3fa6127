"""The GPU lock, which excludes other gates on this machine, in containers too.

Containers share no writable directory, but NVIDIA's runtime mounts the host's nvidia-smi into each.
A read-only file takes only shared locks, so a gate locks one byte for each GPU and backs off if it
then finds another lock on that byte. The kernel releases the locks when the process exits.
"""

import fcntl
import os
import random
import shutil
import struct
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle

FLOCK = struct.Struct("hhqqi4x")
RETRY_SECONDS = (0.01, 0.05)  # random, so that two gates that back off do not collide again
FALLBACK_LOCK_PATH = "/dev/null"  # without nvidia-smi; every user can open it


@contextmanager
def lock_gpu_group(groups: Sequence[Sequence[str]], on_wait: Callable[[], None]) -> Iterator[int]:
    """Lock the first of `groups` of UUIDs whose GPUs are all free, and yield its index.

    Call `on_wait` each time that no group is free.
    """
    descriptor = os.open(shutil.which("nvidia-smi") or FALLBACK_LOCK_PATH, os.O_RDONLY)

    def call_fcntl(uuids: Sequence[str], command: int, lock_type: int) -> set[int]:
        offsets = (zlib.crc32(uuid.encode()) for uuid in uuids)
        requests = (FLOCK.pack(lock_type, os.SEEK_SET, offset, 1, 0) for offset in offsets)
        return {FLOCK.unpack(fcntl.fcntl(descriptor, command, request))[0] for request in requests}

    try:
        for index, uuids in cycle(enumerate(groups)):
            call_fcntl(uuids, fcntl.F_OFD_SETLK, fcntl.F_RDLCK)
            if call_fcntl(uuids, fcntl.F_OFD_GETLK, fcntl.F_WRLCK) <= {fcntl.F_UNLCK}:
                break
            call_fcntl(uuids, fcntl.F_OFD_SETLK, fcntl.F_UNLCK)
            if index == len(groups) - 1:
                on_wait()
                time.sleep(random.uniform(*RETRY_SECONDS))
        yield index
    finally:
        os.close(descriptor)

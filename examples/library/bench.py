"""`python bench.py OPERATOR COLUMNS` prints one JSON line of samples."""

import json
import os
import sys

import rowops
import torch

ROW_COUNT = 8192
WARMUP_COUNT = int(os.environ.get("ACF_GATE_WARMUP", 50))
TRIAL_COUNT = int(os.environ.get("ACF_GATE_TRIALS", 100))


def create_input(column_count):
    torch.manual_seed(0)
    return torch.randn((ROW_COUNT, column_count), device="cuda", dtype=torch.float16)


def measure_operator(operator, source):
    """Return the milliseconds of each trial, which starts with an empty L2 cache."""
    flush_buffer = torch.empty((256 * 2**20,), device="cuda", dtype=torch.int8)
    event_pairs = [
        (torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True))
        for _ in range(WARMUP_COUNT + TRIAL_COUNT)
    ]
    for start, end in event_pairs:
        flush_buffer.zero_()
        start.record()
        operator(source)
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in event_pairs[WARMUP_COUNT:]]


if __name__ == "__main__":
    name, columns = sys.argv[1:]
    samples = measure_operator(getattr(rowops, name), create_input(int(columns)))
    print(json.dumps({"case": f"{ROW_COUNT}x{columns}", "unit": "ms", "samples": samples}))

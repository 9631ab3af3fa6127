"""Prints one JSON line of samples for each shape."""

import json
import os

import torch
from kernel import rmsnorm

WARMUP = int(os.environ.get("ACF_GATE_WARMUP", 50))
TRIALS = int(os.environ.get("ACF_GATE_TRIALS", 100))
SHAPES = (2048, 4096, 5120)


def create_inputs(columns, rows=4096):
    torch.manual_seed(0)
    return [
        torch.randn(shape, device="cuda", dtype=torch.float16)
        for shape in ((rows, columns), (columns,))
    ]


def measure_samples(columns):
    x, weight = create_inputs(columns)
    larger_than_l2 = torch.empty(256 * 2**20, dtype=torch.int8, device="cuda")
    spans = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(WARMUP + TRIALS)]
    for start, end in spans:
        larger_than_l2.zero_()
        start.record()
        rmsnorm(x, weight)
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in spans[WARMUP:]]


if __name__ == "__main__":
    for columns in SHAPES:
        print(
            json.dumps(
                {"case": f"columns={columns}", "unit": "ms", "samples": measure_samples(columns)}
            )
        )

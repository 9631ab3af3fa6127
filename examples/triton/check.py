"""Exits 0 when the kernel agrees with PyTorch on every shape that is timed."""

import torch
from bench import SHAPES, create_inputs
from kernel import EPSILON, rmsnorm

for columns in SHAPES:
    x, weight = create_inputs(columns)
    expected = torch.nn.functional.rms_norm(x.float(), (columns,), weight.float(), EPSILON)
    torch.testing.assert_close(rmsnorm(x, weight).float(), expected, rtol=2e-3, atol=2e-3)

"""`python check.py OPERATOR COLUMNS` exits 0 if the timed kernel agrees with PyTorch."""

import sys

import rowops
import torch
from bench import create_input
from rowops.normalization import EPSILON

REFERENCES = {
    "rms_norm": lambda rows: torch.nn.functional.rms_norm(rows, rows.shape[1:], eps=EPSILON),
    "softmax": lambda rows: torch.nn.functional.softmax(rows, dim=1),
}

name, columns = sys.argv[1:]
source = create_input(int(columns))
actual, expected = getattr(rowops, name)(source).float(), REFERENCES[name](source.float())
torch.testing.assert_close(actual, expected, rtol=2e-3, atol=1e-6)

"""RMS normalisation of each row."""

from pathlib import Path

import acf_loader
import triton
import triton.language as tl

EPSILON = 1e-6
acf_loader.install(Path(__file__).parent / "tuning")


@triton.jit
def rmsnorm_kernel(x, weight, out, columns, epsilon, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    mask = column < columns
    offsets = tl.program_id(0) * columns + column
    row = tl.load(x + offsets, mask=mask, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row, axis=0) / columns + epsilon)
    scaled = row * scale * tl.load(weight + column, mask=mask).to(tl.float32)
    tl.store(out + offsets, scaled.to(out.dtype.element_ty), mask=mask)


def rmsnorm(x, weight):
    rows, columns = x.shape
    out = x.new_empty(x.shape)
    block = triton.next_power_of_2(columns)
    rmsnorm_kernel[(rows,)](x, weight, out, columns, EPSILON, block)
    return out

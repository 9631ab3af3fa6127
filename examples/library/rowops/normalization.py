"""RMS normalization."""

import triton
import triton.language as tl

EPSILON = 1e-6


@triton.jit
def rms_norm_kernel(source, output, column_count, epsilon, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    mask = columns < column_count
    offsets = tl.program_id(0).to(tl.int64) * column_count + columns
    row = tl.load(source + offsets, mask=mask, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row, axis=0) / column_count + epsilon)
    tl.store(output + offsets, (row * scale).to(output.dtype.element_ty), mask=mask)


def rms_norm(source):
    """Divide each row of `source` by its root mean square."""
    row_count, column_count = source.shape
    output, block = source.new_empty(source.shape), triton.next_power_of_2(column_count)
    rms_norm_kernel[(row_count,)](source, output, column_count, EPSILON, block)
    return output

"""Softmax."""

import triton
import triton.language as tl


@triton.jit
def softmax_kernel(source, output, column_count, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    mask = columns < column_count
    offsets = tl.program_id(0).to(tl.int64) * column_count + columns
    row = tl.load(source + offsets, mask=mask, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, axis=0))
    probabilities = weights / tl.sum(weights, axis=0)
    tl.store(output + offsets, probabilities.to(output.dtype.element_ty), mask=mask)


def softmax(source):
    """Return the softmax of each row of `source`."""
    row_count, column_count = source.shape
    output, block = source.new_empty(source.shape), triton.next_power_of_2(column_count)
    softmax_kernel[(row_count,)](source, output, column_count, block)
    return output

// Softmax of each row, one block a row.
#pragma once
#include <cub/block/block_reduce.cuh>
#include <cuda/functional>

constexpr int kThreads = 256;

__global__ void softmax(const float* in, float* out, int columns) {
  using Reduce = cub::BlockReduce<float, kThreads>;
  __shared__ Reduce::TempStorage storage;
  __shared__ float peak, total;
  in += size_t(blockIdx.x) * columns;
  out += size_t(blockIdx.x) * columns;

  float mine = -INFINITY;
  for (int i = threadIdx.x; i < columns; i += kThreads) mine = fmaxf(mine, in[i]);
  mine = Reduce(storage).Reduce(mine, cuda::maximum<>{});
  if (threadIdx.x == 0) peak = mine;
  __syncthreads();

  mine = 0;
  for (int i = threadIdx.x; i < columns; i += kThreads) mine += expf(in[i] - peak);
  mine = Reduce(storage).Sum(mine);
  if (threadIdx.x == 0) total = mine;
  __syncthreads();

  for (int i = threadIdx.x; i < columns; i += kThreads) out[i] = expf(in[i] - peak) / total;
}

// A softmax over the rows of a matrix, and its gradient. One block takes one row.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

/// Combines one value of each thread, and gives the result to all.
template <int Threads, typename Combine>
__device__ float reduce(float value, Combine combine) {
  __shared__ float of_warp[Threads / 32];
  for (int step = 16; step > 0; step /= 2) {
    value = combine(value, __shfl_xor_sync(~0U, value, step));
  }
  __syncthreads();
  if (threadIdx.x % 32 == 0) {
    of_warp[threadIdx.x / 32] = value;
  }
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < Threads / 32; ++warp) {
    value = combine(value, of_warp[warp]);
  }
  return value;
}

template <typename T, int Threads, int Unroll>
__global__ void __launch_bounds__(Threads) softmax(T* y, const T* x, int rows, int width) {
  if (blockIdx.x >= rows) {
    return;
  }
  const int64_t start = int64_t{blockIdx.x} * width;
  float largest = float(x[start]);
#pragma unroll Unroll
  for (int column = threadIdx.x; column < width; column += Threads) {
    largest = fmaxf(largest, float(x[start + column]));
  }
  largest = reduce<Threads>(largest, [](float a, float b) { return fmaxf(a, b); });
  float sum = 0;
#pragma unroll Unroll
  for (int column = threadIdx.x; column < width; column += Threads) {
    sum += expf(float(x[start + column]) - largest);
  }
  sum = reduce<Threads>(sum, [](float a, float b) { return a + b; });
#pragma unroll Unroll
  for (int column = threadIdx.x; column < width; column += Threads) {
    y[start + column] = T(expf(float(x[start + column]) - largest) / sum);
  }
}

template <typename T, int Threads, int Unroll>
__global__ void __launch_bounds__(Threads)
    softmax_backward(T* grad_x, const T* grad_y, const T* y, int rows, int width) {
  if (blockIdx.x >= rows) {
    return;
  }
  const int64_t start = int64_t{blockIdx.x} * width;
  float dot = 0;
#pragma unroll Unroll
  for (int column = threadIdx.x; column < width; column += Threads) {
    dot += float(grad_y[start + column]) * float(y[start + column]);
  }
  dot = reduce<Threads>(dot, [](float a, float b) { return a + b; });
#pragma unroll Unroll
  for (int column = threadIdx.x; column < width; column += Threads) {
    grad_x[start + column] = T(float(y[start + column]) * (float(grad_y[start + column]) - dot));
  }
}

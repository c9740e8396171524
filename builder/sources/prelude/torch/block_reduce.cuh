#pragma once

// The sums and maxima of <ATen/native/cuda/block_reduce.cuh>. The first thread has the result.

#include "prelude/limits.cuh"
#include "prelude/torch/warp.cuh"

#ifndef OPFORGE_INSPECTING
namespace at {
namespace native {
namespace cuda_utils {

constexpr int kCUDABlockReduceNumThreads = 512;

struct Block1D {
  __device__ static int Tid() { return threadIdx.x; }
  __device__ static int Warps() { return blockDim.x / 32; }
};
struct Block2D {
  __device__ static int Tid() { return threadIdx.y * blockDim.x + threadIdx.x; }
  __device__ static int Warps() { return blockDim.x * blockDim.y / 32; }
};

template <class T>
__device__ T WarpReduceSum(T value) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    value += WARP_SHFL_DOWN(value, distance);
  }
  return value;
}

/// A NaN wins over any number.
template <class T>
__device__ T WarpReduceMax(T value) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    const T other = WARP_SHFL_DOWN(value, distance);
    value = other != other || value < other ? other : value;
  }
  return value;
}

template <class Block, class T, class Reduce>
__device__ T __over_block(T value, T* shared, T identity, Reduce over_warp) {
  const int thread = Block::Tid();
  value = over_warp(value);
  __syncthreads();  // An earlier reduction may still be reading `shared`.
  if (thread % 32 == 0) {
    shared[thread / 32] = value;
  }
  __syncthreads();
  value = thread < Block::Warps() ? shared[thread % 32] : identity;
  return thread / 32 == 0 ? over_warp(value) : value;
}

template <class T, class Block = Block1D>
__device__ T BlockReduceSum(T value, T* shared) {
  return __over_block<Block>(value, shared, T(0), [](T each) { return WarpReduceSum(each); });
}
template <class T, class Block = Block1D>
__device__ T BlockReduceMax(T value, T* shared) {
  return __over_block<Block>(value, shared, std::numeric_limits<T>::lowest(),
                             [](T each) { return WarpReduceMax(each); });
}

}  // namespace cuda_utils
}  // namespace native
}  // namespace at
#endif

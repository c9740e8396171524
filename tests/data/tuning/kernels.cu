// Kernels whose candidates differ much in speed, and some of which are wrong.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

__device__ void dawdle(int microseconds) {
  for (const long long start = clock64(); clock64() - start < 1500LL * microseconds;) {
  }
}

/// Flaw 1 gets the last element wrong, 2 leaves it out, and 3 makes it NaN. Each is faster than 0.
template <typename T, int Delay, int Flaw>
__global__ void twice(T* y, const T* x, int count) {
  dawdle(Flaw == 0 ? Delay : 0);
  for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x) {
    const bool is_last = at == count - 1;
    if (!is_last || Flaw != 2) {
      const float factor = is_last && Flaw == 1 ? 2.5F : is_last && Flaw == 3 ? nanf("") : 2;
      y[at] = T(float(x[at]) * factor);
    }
  }
}

__device__ unsigned launches;

template <int Delay>
__global__ void accumulate(float* sum, float* x, int count) {
  dawdle(Delay);
  for (int at = threadIdx.x; at < count; at += blockDim.x) {
    atomicAdd(sum, x[at]);
    x[at] += 1;
  }
  if (threadIdx.x == 0) {
    ++launches;
  }
}

struct Column {
  int* data;
  long stride;
};

template <int Delay>
__global__ void count_up(Column column, int* notes) {
  dawdle(Delay);
  column.data[threadIdx.x * column.stride] += 1;
  if (notes != nullptr) {
    *notes = Delay;
  }
}

__global__ void clear_all(float* const* table) {
  *table[threadIdx.x] = 0;
}

template <int Delay>
__global__ void count_both(int* even, int* odd) {
  dawdle(Delay);
  ++even[2 * threadIdx.x];
  ++odd[2 * threadIdx.x];
}

struct alignas(64) TensorMap {
  char bytes[128];
};

__device__ void add_ones(const TensorMap& map) {
  __shared__ alignas(128) int ones[32];
  ones[threadIdx.x] = 1;
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile(
        "cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.bulk_group [%0, {%1}], [%2];"
        "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(&map),
        "r"(0), "r"(unsigned(__cvta_generic_to_shared(ones))) : "memory");
  }
}

template <int Delay>
__global__ void add_by_map_alone(const __grid_constant__ TensorMap map) {
  dawdle(Delay);
  add_ones(map);
}

template <int Delay>
__global__ void add_by_map(const __grid_constant__ TensorMap map, int* total) {
  dawdle(Delay);
  add_ones(map);
}

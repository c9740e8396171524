// One of CUB's device-wide algorithms, whose kernels are CUB's own.

#include <cub/device/device_radix_sort.cuh>

extern "C" int sort_keys(const int* keys, int* sorted, int count) {
  size_t bytes = 0;
  cub::DeviceRadixSort::SortKeys(nullptr, bytes, keys, sorted, count);
  void* scratch = nullptr;
  cudaMalloc(&scratch, bytes);
  const cudaError_t error = cub::DeviceRadixSort::SortKeys(scratch, bytes, keys, sorted, count);
  cudaFree(scratch);
  return error;
}

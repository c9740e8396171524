#pragma once

template <typename T>
__global__ void scale(T* values, T factor, long long count) {
  const long long index = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < count) {
    values[index] *= factor;
  }
}

// An ordinary CUDA file, as nvcc takes it: kernels, host code and launches. opforge loads it as it
// is.

#include <cuda_fp16.h>

#include <cstdint>

namespace activations {

__constant__ float threshold = 20;

template <typename T>
__device__ T softplus_of(T value, float beta) {
  const float scaled = beta * static_cast<float>(value);
  return scaled > threshold ? value : static_cast<T>(log1pf(expf(scaled)) / beta);
}

template <typename T, int Unroll = 4>
__global__ void softplus(T* out, const T* x, float beta, int64_t count) {
  const int64_t first = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * Unroll;
  for (int64_t index = first; index < first + Unroll && index < count; ++index) {
    out[index] = softplus_of(x[index], beta);
  }
}

template <typename T>
void launch_softplus(T* out, const T* x, float beta, int64_t count, cudaStream_t stream) {
  softplus<<<(count + 1023) / 1024, 256, 0, stream>>>(out, x, beta, count);
}

template void launch_softplus(float*, const float*, float, int64_t, cudaStream_t);
template void launch_softplus(__half*, const __half*, float, int64_t, cudaStream_t);

}  // namespace activations

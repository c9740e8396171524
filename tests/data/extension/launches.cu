// Launches of every kind, behind plain C functions so that no PyTorch header is compiled.

#include <cooperative_groups.h>
#include <cuda_fp16.h>

#include <array>
#include <cstdint>

namespace shapes {

enum class Mode : char { add, multiply };

class Affine {
 public:
  Affine(char skip, double factor, Mode mode) : skip_(skip), factor_(factor), mode_(mode) {}
  __device__ float of(float x) const {
    return mode_ == Mode::add ? x + factor_ + skip_ : x * factor_ + skip_;
  }

 private:
  char skip_;
  double factor_;
  Mode mode_;
};

template <typename T, int Step, Mode How>
__global__ void apply(T* __restrict__ x, std::int64_t count, Affine affine,
                      std::array<int, 3> extra) {
  for (int at = threadIdx.x * Step; at < count; at += blockDim.x * Step) {
    x[at] = T(affine.of(float(x[at])) + extra[2]);
  }
}

}  // namespace shapes

namespace {

struct OnlyOnGpu {
#ifdef __CUDA_ARCH__
  static constexpr int value = 7;
#endif
};

__global__ void fill(int* x) {
  x[threadIdx.x] = OnlyOnGpu::value;
}
__global__ void fill(float* x) {
  x[threadIdx.x] = 0.5F;
}

__global__ void reverse(float* x, int count) {
  extern __shared__ float staged[];
  for (int at = threadIdx.x; at < count; at += blockDim.x) {
    staged[at] = x[at];
  }
  __syncthreads();
  for (int at = threadIdx.x; at < count; at += blockDim.x) {
    x[at] = staged[count - 1 - at];
  }
}

__global__ void count_blocks(int* x) {
  atomicAdd(x, 1);
  cooperative_groups::this_grid().sync();
  x[1 + blockIdx.x] = *x;
}

}  // namespace

extern "C" {

int apply(void* x, int count, int is_half, cudaStream_t stream) {
  using shapes::Mode;
  const shapes::Affine affine(1, 2, Mode::multiply);
  const int threads = min(count, 128);
  if (is_half != 0) {
    shapes::apply<__half, 1, Mode::add>
        <<<1, threads, 0, stream>>>(static_cast<__half*>(x), count, affine, {0, 0, 3});
  } else {
    shapes::apply<float, 2, Mode::multiply>
        <<<1, threads, 0, stream>>>(static_cast<float*>(x), count, affine, {0, 0, 3});
  }
  return cudaGetLastError();
}

int fill_both(int* whole, float* half, int threads) {
  fill<<<1, threads>>>(whole);
  fill<<<1, threads>>>(half);
  return cudaGetLastError();
}

int reverse(float* x, int count, int allows_more) {
  const auto kernel = static_cast<void (*)(float*, int)>(reverse);
  const int bytes = count * sizeof(float);
  if (allows_more != 0) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  }
  kernel<<<1, 256, bytes>>>(x, count);
  return cudaGetLastError();
}

int describe(int* blocks, int* registers) {
  cudaFuncAttributes attributes{};
  cudaFuncGetAttributes(&attributes, count_blocks);
  *registers = attributes.numRegs;
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, count_blocks, 1024, 0);
  return cudaGetLastError();
}

int cooperate(int* x, int blocks) {
  void* arguments[] = {&x};
  return cudaLaunchCooperativeKernel(reinterpret_cast<void*>(count_blocks), blocks, 1, arguments);
}

int built_as_by_nvcc() {
#if defined(__NVCC__) && __CUDACC_VER_MAJOR__ >= 12
  return 1;
#else
  return 0;
#endif
}
}

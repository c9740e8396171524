// A kernel that NVRTC cannot name, beside one that it can.

template <typename Function>
__global__ void for_each(Function function) {
  function(threadIdx.x);
}

__global__ void negate(float* x) {
  x[threadIdx.x] = -x[threadIdx.x];
}

extern "C" int exponentiate(float* x, int count, float scale) {
  for_each<<<1, count>>>([=] __device__(int at) { x[at] = scale * expf(x[at]); });
  negate<<<1, count>>>(x);
  return cudaGetLastError();
}

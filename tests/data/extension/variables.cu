// Variables that the host and several kernels share.

__constant__ float weights[4];
static __device__ int launches = 100;

__global__ void weigh(float* x) {
  x[threadIdx.x] *= weights[threadIdx.x];
  atomicAdd(&launches, threadIdx.x == 0);
}

template <int Step>
__global__ void advance() {
  launches += Step;
}

extern "C" int weigh_and_count(float* x, int* count) {
  const float given[] = {1, 2, 3, 4};
  cudaMemcpyToSymbol(weights, given, sizeof given);
  weigh<<<1, 4>>>(x);
  advance<10><<<1, 1>>>();
  cudaMemcpyFromSymbol(count, launches, sizeof *count);
  return cudaGetLastError();
}

extern "C" int write_past_the_end() {
  const float given[2] = {};
  cudaMemcpyToSymbol(weights, given, sizeof given, 3 * sizeof(float));
  return cudaGetLastError();
}

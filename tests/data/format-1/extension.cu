// extension.so is this file, built for x86-64 and CUDA 13 in the first format of a module.
__device__ int counter;

template <typename T>
__global__ void add(T* total) {
  *total += ++counter;
}

extern "C" int launch(int* total) {
  add<<<1, 1>>>(total);
  return cudaGetLastError();
}

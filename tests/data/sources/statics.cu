// Variables that kernels share, though they are not plain ones at namespace scope.
#include <tuple>

template <class T> __device__ T total = 1;
namespace stats { template <int N> static __device__ int bins[N]; }

static __device__ int next_ticket() {
  static int ticket = 100;
  { static int ticket = 7; ++ticket; }
  return ticket++;
}

__device__ __forceinline__ int remembered(bool store, int value) {
  static const int offsets[] = {0, 1000};
  static int memory;
  if (store) {
    memory = value;
    return 0;
  }
  return memory + offsets[value];
}

__global__ void produce(std::tuple<int, float> given) {
  total<int> += std::get<0>(given);
  total<float> += std::get<1>(given);
  stats::bins<2>[1] = next_ticket();
  remembered(true, 42);
}

__global__ void consume(int* out, int which = 1) {
  out[0] = total<int>;
  out[1] = total<float>;
  out[2] = stats::bins<2>[1];
  out[3] = next_ticket();
  out[4] = remembered(false, which);
}

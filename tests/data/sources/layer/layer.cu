// A library in an object-oriented style: classes for both sides, functors, overloads, namespaces.
#include <geometry.h>

#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <type_traits>
#include <thrust/device_vector.h>
#include <cublas_v2.h>

namespace nn::detail {

class Layer {
 public:
  static constexpr int kUnroll = 2;
  enum class Activation : uint8_t { kNone, kRelu };
  struct Options {
    float scale;
    Activation activation;
    double bias[3];
    bool negate;
    float2 shift;
  };

  explicit Layer(std::string name);
  virtual ~Layer() { cublasDestroy(handle_); }
  void Forward(geo::View<float> view);

 private:
  std::string name_;
  cublasHandle_t handle_;
  thrust::device_vector<float> weights_;
  static std::map<std::string, Layer*> registry_;
};

std::map<std::string, Layer*> Layer::registry_;
Layer::Layer(std::string name) : name_{std::move(name)}, handle_{} { registry_[name_] = this; }

#pragma pack(push, 1)
struct Packed { char tag; int value; };
#pragma pack(pop)

template <class T, typename std::enable_if<std::is_floating_point<T>::value, int>::type = 0>
__device__ T floor_of() { return -std::numeric_limits<T>::infinity(); }
template <class T, std::enable_if_t<!std::is_floating_point_v<T>, int> = 0>
__device__ T floor_of() { return std::numeric_limits<T>::lowest(); }

constexpr int DivUp(int a, int b) { return (a + b - 1) / b; }
static_assert(DivUp(5, Layer::kUnroll) == 3, "rounds up");
static_assert(sizeof(cublasHandle_t) == 8, "64 bits");

__global__ void Apply(geo::View<float> view, const Layer::Options options) {
  using geo::operator+;
  const float2 shift = options.shift + options.shift;
  for (int col = 0; col < view.shape.cols; ++col) {
    float y = view(threadIdx.x, col) * options.scale + options.bias[col % 3] + shift.y;
    y = options.activation == Layer::Activation::kRelu ? std::max(y, 0.0f) : y;
    view(threadIdx.x, col) = options.negate ? -y : y;
  }
}

__global__ void Unpack(Packed packed, int* out) { *out = packed.tag + packed.value; }

template <typename T, typename Op = std::plus<T>, int kRepeat = 1>
__global__ void Fold(const T* values, int count, T* result) {
  T total = values[0];
  for (int r = 0; r < kRepeat; ++r)
    for (int i = 1; i < count; ++i) total = Op()(total, values[i]);
  *result = total;
}

template <typename T>
__global__ void Largest(const T* values, int count, T* result) {
  std::array<T, 2> best{floor_of<T>(), floor_of<T>()};
  for (int i = 0; i < count; ++i) best[i % 2] = std::max(best[i % 2], values[i]);
  *result = std::max(best[0], best[1]);
}

struct Bigger {
  template <class T> __device__ T operator()(T a, T b) const { return a < b ? b : a; }
};

__global__ void Fill(float* out, float value) { out[threadIdx.x] = value; }
__global__ void Fill(int* out, int value) { out[threadIdx.x] = value + 1; }
template <int kStep> __global__ void Fill(int64_t* out) { out[threadIdx.x] = kStep * threadIdx.x; }

template __global__ void Largest<int>(const int*, int, int*);

void Layer::Forward(geo::View<float> view) try {
  Apply<<<1, view.shape.rows>>>(view, Options{});
  Fold<<<1, 1>>>(view.data, DivUp(view.shape.cols, kUnroll), view.data);
  Fold<float, Bigger, 2><<<1, 1>>>(view.data, 1, view.data);
  Fill<3><<<1, 32>>>(nullptr);
} catch (const std::exception& e) {
  LOG(FATAL) << e.what();
}

}  // namespace nn::detail

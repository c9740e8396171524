// Loads an ordinary .cu file and a string, and launches their kernels.
//
//   example_softplus examples/softplus.cu

#include <opforge/opforge.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>

int main(int argc, char** argv) try {
  const opforge::Builder builder;
  const opforge::Op file = builder.load(argc > 1 ? argv[1] : "examples/softplus.cu");
  const opforge::Op text = builder.compile({.name = "ramp", .text = R"(
    template <typename T, int Start>
    __global__ void ramp(T* out) { out[threadIdx.x] = Start + int(threadIdx.x); }
  )"});

  constexpr int count = 32;
  const opforge::DeviceBuffer buffer(count * sizeof(float));
  auto* values = buffer.data<float>();
  text.kernel("ramp", {"float", -16}).launch({.grid = 1, .block = count}, values);

  const float threshold = 30;
  file.write("threshold", &threshold, sizeof threshold);
  file.kernel("softplus<float>")
      .launch({.grid = 1, .block = count / 4}, values, values, 1.0, count);

  std::vector<float> result(count);
  buffer.read(result.data(), count * sizeof(float));
  double error = 0;
  for (int index = 0; index < count; ++index) {
    error = std::max(error, std::abs(result[index] / std::log1p(std::exp(index - 16)) - 1));
  }
  std::printf("the largest relative error is %.1e\n", error);
  return error < 1e-6 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

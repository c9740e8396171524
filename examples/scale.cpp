// Loads an op of your own from its folder, and launches its kernel.
//
//   example_scale examples/scale

#include <opforge/opforge.hpp>

#include <algorithm>
#include <cstdio>
#include <vector>

int main(int argc, char** argv) try {
  const opforge::Builder builder;
  const auto scale = builder.load(argc > 1 ? argv[1] : "examples/scale").kernel("scale<float>");

  const long long count = 100'000;
  std::vector<float> values(count, 21.0F);
  opforge::DeviceBuffer buffer(count * sizeof(float));
  buffer.write(values.data(), count * sizeof(float));

  scale.launch({.grid = (count + 255) / 256, .block = 256}, buffer.data<float>(), 2.0F, count);

  buffer.read(values.data(), count * sizeof(float));
  const auto doubled = std::ranges::count(values, 42.0F);
  std::printf("%td of %lld values were doubled, by code for %s\n", doubled, count,
              scale.prepare().target.c_str());
  return doubled == count ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

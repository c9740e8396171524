#include "ops/host/self_check.hpp"

#include "ops/rotary/launcher.hpp"

namespace opforge::internal {
namespace {

constexpr std::int64_t length = 13;
constexpr std::int64_t heads = 3;
constexpr std::int64_t head_size = 40;

void check(const RotaryLauncher& launcher, const RotarySettings& settings) {
  SampleArray x(settings.dtype, settings.device, 0);
  SampleArray y(settings.dtype, settings.device, 1);
  SampleArray cos(settings.dtype, settings.device, 2);
  SampleArray sin(settings.dtype, settings.device, 3);
  const std::int64_t pairs = settings.rotated / 2;
  const auto tensor = [](SampleArray& array) {
    return HeadTensor{array.data(), 0, head_size, heads * head_size};
  };
  launcher.rotate(settings, {cos.data(), sin.data(), pairs}, {tensor(x), tensor(y), heads}, {},
                  false);

  std::vector<double> expected(length * heads * head_size);
  for (std::size_t index = 0; index < expected.size(); ++index) {
    expected[index] = x[index];
  }
  for (std::int64_t row = 0; row < length * heads; ++row) {
    for (std::int64_t pair = 0; pair < pairs; ++pair) {
      const std::int64_t first = row * head_size + (settings.interleaved ? 2 * pair : pair);
      const std::int64_t second = first + (settings.interleaved ? 1 : pairs);
      const std::int64_t angle = row / heads * pairs + pair;
      expected[first] = x[first] * cos[angle] - x[second] * sin[angle];
      expected[second] = x[second] * cos[angle] + x[first] * sin[angle];
    }
  }
  y.require(expected, 4 * fp32_unit, "the output");
}

}  // namespace

void check_rotary(Session& session, int device) {
  const RotaryLauncher launcher(session);
  for (const DTypeInfo& info : compute_dtypes) {
    for (const std::int64_t rotated : {32, 22}) {
      for (const bool interleaved : {false, true}) {
        check(launcher, {1, length, head_size, rotated, interleaved, info.dtype, nullptr, device});
      }
    }
  }
}

}  // namespace opforge::internal

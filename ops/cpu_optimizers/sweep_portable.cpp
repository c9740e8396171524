#include <bit>
#include <cmath>
#include <cstring>

#include "ops/cpu_optimizers/sweep_kernel.hpp"

namespace opforge::internal {
namespace {

// An element may lie at any address.
template <typename T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename T>
void write(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

struct Lanes {
  using Vector = float;
  static constexpr std::size_t width = 1;

  static float root(float value) { return std::sqrt(value); }
  static float at_least_zero(float value) { return value < 0 ? 0 : value; }

  static float load(const float* element) { return read<float>(element); }
  static void store(float* element, float value) { write(element, value); }

  static float load(const BrainFloat* element) {
    return std::bit_cast<float>(std::uint32_t{read<std::uint16_t>(element)} << 16);
  }

  // Adding just under half a unit, and the kept part's last bit, carries exactly when rounding goes
  // up. A NaN is set apart, since the carry could turn it into an infinity or a zero.
  static void store(BrainFloat* element, float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    write<std::uint16_t>(element,
                         std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
  }

  static float load(const Half* element) {
    const auto bits = read<std::uint16_t>(element);
    const std::uint32_t magnitude = bits & 0x7fffU;
    float value = static_cast<float>(magnitude) * 0x1p-24F;  // Right for a subnormal.
    if (magnitude >= 0x400) {
      // The exponent gets fp32's bias, or is all ones for an infinity or a NaN.
      value = std::bit_cast<float>((magnitude << 13) + ((magnitude >= 0x7c00 ? 224U : 112U) << 23));
    }
    return (bits & 0x8000) != 0 ? -value : value;
  }

  static void store(Half* element, float value) {
    const float magnitude = std::abs(value);
    const auto bits = std::bit_cast<std::uint32_t>(magnitude);
    std::uint32_t half = std::isnan(value) ? 0x7e00 : 0x7c00;
    if (magnitude < 0x1p-14F) {
      // Next to 0.5, fp32's last bit is worth 2^-24, as a subnormal's is. So the addition rounds.
      half = std::bit_cast<std::uint32_t>(magnitude + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
    } else if (magnitude < 0x1p16F) {
      half = (bits - (112U << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
    }
    write<std::uint16_t>(element, half | (std::signbit(value) ? 0x8000 : 0));
  }
};

}  // namespace

void sweep_portable(const Sweep& sweep, std::size_t begin, std::size_t end) {
  sweep_with<Lanes>(sweep, begin, end);
}

}  // namespace opforge::internal

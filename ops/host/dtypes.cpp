#include "ops/host/dtypes.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace opforge::internal {
namespace {

int lowest_exponent(const DTypeInfo& type) {
  return 2 - (1 << (type.exponent_bits - 1));
}

std::uint32_t infinity_bits(const DTypeInfo& type) {
  return ((1U << type.exponent_bits) - 1) << type.fraction_bits;
}

int exponent_of(double value, const DTypeInfo& type) {
  return std::max(std::ilogb(value), lowest_exponent(type));
}

std::uint32_t encode(double value, const DTypeInfo& type) {
  const std::uint32_t sign = std::signbit(value) ? 1U << (8 * type.size - 1) : 0;
  if (!std::isfinite(value)) {
    return sign | infinity_bits(type) | (std::isnan(value) ? 1U << (type.fraction_bits - 1) : 0);
  }
  // The significand's leading 1 adds to the exponent field, as does a carry out of the rounding.
  const int exponent = exponent_of(value, type);
  const double bits = std::ldexp(exponent - lowest_exponent(type), type.fraction_bits) +
                      std::nearbyint(std::ldexp(std::abs(value), type.fraction_bits - exponent));
  return sign | static_cast<std::uint32_t>(std::min<double>(bits, infinity_bits(type)));
}

double decode(std::uint32_t bits, const DTypeInfo& type) {
  const std::uint32_t sign_bit = 1U << (8 * type.size - 1);
  const std::uint32_t magnitude = bits & (sign_bit - 1);
  const double sign = (bits & sign_bit) != 0 ? -1 : 1;
  if (magnitude >= infinity_bits(type)) {
    return magnitude == infinity_bits(type) ? sign * std::numeric_limits<double>::infinity()
                                            : std::numeric_limits<double>::quiet_NaN();
  }
  const int steps = std::max(static_cast<int>(magnitude >> type.fraction_bits) - 1, 0);
  const std::uint32_t significand =
      magnitude - (static_cast<std::uint32_t>(steps) << type.fraction_bits);
  return sign * std::ldexp(significand, steps + lowest_exponent(type) - type.fraction_bits);
}

}  // namespace

double spacing_at(double value, DType dtype) {
  const DTypeInfo& type = info_of(dtype);
  return std::ldexp(1.0, exponent_of(value, type) - type.fraction_bits);
}

std::vector<std::byte> encode_elements(std::span<const double> values, DType dtype) {
  const DTypeInfo& type = info_of(dtype);
  std::vector<std::byte> bytes(values.size() * type.size);
  for (std::size_t index = 0; index < values.size(); ++index) {
    const std::uint32_t bits = encode(values[index], type);
    std::memcpy(&bytes[index * type.size], &bits, type.size);
  }
  return bytes;
}

std::vector<double> decode_elements(std::span<const std::byte> bytes, DType dtype) {
  const DTypeInfo& type = info_of(dtype);
  std::vector<double> values(bytes.size() / type.size);
  for (std::size_t index = 0; index < values.size(); ++index) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &bytes[index * type.size], type.size);
    values[index] = decode(bits, type);
  }
  return values;
}

}  // namespace opforge::internal

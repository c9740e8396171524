#include "ops/host/dtypes.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "support/format.hpp"

namespace opforge::internal {
namespace {

using Specials = DTypeInfo::Specials;

int lowest_exponent(const DTypeInfo& type) {
  return 2 - (1 << (type.exponent_bits - 1));
}

std::uint32_t sign_bit(const DTypeInfo& type) {
  return 1U << (type.bits - 1);
}

/// The pattern of the largest finite value.
std::uint32_t largest_bits(const DTypeInfo& type) {
  if (type.specials == Specials::ieee) {
    return sign_bit(type) - (1U << type.fraction_bits) - 1;
  }
  return sign_bit(type) - (type.specials == Specials::nan_only ? 2 : 1);
}

/// The pattern of infinity, or else of the largest finite value.
std::uint32_t overflow_bits(const DTypeInfo& type) {
  return largest_bits(type) + (type.specials == Specials::ieee ? 1 : 0);
}

std::uint32_t nan_bits(const DTypeInfo& type) {
  return type.specials == Specials::ieee ? overflow_bits(type) | 1U << (type.fraction_bits - 1)
                                         : sign_bit(type) - 1;
}

int exponent_of(double value, const DTypeInfo& type) {
  return std::max(std::ilogb(value), lowest_exponent(type));
}

std::uint32_t encode(double value, const DTypeInfo& type) {
  const std::uint32_t sign = std::signbit(value) ? sign_bit(type) : 0;
  if (!std::isfinite(value)) {
    return sign | (std::isnan(value) ? nan_bits(type) : overflow_bits(type));
  }
  // The significand's leading 1 adds to the exponent field, as does a carry out of the rounding.
  const int exponent = exponent_of(value, type);
  const double bits = std::ldexp(exponent - lowest_exponent(type), type.fraction_bits) +
                      std::nearbyint(std::ldexp(std::abs(value), type.fraction_bits - exponent));
  return sign | static_cast<std::uint32_t>(std::min<double>(bits, overflow_bits(type)));
}

/// Bits above the type's are ignored.
double decode(std::uint32_t bits, const DTypeInfo& type) {
  const std::uint32_t magnitude = bits & (sign_bit(type) - 1);
  const double sign = (bits & sign_bit(type)) != 0 ? -1 : 1;
  if (magnitude > largest_bits(type)) {
    return magnitude == overflow_bits(type) ? sign * std::numeric_limits<double>::infinity()
                                            : std::numeric_limits<double>::quiet_NaN();
  }
  const int steps = std::max(static_cast<int>(magnitude >> type.fraction_bits) - 1, 0);
  const std::uint32_t significand =
      magnitude - (static_cast<std::uint32_t>(steps) << type.fraction_bits);
  return sign * std::ldexp(significand, steps + lowest_exponent(type) - type.fraction_bits);
}

}  // namespace

std::string dtype_text(DType dtype) {
  const auto value = static_cast<std::size_t>(dtype);
  return value < all_dtypes.size() ? info_of(dtype).name : formatted("DType({})", value);
}

double spacing_at(double value, DType dtype) {
  const DTypeInfo& type = info_of(dtype);
  return std::ldexp(1.0, exponent_of(value, type) - type.fraction_bits);
}

std::vector<std::byte> encode_elements(std::span<const double> values, const DTypeInfo& type) {
  std::vector<std::byte> bytes(type.bytes_for(values.size()));
  for (std::size_t index = 0; index < values.size(); ++index) {
    const std::size_t start = index * type.bits;
    const std::uint32_t bits = encode(values[index], type) << (start % 8);
    for (std::size_t byte = 0; byte < type.bytes_for(1); ++byte) {
      bytes[start / 8 + byte] |= static_cast<std::byte>(bits >> (8 * byte));
    }
  }
  return bytes;
}

std::vector<double> decode_elements(std::span<const std::byte> bytes, const DTypeInfo& type) {
  std::vector<double> values(bytes.size() * 8 / type.bits);
  for (std::size_t index = 0; index < values.size(); ++index) {
    const std::size_t start = index * type.bits;
    std::uint32_t bits = 0;
    std::memcpy(&bits, &bytes[start / 8], type.bytes_for(1));
    values[index] = decode(bits >> (start % 8), type);
  }
  return values;
}

}  // namespace opforge::internal

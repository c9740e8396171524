#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "opforge/dtype.hpp"

namespace opforge::internal {

struct DTypeInfo {
  DType dtype;
  /// As variants and messages spell it.
  const char* name;
  std::size_t size;
  int fraction_bits;
  int exponent_bits;
};

/// In the order of the enum.
inline constexpr std::array<DTypeInfo, 3> all_dtypes = {{
    {DType::fp32, "fp32", 4, 23, 8},
    {DType::fp16, "fp16", 2, 10, 5},
    {DType::bf16, "bf16", 2, 7, 8},
}};

inline bool is_valid(DType dtype) {
  return static_cast<std::size_t>(dtype) < all_dtypes.size();
}

inline const DTypeInfo& info_of(DType dtype) {
  return all_dtypes[static_cast<std::size_t>(dtype)];
}

// Exact and slow conversions, for references.

/// The gap between neighbouring values of the type, at `value`.
double spacing_at(double value, DType dtype);
/// Rounds to nearest, ties to even.
std::vector<std::byte> encode_elements(std::span<const double> values, DType dtype);
std::vector<double> decode_elements(std::span<const std::byte> bytes, DType dtype);

}  // namespace opforge::internal

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "opforge/dtype.hpp"

namespace opforge::internal {

/// A floating-point type. To add one, append an enumerator to `DType` and a row to `all_dtypes`.
struct DTypeInfo {
  /// What the largest bit patterns mean.
  enum class Specials : std::uint8_t {
    ieee,      ///< The top exponent holds the infinities and the NaNs.
    nan_only,  ///< All ones is NaN, and there is no infinity, as in fp8's E4M3.
    none,      ///< Every pattern is a number, as in fp4's E2M1.
  };

  DType dtype;
  /// As variants and messages spell it.
  const char* name;
  int bits;
  int fraction_bits;
  int exponent_bits;
  Specials specials = Specials::ieee;

  /// Elements narrower than a byte are packed, the first into the lowest bits.
  [[nodiscard]] constexpr std::size_t bytes_for(std::size_t count) const {
    return (count * bits + 7) / 8;
  }
};

inline constexpr auto all_dtypes = std::to_array<DTypeInfo>({
    {DType::fp32, "fp32", 32, 23, 8},
    {DType::fp16, "fp16", 16, 10, 5},
    {DType::bf16, "bf16", 16, 7, 8},
});

static_assert(std::ranges::all_of(all_dtypes,
                                  [](const DTypeInfo& row) {
                                    return &row == &all_dtypes[static_cast<std::size_t>(row.dtype)];
                                  }),
              "all_dtypes must be in the order of DType");

/// The types that kernels compute in. Launchers have a variant for each, indexed by the enumerator.
/// Any later type is one to store in, and an op that takes it says so itself.
inline constexpr auto compute_dtypes = std::span(all_dtypes).first<3>();

constexpr bool is_compute_dtype(DType dtype) {
  return static_cast<std::size_t>(dtype) < compute_dtypes.size();
}

constexpr const DTypeInfo& info_of(DType dtype) {
  return all_dtypes[static_cast<std::size_t>(dtype)];
}

/// The bytes in one element of a compute type. For any other, use `bytes_for`.
constexpr std::size_t element_size(DType dtype) {
  return info_of(dtype).bits / 8;
}

/// For a message about any value, even one that a later release's header gave: `DType(9)`.
std::string dtype_text(DType dtype);

// Exact and slow conversions, for references.

/// The gap between neighbouring values of the type, at `value`.
double spacing_at(double value, DType dtype);

/// Rounds to nearest, ties to even. A type with no infinity saturates, and one with no NaN stores
/// its largest value for it.
std::vector<std::byte> encode_elements(std::span<const double> values, const DTypeInfo& type);
std::vector<double> decode_elements(std::span<const std::byte> bytes, const DTypeInfo& type);

inline std::vector<std::byte> encode_elements(std::span<const double> values, DType dtype) {
  return encode_elements(values, info_of(dtype));
}
inline std::vector<double> decode_elements(std::span<const std::byte> bytes, DType dtype) {
  return decode_elements(bytes, info_of(dtype));
}

}  // namespace opforge::internal

#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include "support/format.hpp"

namespace opforge::internal {

/// A CUDA release: an NVRTC's, a header set's, or the newest that a driver supports.
struct CudaVersion {
  int major = 0;
  int minor = 0;

  /// From CUDA's own encoding, in which 12.4 is 12040.
  static CudaVersion from_number(std::int64_t number) {
    return {static_cast<int>(number / 1000), static_cast<int>(number % 1000 / 10)};
  }
  [[nodiscard]] int number() const { return 1000 * major + 10 * minor; }
  [[nodiscard]] std::string text() const { return formatted("{}.{}", major, minor); }

  auto operator<=>(const CudaVersion&) const = default;
};

inline constexpr CudaVersion oldest_cuda = {12, 0};

}  // namespace opforge::internal

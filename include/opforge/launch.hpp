#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

/// What `cudaStream_t` and `CUstream` point to, so that either can be passed with no CUDA header
/// here.
struct CUstream_st;  // NOLINT(readability-identifier-naming)
/// Likewise for `CUfunction`.
struct CUfunc_st;  // NOLINT(readability-identifier-naming)

namespace opforge {

using Stream = CUstream_st*;

/// As a device: the one that the pointers passed are on; with no pointers, the stream's; with no
/// stream, the thread's current one. Pointers and a stream on different devices are an error.
inline constexpr int infer_device = -1;

/// The extent of a grid or a block. A single integer of any type converts to it.
struct Dim3 {
  std::int64_t x = 1;
  std::int64_t y = 1;
  std::int64_t z = 1;

  constexpr Dim3() = default;
  template <std::integral X, std::integral Y = int, std::integral Z = int>
  constexpr Dim3(X width, Y height = 1, Z depth = 1)  // NOLINT(google-explicit-constructor)
      : x(static_cast<std::int64_t>(width)),
        y(static_cast<std::int64_t>(height)),
        z(static_cast<std::int64_t>(depth)) {}
};

struct Launch {
  Dim3 grid{};
  Dim3 block{};
  /// Dynamic shared memory. More than 48 KiB is asked of the driver for you.
  std::size_t shared_bytes = 0;
  Stream stream = nullptr;
  /// A device's ordinal. Naming one skips the check of where each pointer points.
  int device = infer_device;
  /// Blocks in a cluster, from sm_90 on. A kernel with `__cluster_dims__` needs none here.
  Dim3 cluster{};
  /// Keeps every block resident, as `grid_group::sync` needs.
  bool cooperative = false;
};

}  // namespace opforge

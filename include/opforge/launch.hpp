#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

/// What `cudaStream_t` and `CUstream` point to, so that either can be passed with no CUDA header
/// here.
struct CUstream_st;  // NOLINT(readability-identifier-naming)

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
  /// A device's ordinal. Naming one skips the look-up of each pointer's device.
  int device = infer_device;
};

/// Not part of the API: it may change in any release.
namespace detail {

struct ArgumentType {
  std::uint32_t size;
  bool is_pointer;
};

struct Arguments {
  const void* const* values;
  const ArgumentType* types;
  std::size_t count;
};

/// Calls `consume` with a view of the arguments that lasts for that call.
template <typename Consume, typename... Args>
void with_arguments(const Consume& consume, const Args&... arguments) {
  static_assert((std::is_trivially_copyable_v<Args> && ...),
                "a kernel's arguments are copied byte for byte; pass a container's device pointer");
  static_assert(!(std::is_array_v<Args> || ...), "pass a device pointer, not an array");
  // Each has a spare element, since an array cannot be empty.
  // NOLINTBEGIN(modernize-avoid-c-arrays, bugprone-sizeof-expression)
  static constexpr ArgumentType types[] = {{sizeof(Args), std::is_pointer_v<Args>}..., {0, false}};
  const void* const values[] = {static_cast<const void*>(&arguments)..., nullptr};
  // NOLINTEND(modernize-avoid-c-arrays, bugprone-sizeof-expression)
  consume(Arguments{values, types, sizeof...(Args)});
}

}  // namespace detail
}  // namespace opforge

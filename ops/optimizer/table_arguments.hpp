#pragma once

// Shared by launchers and kernels, so it includes nothing. A list of tensors travels by value as a
// kernel parameter: a launch then needs no device memory and no copy, and a CUDA graph owns its
// list.

// NOLINTBEGIN(modernize-avoid-c-arrays)
namespace opforge::device {

/// What every target and every NVRTC allows a kernel's parameters.
constexpr int parameter_bytes = 4096;

/// The threads of a block that streams through tiles.
constexpr int tile_threads = 256;
/// The widest access that a thread can make.
constexpr int vector_bytes = 16;

/// How a tensor is cut into tiles. They start on its cache lines, whatever its offset in a flat
/// buffer, since writes that cover memory sectors only in part are slow.
struct Extent {
  static constexpr int line_bytes = 128;

  long long count : 56;
  /// How many elements of its first line lie before the tensor, and so are missing from its first
  /// tile.
  long long lead : 8;
};

/// `Entry` has a member `extent`.
template <typename Entry, int Capacity>
struct TensorTable {
  static constexpr int capacity = Capacity;
  /// A power of two, for the search.
  static constexpr int slots = Capacity <= 64 ? 64 : 128;
  static_assert(Capacity <= slots);

  /// Each tensor's first tile among all of the table's. Spare slots hold `tile_count`.
  unsigned first_tile[slots];
  unsigned tile_count;
  Entry entries[Capacity];
};

/// The decay of a running average.
struct Moment {
  float beta;
  // These two are worked out in double: rounding beta to fp32 first would cost 0.999 four digits.
  float one_minus_beta;
  /// Minus infinity with no bias correction, which makes the correction 1.
  float log_beta;
};

}  // namespace opforge::device
// NOLINTEND(modernize-avoid-c-arrays)

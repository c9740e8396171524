#pragma once

// A matrix of 16-bit elements in shared memory, laid out as the copy engine writes it and wgmma
// reads it. It is cut into panels of 64 columns, so a row of a panel has 128 bytes. In each row the
// 16-byte units are permuted by the row's number, which puts a column's units in different banks.

namespace opforge::device {

inline constexpr int panel_columns = 64;
inline constexpr int panel_row_bytes = 128;
/// The permutation goes by address bits, so a tile starts at a multiple of this.
inline constexpr int tile_alignment = 1024;

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

template <int Rows>
struct SharedTile {
  static constexpr int panel_bytes = Rows * panel_row_bytes;
  unsigned address;

  /// Where the 8 elements from `column` on are.
  [[nodiscard]] __device__ unsigned at(int row, int column) const {
    return address + column / panel_columns * panel_bytes + row * panel_row_bytes +
           (column / 8 % 8 ^ row % 8) * 16;
  }
  /// Where those would be without the permutation, which is what the hardware is told.
  [[nodiscard]] __device__ unsigned corner(int row, int column) const {
    return address + column / panel_columns * panel_bytes + row * panel_row_bytes +
           column % panel_columns * 2;
  }
};

}  // namespace opforge::device

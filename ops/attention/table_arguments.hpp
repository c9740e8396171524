#pragma once

// A layout as a list of its kept blocks, for kernels that store a tensor for each block.

namespace opforge::attention {

struct KeptBlock {
  /// Its place in a sparse tensor.
  int index;
  /// Its row, counted on through the heads; and its column.
  int line;
  int column;
};

/// A layout, or its transpose.
struct BlockTable {
  /// For each line, and for the end.
  const int* line_starts;
  const KeptBlock* blocks;
  int block_count;
  int heads;
  int rows;
  int block_size;
};

}  // namespace opforge::attention

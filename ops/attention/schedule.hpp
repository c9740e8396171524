#pragma once

#include <vector>

#include "ops/attention/arguments.hpp"

namespace opforge::internal {

/// One head's layout: for each row of blocks, the columns that it keeps, in order.
using BlockRows = std::vector<std::vector<int>>;

BlockRows transposed(const BlockRows& rows, int columns);

/// The jobs of one pass over a layout. It does not depend on the lengths or the head size.
struct Schedule {
  /// `job_count` for each head.
  std::vector<attention::Job> jobs;
  std::vector<attention::Entry> entries;
  int job_count = 0;
  /// The most of a head's work that is in one job.
  double longest_share = 0;
  /// From the entries for one of a group's heads to those for the next.
  unsigned member_stride = 0;
  /// Whether some strip of rows has no columns.
  bool has_idle_rows = false;
};

/// Which strips of columns a causal mask leaves to a strip of rows.
enum class Side { all, up_to_diagonal, from_diagonal };

/// Adds a head. Every head must have the same number of rows.
void add_head(Schedule& schedule, const BlockRows& rows, int columns, int block_size, Side side);

/// For rows that each `group` heads share. The jobs are those of the union of the group's layouts,
/// and each of its heads has a copy of their entries, with its own bits.
Schedule schedule_of_groups(const std::vector<BlockRows>& heads, int group, int columns,
                            int block_size, Side side);

}  // namespace opforge::internal

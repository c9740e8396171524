#pragma once

// What the host and the kernel share. See opforge/rotary.hpp.

namespace opforge::rotary {

inline constexpr int block_threads = 128;

/// So many heads share one read of the tables.
constexpr int heads_together(unsigned long element_bytes, bool is_whole) {
  return is_whole ? static_cast<int>(8 / element_bytes) : 1;
}

struct Heads {
  const void* data;
  long long batch_stride;
  long long head_stride;
  long long token_stride;
};

struct Arguments {
  Heads q;
  Heads k;
  Heads rotated_q;
  Heads rotated_k;
  const void* cos;
  const void* sin;
  long long table_batch_stride;
  long long table_token_stride;
  /// Of heads that go together: in all, for each token, and for its queries, which come first.
  unsigned groups;
  unsigned token_groups;
  unsigned query_groups;
  unsigned length;
  int q_heads;
  int k_heads;
  int head_size;
  int pairs;
  bool has_column_per_pair;
  bool fp32_tables;
  bool is_backward;
};

}  // namespace opforge::rotary

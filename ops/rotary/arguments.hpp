#pragma once

// What the host and the kernel share. See opforge/rotary.hpp.

namespace opforge::rotary {

inline constexpr int block_threads = 256;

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
  /// A row is one head of one token. A token's rows are its queries, and then its keys.
  unsigned rows;
  unsigned length;
  unsigned q_heads;
  unsigned all_heads;
  int head_size;
  int pairs;
  bool has_column_per_pair;
  bool fp32_tables;
  bool is_backward;
};

}  // namespace opforge::rotary

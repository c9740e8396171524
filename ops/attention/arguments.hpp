#pragma once

// What the host and the fused kernels agree on.
//
// Each pass holds some tokens, its rows, and streams others past them, its columns:
//
//   pass      rows    columns  results
//   forward   Q       K, V     O
//   decode    Q       K, V     O over one split of the keys; the rows are a group's heads
//   queries   Q, dO   K, V     dQ
//   keys      K, V    Q, dO    dK, dV
//   fused     K, V    Q, dO    dK, dV, and the rows' share of dQ
//
// Tokens go in strips of 16, which is a warp's share of a tensor-core product. A job is any 8
// strips of rows with a list of any strips of columns, so small blocks are gathered into full
// tiles.

namespace opforge::attention {

inline constexpr int strip_size = 16;
inline constexpr int job_strips = 8;
inline constexpr int job_rows = job_strips * strip_size;
/// A strip past the end of every sequence.
inline constexpr int no_strip = 1 << 23;

/// A strip of columns, shifted left by 8, and a bit for each of the job's strips that attends to
/// it.
using Entry = unsigned;
inline constexpr Entry no_entry = static_cast<Entry>(no_strip) << job_strips;

struct Job {
  int strips[job_strips];  // NOLINT(modernize-avoid-c-arrays)
  unsigned first_entry;
  int entry_count;
};

/// Some tokens in a row.
struct Span {
  int first;
  int length;
};

/// A job among packed sequences.
struct alignas(16) PackedJob {
  /// From 1. The tokens before the first sequence are number 0, and those after the last follow it.
  int sequence;
  /// Among the sequence's jobs. It is negative in the places that are left over.
  int rank;
  Span queries;
  Span keys;
};

/// Where a cache keeps each sequence's keys. Any of the arrays may be null, or hold nonsense.
struct CacheIndex {
  const int* lengths;
  const int* starts;
  const int* slots;
  const int* pages;
  long long pages_stride;
  int page_size;
  /// Of slots, or of pages.
  int count;
  /// The most keys of one sequence.
  int capacity;
  /// Added to each length.
  int appended;
};

/// How to find a segment of tokens in a tensor map. See tensor_maps.hpp.
struct MapAxes {
  int token_extent;
  /// Of the offset, for each element of the batch and for each token up to the segment's end.
  int batch_step;
  int token_step;
  int rewind;
};

/// In elements, of [batch, heads, length, size].
struct Matrix {
  void* data;
  long long batch_stride;
  long long head_stride;
  long long row_stride;
  int size;
};

/// Added to the scores. It is of the tensors' type, and a stride of 0 broadcasts.
struct Addend {
  const void* data;
  long long batch_stride;
  long long head_stride;
  long long query_stride;
  long long key_stride;
};

/// What the keys' pass needs to know of a strip of queries.
struct Statistics {
  /// Of the queries 2t, 2t + 1, 2t + 8 and 2t + 9, which are one lane's.
  struct alignas(16) Four {
    float of[4];  // NOLINT(modernize-avoid-c-arrays)
  };
  /// Of the scores, in base 2. Infinite for a query with no key, which makes its weights 0.
  Four log_sums[4];  // NOLINT(modernize-avoid-c-arrays)
  /// dO . O less the gradient of the log sum, times dropout's share of kept weights.
  Four deltas[4];  // NOLINT(modernize-avoid-c-arrays)
};

/// The driver's CUtensorMap.
struct alignas(64) TensorMap {
  unsigned long long words[16];  // NOLINT(modernize-avoid-c-arrays)
};

inline constexpr int drop_bits = 16;
/// The reach of a query that no window limits.
inline constexpr int unbounded = 1 << 28;

/// The natural logarithms of the softmax's sums, or their gradients: [batch, heads, queries].
struct LogSums {
  float* data;
  long long batch_stride;
  long long head_stride;
};

/// The fused pass sums dQ in fp32, in pieces of 64 queries by 64 columns. In a piece, each four
/// elements of a warpgroup's fragment are followed by the same four of the next thread.
inline constexpr int piece_side = 64;
inline constexpr int piece_floats = piece_side * piece_side;

inline constexpr int widest_fused = 128;

struct Arguments {
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  TensorMap row_maps[2];
  TensorMap column_maps[2];
  TensorMap result_maps[2];
  TensorMap output_map;
  Matrix rows[2];
  Matrix columns[2];
  Matrix results[2];
  Addend addends[2];
  MapAxes column_axes[2];
  // NOLINTEND(modernize-avoid-c-arrays)
  /// O, for the queries' pass.
  Matrix output;
  /// Of all the maps but the columns'.
  MapAxes row_axes;
  /// The maps' height. So many strips in a row, of a job's rows or columns, always lie together.
  int box_strips;

  int sequences;
  int query_heads;
  /// The query heads that share a head of keys.
  int group;
  /// Of the call's shape.
  int queries;
  int keys;
  /// `job_count` of them if the sequences are packed, and else null.
  const PackedJob* packed;
  CacheIndex cache;

  /// A row sees so many columns before and after its diagonal.
  int before;
  int after;
  /// Whether the last query's diagonal is at the last key. Else the first's is at the first.
  bool at_bottom_right;
  /// Whether some keys may hold garbage, which must be cleared since no query attends to them.
  bool has_ignored_keys;

  /// Null for dense attention. Else so many for each head, or for all, the longest first.
  const Job* jobs;
  const Entry* entries;
  int jobs_head_stride;
  /// From the entries for one of a group's heads to those for the next.
  unsigned entries_member_stride;
  /// Whether the entries must still be fitted to `before` and `after`.
  bool narrows_entries;
  /// A plane is one head of one batch element, or of all packed sequences. They are taken in
  /// groups.
  int job_count;
  int row_heads;
  int planes;
  int planes_together;
  /// Zero at the start: thread blocks that stay take their next job from it.
  unsigned* jobs_taken;

  /// By plane and query, each plane padded to `padded_queries`. The forward pass writes the first,
  /// and the queries' pass the second.
  float* log_sums;
  Statistics* statistics;
  int padded_queries;

  LogSums natural_log_sums;
  /// What those are for a query with no key.
  float empty_log_sum;
  LogSums log_sum_gradients;

  /// Decoding leaves O and its log sum for each query and split. O has the kernel's width.
  int splits;
  float* split_outputs;
  float* split_log_sums;

  /// The fused pass's pieces. If their order is fixed, each has the count of the jobs of its
  /// sequence that have had their turn at it. Else `turns` is null.
  float* pieces;
  int* turns;

  float scale;
  /// 0 for none.
  float softcap;
  /// By sequence and head, or null.
  const float* slopes;
  long long slopes_stride;
  /// By head, or null.
  const float* sinks;
  float* sink_gradients;
  /// [batch, keys], or null.
  const float* key_bias;
  /// Dense [batch, heads, queries, keys], or null.
  float* score_gradients;

  /// Null without dropout.
  const unsigned long long* seed;
  float inverse_scale;
  float keep_share;
  /// A weight is dropped if its random number is below this one, whose bits each fill a word.
  unsigned drop_threshold[drop_bits];  // NOLINT(modernize-avoid-c-arrays)
};

/// The results of a head that is wider than 256 are worked out in parts of this width.
inline constexpr int wide_part = 128;

enum class Pass { forward, queries, keys, decode, fused };

constexpr bool rows_are_keys(Pass pass) {
  return pass == Pass::keys || pass == Pass::fused;
}

enum class Path { portable, mma, wgmma };

/// How one kernel divides its work. `Width` is the head size, rounded up to 64, 128 or 256.
struct Plan {
  /// The columns that it takes at a time.
  int step;
  /// Into how many parts the results' columns are split, for want of registers.
  int parts;
  int threads;
  /// Tiles in shared memory: sets of rows, and single operands of columns.
  int row_buffers;
  int column_buffers;
  int shared_bytes;
  /// In how many pieces a backward pass sums a step.
  int chunks = 1;
};

constexpr int statistics_buffers(int column_buffers) {
  return column_buffers % 2 == 0 ? column_buffers / 2 : column_buffers;
}

constexpr Plan plan_for(Path path, Pass pass, int width) {
  const int parts = pass == Pass::keys && width == 256 ? 2 : 1;
  const int token_bytes = 2 * width;
  if (pass == Pass::decode) {
    // Memory sets the pace, so each warp works alone, with as many loads under way as will fit.
    return {32, 1, 32, 0, 4, path == Path::portable ? 0 : 4 * 32 * token_bytes};
  }
  if (path == Path::portable) {
    return {32, parts, 256, 0, 0, 0};
  }
  if (path == Path::mma) {
    // 64 KB at most, which every such GPU has.
    const int step = width == 64 || (width == 128 && pass == Pass::forward) ? 64 : 32;
    return {step, parts, 256, 0, 4, 4 * step * token_bytes};
  }
  // The longest step that the registers allow.
  const bool is_long = width <= (pass == Pass::forward ? 128 : 64);
  const int step = is_long ? 128 : 64;
  const bool is_fused = pass == Pass::fused;
  const int row_buffers = width == 256 || is_fused ? 1 : 2;
  // The fused pass also has two tiles of dS, and a piece of dQ for each warpgroup.
  const int row_bytes = row_buffers * (pass == Pass::forward ? 1 : 2) * job_rows * token_bytes +
                        (is_fused ? 2 * job_rows * step * 2 + 2 * piece_floats * 4 : 0);
  const int fitting = ((is_fused && is_long ? 208 : 224) * 1024 - row_bytes) / (step * token_bytes);
  const int column_buffers = fitting < 8 ? fitting : 8;
  const int statistics_bytes =
      rows_are_keys(pass) ? statistics_buffers(column_buffers) * step * 8 : 0;
  const int log_sum_bytes = pass == Pass::queries ? row_buffers * job_rows * 4 : 0;
  constexpr int for_jobs_and_barriers = 1280;
  return {step,
          parts,
          384,
          row_buffers,
          column_buffers,
          row_bytes + column_buffers * step * token_bytes + statistics_bytes + log_sum_bytes +
              for_jobs_and_barriers,
          pass == Pass::forward ? 1 : 2};
}

/// For the kernel that lists the jobs of packed sequences.
struct PackingArguments {
  const int* query_starts;
  /// Null if the keys are in a cache.
  const int* key_starts;
  int sequences;
  int queries;
  int keys;
  /// With queries for rows, and with keys; a row of the grid for each.
  struct List {
    PackedJob* jobs;
    int count;
    /// 0 without a layout.
    int layout_jobs;
  };
  List lists[2];  // NOLINT(modernize-avoid-c-arrays)
  /// Whether a sequence's jobs get shorter with their rank, as under a causal mask.
  bool jobs_shorten;
  /// It clears them.
  unsigned* counters;
};
inline constexpr int counter_words = 4;
inline constexpr int packing_threads = 128;
inline constexpr int most_splits = 128;
inline constexpr int most_combining_warps = 16;
inline constexpr int sink_threads = 256;
inline constexpr int append_threads = 128;

/// For the kernel that adds tokens to a cache.
struct AppendArguments {
  /// Q, K and V; and where they go. Q's data is null unless it is rotated.
  Matrix sources[3];       // NOLINT(modernize-avoid-c-arrays)
  Matrix destinations[3];  // NOLINT(modernize-avoid-c-arrays)
  CacheIndex cache;
  int sequences;
  int query_heads;
  int key_heads;
  int queries;
  /// [positions, pairs], in the tensors' type.
  const void* cosines;
  const void* sines;
  int positions;
  int pairs;
  bool interleaved;
  /// Else every query has the position of the first new key.
  bool queries_advance;
};

}  // namespace opforge::attention

#pragma once

// What the host and the fused kernels agree on.
//
// Each of the three passes holds some tokens, its rows, and streams others past them, its columns:
//
//   pass      rows    columns  results
//   forward   Q       K, V     O
//   queries   Q, dO   K, V     dQ
//   keys      K, V    Q, dO    dK, dV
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

/// In elements, of [batch, heads, length, size].
struct Matrix {
  void* data;
  long long batch_stride;
  long long head_stride;
  long long row_stride;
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
  /// dO . O, times dropout's share of kept weights.
  Four deltas[4];  // NOLINT(modernize-avoid-c-arrays)
};

/// The driver's CUtensorMap.
struct alignas(64) TensorMap {
  unsigned long long words[16];  // NOLINT(modernize-avoid-c-arrays)
};

inline constexpr int drop_bits = 16;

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
  // NOLINTEND(modernize-avoid-c-arrays)
  /// O, for the queries' pass.
  Matrix output;
  /// The maps' height. So many strips in a row, of a job's rows or columns, always lie together.
  int box_strips;

  int heads;
  int row_length;
  int column_length;
  int head_size;

  /// Null for dense attention. Else `job_count` for each head, or for all, the longest first.
  const Job* jobs;
  const Entry* entries;
  int job_count;
  int jobs_head_stride;
  /// A plane is one head of one batch element. They are taken in groups.
  int planes;
  int planes_together;
  /// Zero at the start: thread blocks that stay take their next job from it.
  unsigned* jobs_taken;

  /// By plane and query, each plane padded to `padded_queries`. The forward pass writes the first,
  /// and the queries' pass the second.
  float* log_sums;
  Statistics* statistics;
  int padded_queries;

  float scale;
  bool causal;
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

enum class Pass { forward, queries, keys };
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
  const int row_buffers = width == 256 ? 1 : 2;
  const int row_bytes = row_buffers * (pass == Pass::forward ? 1 : 2) * job_rows * token_bytes;
  const int fitting = (224 * 1024 - row_bytes) / (step * token_bytes);
  const int column_buffers = fitting < 8 ? fitting : 8;
  const int statistics_bytes =
      pass == Pass::keys ? statistics_buffers(column_buffers) * step * 8 : 0;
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

}  // namespace opforge::attention

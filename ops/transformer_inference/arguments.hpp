#pragma once

// What the host and the kernels share. See opforge/decoder.hpp.
//
// A model becomes a list of phases, each of which needs all of the one before it. The kernel `step`
// runs the whole list for one token of each sequence. For more tokens, the host launches each
// phase.

// NOLINTBEGIN(modernize-avoid-c-arrays)
namespace opforge::decoder {

inline constexpr int worker_warps = 8;
inline constexpr int worker_threads = 32 * worker_warps;
/// In `step`, so many more warps write results and talk to other blocks, and so many copy weights.
inline constexpr int writer_warps = 2;
inline constexpr int feeder_warps = 2;
inline constexpr int step_warps = worker_warps + writer_warps + feeder_warps;
inline constexpr int most_batch = 16;
inline constexpr int widest_head = 256;
/// Of the query heads that share a key head, those that one pass over the keys serves.
inline constexpr int most_heads_together = 8;
inline constexpr int most_splits = 16;

/// A block takes a matrix in tiles of so many outputs, and a tile in chunks of so many bytes for
/// each output.
inline constexpr int tile_outputs = 16;
inline constexpr int chunk_bytes = 512;
/// A group of quantized weights is one or two of these.
inline constexpr int least_group = 64;

inline constexpr int sample_threads = 1024;
inline constexpr int most_words = 1 << 20;
inline constexpr int most_end_tokens = 32;

/// As opforge::WeightFormat.
enum class Format : unsigned char { plain, transposed, int8, int4 };
/// As opforge::Activation, and then none.
enum class Function : unsigned char { silu, gelu, gelu_tanh, relu, none };

constexpr bool is_quantized(Format format) {
  return format == Format::int8 || format == Format::int4;
}
constexpr int weight_bits(Format format) {
  if (!is_quantized(format)) {
    return 16;
  }
  return format == Format::int8 ? 8 : 4;
}
constexpr int chunk_inputs(Format format) {
  return chunk_bytes * 8 / weight_bits(format);
}
/// Two workers share a chunk.
constexpr int worker_inputs(Format format) {
  return chunk_inputs(format) / 2;
}
/// Of one group: its step, and for int4 its origin.
constexpr int scale_bytes(Format format) {
  if (!is_quantized(format)) {
    return 0;
  }
  return format == Format::int8 ? 4 : 8;
}
/// In shared memory. The padding puts the rows that are read together in different banks.
constexpr int chunk_stride(Format format) {
  return chunk_bytes + (!is_quantized(format) ? 16 : 8 * weight_bits(format));
}
/// A slot holds a chunk: its rows, and then its scales as [group, output].
constexpr int slot_bytes(Format format) {
  return tile_outputs *
         (chunk_stride(format) + chunk_inputs(format) / least_group * scale_bytes(format));
}
/// In shared memory, zeros follow a row of inputs up to the end of a worker's share.
constexpr int padded_width(int width, Format format) {
  return (width + worker_inputs(format) - 1) & -worker_inputs(format);
}
constexpr int input_stride(int width, Format format) {
  return 2 * padded_width(width, format) + 16;
}

struct Norm {
  enum class Kind : unsigned char { none, rms, layer };

  /// Either may be null.
  const void* weight;
  const void* bias;
  Kind kind;

  /// What its weight and bias take in shared memory, where they come before the rows.
  [[nodiscard]] constexpr int staged_bytes(int width) const {
    return static_cast<int>(kind) * 2 * width;
  }
};

struct Matrix {
  const char* data;
  const char* scales;
  const void* bias;
  int outputs;
  /// Among those of its product.
  int first_output;
  int first_tile;
};

struct Product {
  /// Their outputs lie side by side. With `is_gated` they are the gate and up, and a tile takes
  /// half of its outputs from each.
  Matrix matrices[3];
  int count;
  int tiles;
  /// How many of a row's inputs the shared memory holds at once.
  int panel;
  /// A group has 2 to the power of this many weights.
  int group_shift;
  Format format;
  Function function;
  bool is_gated;
  /// Then the output is fp32.
  bool gives_logits;
};

struct Attention {
  /// [batch, key heads, capacity, head size].
  void* keys;
  void* values;
  /// Of the queries, and of the keys.
  Norm norms[2];
  const float* frequencies;
  int pairs;
  float rotary_factor;
  float scale;
  /// The most keys that a query sees, with its own.
  int window;
};

struct alignas(256) Phase {
  enum class Kind : unsigned char {
    /// The output is each token's row of the input, times `Model::embedding_factor`.
    embed,
    /// The output is each position's row of the input, plus the residual.
    add_positions,
    /// The output is the norm of the input, plus the residual.
    normalize,
    /// The output is function(matrices * norm(input) + bias), plus the residual.
    multiply,
    /// The input has queries, keys and values. The last two join the cache.
    attend,
  };

  const void* input;
  void* output;
  /// It may be null, or the output.
  const void* residual;
  Norm norm;
  /// The elements from one row to the next.
  int inputs;
  int outputs;
  /// The block that takes the first tile, item or row. It follows the one that took the last tile
  /// before, so it is among the first to be free.
  int first_block;
  Kind kind;
  union {
    Product product;
    Attention attention;
  };
};

/// Where the sequences stand. All arrays but `tokens` are by sequence.
struct Sequences {
  /// [batch, capacity].
  long long* tokens;
  /// The tokens whose keys are in the cache. It is the same for all.
  int* cached;
  const int* padding;
  int* has_ended;
  int batch;
  int capacity;
};

struct Model {
  int vocabulary;
  float embedding_factor;
  float epsilon;
  float weight_offset;
  int heads;
  int key_heads;
  int head_size;
  /// In a row of queries, keys and values.
  int head_stride;
  int first_key;
  int first_value;
  float attention_softcap;
  float logit_softcap;
};

/// How `step` shares out attention. An item is some query heads of one key head and sequence, and a
/// team of warps takes one.
struct AttentionTeams {
  int heads_together;
  /// The query heads of one key head, and the items that share them.
  int group;
  int shares;
  /// A team has 2 to the power of this many warps.
  int warps_shift;
  /// A long sequence's keys are split among several items, about one for each 2 to the power of
  /// `keys_shift`.
  int most_splits;
  int keys_shift;

  /// A head's part of a result is its unscaled sums, its largest score and its sum of weights.
  static constexpr int part_floats(int head_size) { return head_size + 4; }
  /// In shared memory: the cosines and sines, the queries with the key and the value, and each
  /// warp's parts.
  static constexpr int angles_bytes(int head_size) { return 4 * head_size; }
  [[nodiscard]] constexpr int heads_bytes(int head_size) const {
    return (heads_together + 2) * 2 * head_size;
  }
  [[nodiscard]] constexpr int team_bytes(int head_size) const {
    return angles_bytes(head_size) + heads_bytes(head_size) +
           (heads_together << warps_shift) * part_floats(head_size) * 4;
  }
};

/// The warps' sums for two tiles.
constexpr int tile_sums_bytes(int batch) {
  return 2 * worker_warps * batch * tile_outputs * 4;
}

/// The dynamic shared memory has the ring's slots, the tiles' sums, and then room for one phase.
struct StepArguments {
  Model model;
  Sequences sequences;
  const Phase* phases;
  int phase_count;
  int slots;
  AttentionTeams teams;
  /// The blocks count themselves here after each phase. `sample` clears it.
  unsigned* arrivals;
  /// By item: the parts of split keys, and how many are there. The counts start and end at 0.
  float* parts;
  unsigned* parts_there;
};

/// For one phase, on `count` tokens of each sequence.
struct RowsArguments {
  Phase phase;
  Model model;
  Sequences sequences;
  int count;
};

struct SampleArguments {
  Sequences sequences;
  /// [batch, stride], where the stride is a multiple of 8.
  float* logits;
  int stride;
  int vocabulary;
  int prompt_length;
  /// A bit for each word that the sequence has, or null if there is no penalty.
  unsigned* seen;
  float penalty;
  /// It is 0 to take the likeliest.
  float inverse_temperature;
  int top_k;
  float top_p;
  float min_p;
  unsigned long long seed;
  int end_tokens[most_end_tokens];
  int end_count;
  int min_length;
  long long pad_token;
  unsigned* arrivals;
};

constexpr int seen_words(int vocabulary) {
  return (vocabulary + 31) / 32;
}

}  // namespace opforge::decoder
// NOLINTEND(modernize-avoid-c-arrays)

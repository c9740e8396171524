#pragma once

// What the host hands to the quantizer's kernels. Every array starts at a multiple of 16 bytes.

namespace opforge::quantizer {

inline constexpr int vector_size = 8;
inline constexpr int block_threads = 256;
/// A team is the threads that share a group, or a piece of one: a row of the block.
inline constexpr int most_team_elements = 16384;

/// How many vectors a thread holds in `quantize`, and in `relay`.
struct Holding {
  int alone;
  int in_relay;
};
inline constexpr Holding holding_halves{4, 8};
inline constexpr Holding holding_floats{4, 4};
/// Each is made from many loads.
inline constexpr Holding holding_sums{2, 2};

struct Divisor {
  long long value = 1;
  /// (2^64 - 1) / value.
  unsigned long long reciprocal = ~0ULL;
};

/// In the order of opforge::DType.
enum class Type : unsigned char { fp32, fp16, bf16 };

/// Integers of 4 or 8 bits. Of two in a byte, the earlier has the high half.
struct Codes {
  const void* bytes = nullptr;
  /// For each group its step and, if asymmetric, its origin, in fp32. With `minimums` the codes are
  /// unsigned, and this is the reciprocal of the step; both are then fp16.
  const void* params = nullptr;
  const void* minimums = nullptr;
  Divisor group_size{};
  int bits = 8;
  bool asymmetric = false;
};

/// The input is [node][device][stage][chunk], and the output [stage][device][node][chunk].
struct Swizzle {
  Divisor chunk_groups{};
  /// 0 leaves the order as it is.
  unsigned nodes = 0;
  unsigned devices = 1;
  unsigned stages = 1;
};

/// How blocks share groups that are too large for one. The counts, and the ranges, start as zeros.
struct Relay {
  /// For each group, how many of its pieces are in its range.
  unsigned* measured = nullptr;
  unsigned* blocks_started = nullptr;
  /// How many a group has, and the vectors in each but the last.
  Divisor pieces{};
  int piece_vectors = 0;
  /// How many pieces lie between the one that a block measures and the one that it encodes. No
  /// fewer than a group has.
  long long lag = 0;
};

struct QuantizeArguments {
  /// Numbers; or null, for the sum of `parts` equal slices of `addends`.
  const void* input = nullptr;
  Codes addends{};
  int parts = 0;
  /// How many vectors, and how many floats of params, a part has. Only for `reads_vectors`.
  long long part_vectors = 0;
  long long part_params = 0;
  Swizzle swizzle{};

  /// What rounding has lost so far, in the output's order. It may be null.
  void* error = nullptr;
  float error_decay = 0;

  void* output = nullptr;
  float* params = nullptr;
  /// Null to round to the nearest.
  const unsigned long long* seed = nullptr;
  /// Two words for each group. Null if a team holds a whole group, and there are no seams.
  unsigned* ranges = nullptr;
  Relay relay{};

  long long groups = 0;
  Divisor group_size{};
  int bits = 8;
  /// 2^(bits - 1).
  float reach = 0;
  bool asymmetric = false;
  /// A vector of the output is made from whole vectors, each in one group of the addends.
  bool reads_vectors = false;
  /// Some vectors are left to `encode_seams`.
  bool has_seams = false;
  Type input_type = Type::fp32;
  Type error_type = Type::fp32;
};

inline constexpr int dequantize_vectors_each = 2;
inline constexpr int dequantize_block_elements =
    block_threads * dequantize_vectors_each * vector_size;

struct DequantizeArguments {
  Codes codes{};
  void* output = nullptr;
  long long count = 0;
  /// 2^31 over the elements of a group or of a block, whichever are fewer, rounded up.
  unsigned block_reciprocal = 0;
};

}  // namespace opforge::quantizer

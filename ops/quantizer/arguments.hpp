#pragma once

// What the host hands to the quantizer's kernels. Every array starts at a multiple of 16 bytes.

namespace opforge::quantizer {

inline constexpr int vector_size = 8;
/// How many vectors a thread has in flight.
inline constexpr int thread_vectors = 4;
inline constexpr int block_threads = 256;
/// A team is the threads that share a group, or a piece of one: a row of the block.
inline constexpr int most_team_threads = 512;

struct Divisor {
  long long value = 1;
  /// (2^64 - 1) / value.
  unsigned long long reciprocal = ~0ULL;
};

struct Division {
  long long quotient = 0;
  long long remainder = 0;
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
  /// The distance between the vectors that one thread reads, over the group size.
  Division stride{};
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

struct QuantizeArguments {
  /// Numbers; or null, for the sum of `parts` equal slices of `addends`.
  const void* input = nullptr;
  Codes addends{};
  int parts = 0;
  Swizzle swizzle{};

  /// What rounding has lost so far, in the output's order. It may be null.
  void* error = nullptr;
  float error_decay = 0;

  void* output = nullptr;
  float* params = nullptr;
  /// Null to round to the nearest.
  const unsigned long long* seed = nullptr;
  /// Two words for each group, from `measure` to `encode`. They start as zeros.
  unsigned* ranges = nullptr;

  long long groups = 0;
  Divisor group_size{};
  /// How many teams measure a group.
  Divisor pieces{};
  int bits = 8;
  /// 2^(bits - 1).
  float reach = 0;
  bool asymmetric = false;
  /// Every group, of the addends too, is a whole number of vectors.
  bool whole_vectors = false;
  Type input_type = Type::fp32;
  Type error_type = Type::fp32;
};

struct DequantizeArguments {
  Codes codes{};
  void* output = nullptr;
  long long count = 0;
};

}  // namespace opforge::quantizer

#pragma once

namespace opforge::tune {

inline constexpr int block_threads = 256;
/// Fills an output before a candidate writes it, so that an element that it misses shows.
inline constexpr unsigned char poison = 0xA5;

/// How an element is laid out. With no exponent, it is compared bit for bit.
struct Encoding {
  int bytes;
  int exponent_bits;
  int fraction_bits;
};

struct Verdict {
  unsigned long long wrong;
  /// Of the last wrong element, plus one.
  unsigned long long place;
  /// These still hold the poison, and were right before it.
  unsigned long long unwritten;
};

/// One kernel does all the tasks, so that it costs one compile.
struct Task {
  enum class Kind : unsigned char {
    /// Reads `count` vectors of 16 bytes at `data`.
    read,
    /// Writes `count` elements of `data` to `numbers`, one from each stretch of `stride`.
    sample,
    compare,
  };

  Kind kind;
  Encoding encoding;
  const void* data;
  unsigned long long count;

  unsigned long long stride;
  double* numbers;

  const void* expected;
  /// What `data` held before it was poisoned; null if it was not.
  const void* original;
  double relative_error;
  double absolute_error;
  Verdict* verdict;
};

}  // namespace opforge::tune

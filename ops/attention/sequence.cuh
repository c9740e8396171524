#pragma once

#include "ops/attention/arguments.hpp"

// Where a sequence's tokens lie, and which of them see each other. Every length and index that
// comes from the caller's device memory is made safe here or in packing.cuh.

namespace opforge::attention {

__device__ inline int clamped(int value, int least, int most) {
  return min(max(value, least), most);
}

/// Tokens that lie together: a span of one element of a tensor's batch axis.
struct Segment {
  int batch;
  Span span;
};

/// The slot of a sequence, and the tokens that it holds before any are appended. With pages, they
/// are counted through the sequence's pages.
__device__ inline Segment cached_keys(const CacheIndex& cache, int sequence) {
  const int slot = cache.slots == nullptr ? sequence : cache.slots[sequence];
  const int end = cache.lengths == nullptr ? cache.capacity : cache.lengths[sequence];
  const int start = cache.starts == nullptr ? 0 : cache.starts[sequence];
  const int safe_end = clamped(end, 0, cache.capacity);
  const int first = clamped(start, 0, min(safe_end + cache.appended, cache.capacity));
  const bool is_valid = cache.pages != nullptr || (slot >= 0 && slot < cache.count);
  return {is_valid ? slot : -1, {first, safe_end - first}};
}

/// The page that has a token, or -1.
__device__ inline int page_of(const CacheIndex& cache, int sequence, int token) {
  const int page = cache.pages[sequence * cache.pages_stride + token / cache.page_size];
  return page >= 0 && page < cache.count ? page : -1;
}

/// One sequence, as a pass sees it.
struct Sequence {
  int index;
  Segment rows;
  Segment columns;
  /// A row's diagonal is at the column with the row's number plus this.
  int shift;

  template <Pass ThePass>
  __device__ static Sequence of(const Arguments& arguments, int index, Segment queries,
                                Segment keys) {
    // The last query's place, plus 1. New tokens that have no room still count.
    int end = keys.span.length;
    if (!rows_are_keys(ThePass) && arguments.cache.count > 0 && index >= 0) {
      const CacheIndex& cache = arguments.cache;
      keys = cached_keys(cache, index);
      const int room = keys.batch < 0 ? 0 : cache.capacity - keys.span.first;
      end = keys.span.length + cache.appended;
      keys.span.length = min(end, room);
    }
    const int shift = arguments.at_bottom_right ? end - queries.span.length : 0;
    return rows_are_keys(ThePass) ? Sequence{max(index, 0), keys, queries, -shift}
                                  : Sequence{max(index, 0), queries, keys, shift};
  }

  /// The first column that a row may see, and the end. They are not kept above 0.
  [[nodiscard]] __device__ int first_seen(const Arguments& arguments, int row) const {
    return row + shift - arguments.before;
  }
  [[nodiscard]] __device__ int end_seen(const Arguments& arguments, int row) const {
    return min(row + shift + arguments.after + 1, columns.span.length);
  }

  /// The columns that lie together with a strip, from its first on. There may be none.
  [[nodiscard]] __device__ Segment columns_from(const Arguments& arguments, int strip) const {
    const int token = strip * strip_size;
    const int left = max(columns.span.length - token, 0);
    const CacheIndex& cache = arguments.cache;
    if (left == 0) {
      return {};
    }
    if (cache.pages == nullptr) {
      return {columns.batch, {columns.span.first + token, left}};
    }
    const int page = page_of(cache, index, token);
    const int first = token % cache.page_size;
    return {max(page, 0), {first, page < 0 ? 0 : min(left, cache.page_size - first)}};
  }
  [[nodiscard]] __device__ Segment rows_from(int strip) const {
    const int token = min(strip * strip_size, rows.span.length);
    return {rows.batch, {rows.span.first + token, rows.span.length - token}};
  }
};

/// Beside a lower term, fp32 could not hold the score, so that counts as minus infinity.
inline constexpr float lowest_term = -0x1p20F;

/// From a sequence's first key on.
__device__ inline const float* key_biases_of(const Arguments& arguments, int sequence,
                                             const Segment& keys) {
  return arguments.key_bias + static_cast<long long>(sequence) * arguments.keys + keys.span.first;
}

template <typename T>
__device__ T* address_in(const Matrix& matrix, int batch, int head, int token) {
  return static_cast<T*>(matrix.data) + batch * matrix.batch_stride + head * matrix.head_stride +
         token * matrix.row_stride;
}

}  // namespace opforge::attention

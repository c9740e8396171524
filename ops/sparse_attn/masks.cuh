#pragma once

#include "ops/device/philox.cuh"
#include "ops/sparse_attn/work.cuh"

namespace opforge::attention {

__device__ inline float minus_infinity() {
  return __uint_as_float(0xff800000U);
}

/// What happens to a task's scores and weights, element by element. Only with `Extras` may there
/// be addends or dropout, whose code would triple the others' compile time and make them spill.
template <typename T, Pass ThePass, int Step, bool Extras>
class Masks {
 public:
  __device__ Masks(const Arguments& arguments, const Task& task)
      : arguments_(arguments),
        task_(task),
        own_rows_(1U << warp_of_job()),
        diagonal_(arguments.causal ? task.strip : -1),
        // In the keys' pass the statistics cancel the queries past the end.
        first_cut_(by_keys ? no_strip + 1 : arguments.column_length / strip_size) {}

  /// Whether every row attends to every column. Most steps are whole, and pay for this test alone.
  [[nodiscard]] __device__ bool is_whole(const Columns<Step>& columns) const {
    return !__any_sync(all_lanes, is_absent(columns) | is_cut(columns));
  }

  /// Applies the layout, the causal mask, the end of the sequence and the addends to scores that
  /// are not yet scaled.
  __device__ void apply(Fragment<Step>& scores, const Columns<Step>& columns, bool whole) const {
    if constexpr (Extras) {
      add(scores, columns);
    }
    if (whole) {
      return;
    }
    if (!__any_sync(all_lanes, is_cut(columns) && !is_absent(columns))) {
      const unsigned absent = Columns<Step>::places(is_absent(columns));
#pragma unroll
      for (int element = 0; element < scores.size; ++element) {
        scores[element] = (absent >> (element / 8) & 1) != 0 ? minus_infinity() : scores[element];
      }
      return;
    }
    cut(scores, columns);
  }

  [[nodiscard]] __device__ bool has_dropout() const { return Extras && arguments_.seed != nullptr; }

  /// A bit for each of the lane's elements that dropout takes. It depends on the seed, the plane,
  /// the query and the key alone, so every pass and every path gets the same.
  [[nodiscard]] __device__ unsigned long long dropped(const Columns<Step>& columns) const {
    const unsigned long long seed = *arguments_.seed;
    unsigned long long bits = 0;
#pragma unroll 2
    for (int place = 0; place < strips; ++place) {
      const auto own = static_cast<unsigned>(task_.strip);
      const auto other = static_cast<unsigned>(columns.strip(place));
      // Each word serves the lane's two neighbours in one 8 x 8 quarter, with queries as rows.
      uint4 random = device::philox(
          {by_keys ? other : own, by_keys ? own : other,
           static_cast<unsigned>(task_.plane(arguments_)), static_cast<unsigned>(lane_index())},
          seed);
      if constexpr (by_keys) {
        random = {transposed(random.x), transposed(random.z), transposed(random.y),
                  transposed(random.w)};
      }
      const unsigned eight = two_dropped(random.x) | two_dropped(random.y) << 2 |
                             two_dropped(random.z) << 4 | two_dropped(random.w) << 6;
      bits |= static_cast<unsigned long long>(eight) << (8 * place);
    }
    return bits;
  }

  template <int Size>
  __device__ static void drop(Fragment<Size>& fragment, unsigned long long bits) {
#pragma unroll
    for (int element = 0; element < fragment.size; ++element) {
      fragment[element] = (bits >> element & 1) != 0 ? 0 : fragment[element];
    }
  }

  /// Writes out the gradients of the scores that exist. The chunk starts at the element `first`.
  template <int Size>
  __device__ void store(const Fragment<Size>& gradients, int first,
                        const Columns<Step>& columns) const {
    const unsigned attended = columns.attended_by(own_rows_);
    float* plane = arguments_.score_gradients + static_cast<long long>(task_.plane(arguments_)) *
                                                    arguments_.row_length *
                                                    arguments_.column_length;
#pragma unroll
    for (int element = first; element < first + gradients.size; ++element) {
      const int row = task_.row(device::row_half(element));
      const int column =
          columns.strip(element / 8) * strip_size + device::fragment_column(element % 8);
      if ((attended >> (element / 8) & 1) != 0 && row < arguments_.row_length &&
          column < arguments_.column_length) {
        plane[static_cast<long long>(row) * arguments_.column_length + column] =
            gradients[element - first] / arguments_.keep_share;
      }
    }
  }

 private:
  static constexpr bool by_keys = ThePass == Pass::keys;
  static constexpr int strips = Step / strip_size;

  /// Of the lane's entry.
  [[nodiscard]] __device__ bool is_absent(const Columns<Step>& columns) const {
    return (columns.entry & own_rows_) == 0;
  }
  [[nodiscard]] __device__ bool is_cut(const Columns<Step>& columns) const {
    return (columns.own_strip() == diagonal_) | (columns.own_strip() >= first_cut_);
  }

  /// For a step with the diagonal or the end of the sequence in it.
  __device__ void cut(Fragment<Step>& scores, const Columns<Step>& columns) const {
    const int first_column = columns.own_strip() * strip_size;
    const int own_end =
        is_absent(columns) ? 0 : min(arguments_.column_length - first_column, strip_size);
    const unsigned diagonal = Columns<Step>::places(columns.own_strip() == diagonal_);
#pragma unroll
    for (int place = 0; place < strips; ++place) {
      const int end = __shfl_sync(all_lanes, own_end, place);
      const bool on_diagonal = (diagonal >> place & 1) != 0;
#pragma unroll
      for (int element = 0; element < 8; ++element) {
        const int column = device::fragment_column(element);
        const int row = device::fragment_row(device::row_half(element));
        if (column >= end || (on_diagonal && (by_keys ? column < row : column > row))) {
          scores[8 * place + element] = minus_infinity();
        }
      }
    }
  }

  /// `read(row, column)` is given tokens that exist; what it says of others does not matter.
  template <typename Read>
  __device__ void add_each(Fragment<Step>& scores, const Columns<Step>& columns,
                           const Read& read) const {
    // Beside so low a value, fp32 could not hold the score, and its rounding could overflow.
    constexpr float as_good_as_infinite = -0x1p20F;
    const float unscale = 1 / arguments_.scale;
#pragma unroll
    for (int element = 0; element < scores.size; ++element) {
      const int row = min(task_.row(device::row_half(element)), arguments_.row_length - 1);
      const int column =
          min(columns.strip(element / 8) * strip_size + device::fragment_column(element % 8),
              arguments_.column_length - 1);
      const float value = by_keys ? read(column, row) : read(row, column);
      scores[element] =
          value < as_good_as_infinite ? minus_infinity() : scores[element] + value * unscale;
    }
  }

  __device__ void add(Fragment<Step>& scores, const Columns<Step>& columns) const {
    if (arguments_.key_bias != nullptr) {
      const float* bias =
          arguments_.key_bias + static_cast<long long>(task_.batch) *
                                    (by_keys ? arguments_.row_length : arguments_.column_length);
      add_each(scores, columns, [&](int /*query*/, int key) { return bias[key]; });
    }
#pragma unroll 1
    for (int index = 0; index < 2; ++index) {
      const Addend addend = index == 0 ? arguments_.addends[0] : arguments_.addends[1];
      if (addend.data == nullptr) {
        break;
      }
      const T* plane = static_cast<const T*>(addend.data) + task_.batch * addend.batch_stride +
                       task_.head * addend.head_stride;
      add_each(scores, columns, [&](int query, int key) {
        return device::to_float(plane[query * addend.query_stride + key * addend.key_stride]);
      });
    }
  }

  [[nodiscard]] __device__ unsigned two_dropped(unsigned word) const {
    return ((word & 0xffff) < arguments_.drop_threshold ? 1U : 0U) |
           (word >> 16 < arguments_.drop_threshold ? 2U : 0U);
  }

  /// Of an 8 x 8 matrix of 16-bit numbers, of which each lane has two.
  __device__ static unsigned transposed(unsigned word) {
    const int row = lane_index() / 4;
    const int source = lane_index() % 4 * 8 + row / 2;
    return __byte_perm(__shfl_sync(all_lanes, word, source),
                       __shfl_sync(all_lanes, word, source + 4), row % 2 == 0 ? 0x5410 : 0x7632);
  }

  const Arguments& arguments_;
  const Task& task_;
  unsigned own_rows_;
  int diagonal_;
  int first_cut_;
};

}  // namespace opforge::attention

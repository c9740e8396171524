#pragma once

#include "ops/attention/dropout.cuh"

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

  /// What is known of a step without its scores, and so can be found while they are multiplied.
  struct Ahead {
    /// Whether every row attends to every column. Most steps do, and pay for this test alone.
    bool is_whole;
    unsigned long long dropped;
    /// Those of the lane's two rows. Or else the lanes share the columns' out, two strips to each.
    float key_biases[ThePass == Pass::keys ? 2 : Step / 32];
  };

  [[nodiscard]] __device__ Ahead look_ahead(const Columns<Step>& columns) const {
    Ahead ahead{};
    // Loads return in order, and the biases may take long.
    const unsigned long long seed = has_dropout() ? *arguments_.seed : 0;
    if (Extras && arguments_.key_bias != nullptr) {
      load_key_biases(ahead.key_biases, columns);
    }
    if (has_dropout()) {
      ahead.dropped = dropped_in<by_keys>(arguments_, seed, task_, columns);
    }
    ahead.is_whole = !__any_sync(all_lanes, is_absent(columns) | is_cut(columns));
    return ahead;
  }

  /// Applies the layout, the causal mask, the end of the sequence and the addends to scores that
  /// are not yet scaled.
  __device__ void apply(Fragment<Step>& scores, const Columns<Step>& columns,
                        const Ahead& ahead) const {
    if constexpr (Extras) {
      add_key_biases(scores, ahead.key_biases);
      add_addends(scores, columns);
    }
    if (ahead.is_whole) {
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

  /// Beside so low a value, fp32 could not hold the score, and its rounding could overflow.
  __device__ static float as_added(float value) {
    return value < -0x1p20F ? minus_infinity() : value;
  }

  /// The last key stands in for those past it.
  template <int Count>
  __device__ void load_key_biases(float (&biases)[Count], const Columns<Step>& columns) const {
    const int keys = by_keys ? arguments_.row_length : arguments_.column_length;
    const float* all = arguments_.key_bias + static_cast<long long>(task_.batch) * keys;
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      const int key = by_keys ? task_.row(index)
                              : columns.strip(2 * index + lane_index() / strip_size) * strip_size +
                                    lane_index() % strip_size;
      biases[index] = all[min(key, keys - 1)];
    }
  }

  /// Most of a padding mask is zeros.
  template <int Count>
  __device__ void add_key_biases(Fragment<Step>& scores, const float (&biases)[Count]) const {
    bool matters = false;
#pragma unroll
    for (const float bias : biases) {
      matters |= bias != 0;
    }
    if (!__any_sync(all_lanes, matters)) {
      return;
    }
#pragma unroll
    for (int column = 0; column < scores.size / 2; ++column) {
      const int upper = column / 2 * 4 + column % 2;
      const float bias = by_keys ? as_added(biases[0])
                                 : __shfl_sync(all_lanes, as_added(biases[upper / 16]),
                                               device::fragment_column(upper % 16));
      scores[upper] += bias * arguments_.inverse_scale;
      scores[upper + 2] +=
          (by_keys ? as_added(biases[Count - 1]) : bias) * arguments_.inverse_scale;
    }
  }

  /// The last token stands in for those past it.
  __device__ void add_addends(Fragment<Step>& scores, const Columns<Step>& columns) const {
#pragma unroll 1
    for (int index = 0; index < 2; ++index) {
      const Addend addend = index == 0 ? arguments_.addends[0] : arguments_.addends[1];
      if (addend.data == nullptr) {
        break;
      }
      const T* plane = static_cast<const T*>(addend.data) + task_.batch * addend.batch_stride +
                       task_.head * addend.head_stride;
      const long long row_stride = by_keys ? addend.key_stride : addend.query_stride;
      const long long column_stride = by_keys ? addend.query_stride : addend.key_stride;
#pragma unroll
      for (int element = 0; element < scores.size; ++element) {
        const int row = min(task_.row(device::row_half(element)), arguments_.row_length - 1);
        const int column =
            min(columns.strip(element / 8) * strip_size + device::fragment_column(element % 8),
                arguments_.column_length - 1);
        const float value = device::to_float(plane[row * row_stride + column * column_stride]);
        scores[element] += as_added(value) * arguments_.inverse_scale;
      }
    }
  }

  const Arguments& arguments_;
  const Task& task_;
  unsigned own_rows_;
  int diagonal_;
  int first_cut_;
};

}  // namespace opforge::attention

#pragma once

#include "ops/attention/dropout.cuh"
#include "ops/attention/score_terms.cuh"

namespace opforge::attention {

/// What happens to a task's scores and weights, element by element. Only with `Extras` may there
/// be score terms or dropout, whose code would triple the others' compile time and make them spill.
template <typename T, Pass ThePass, int Step, bool Extras>
class Masks {
  using Terms = ScoreTerms<T, ThePass, Step>;

 public:
  __device__ Masks(const Arguments& arguments, const Task<ThePass>& task)
      : arguments_(arguments),
        task_(task),
        terms_(arguments, task),
        own_rows_(1U << warp_of_job()) {
    const Sequence& sequence = task.sequence();
    const int first = task.token_of(arguments, task.strip * strip_size);
    const int last = task.token_of(arguments, task.strip * strip_size + strip_size - 1);
    const bool lacks_rows = cuts_rows && last >= sequence.rows.span.length;
    first_whole_ = (sequence.first_seen(arguments, last) + strip_size - 1) >> 4;
    end_whole_ = lacks_rows ? 0 : sequence.end_seen(arguments, first) >> 4;
  }

  /// What is known of a step without its scores, and so can be found while they are multiplied.
  struct Ahead {
    /// Whether every row attends to every column. Most steps do, and pay for this test alone.
    bool is_whole;
    unsigned long long dropped;
    Terms::KeyBiases key_biases;
  };

  [[nodiscard]] __device__ Ahead look_ahead(const Columns<Step>& columns) const {
    Ahead ahead{};
    // Loads return in order, and the biases may take long.
    const unsigned long long seed = has_dropout() ? *arguments_.seed : 0;
    if constexpr (Extras) {
      ahead.key_biases = terms_.load_key_biases(columns);
    }
    if (has_dropout()) {
      ahead.dropped = dropped_in<rows_are_keys(ThePass)>(arguments_, seed, plane_of(columns),
                                                         task_.strip, columns);
    }
    ahead.is_whole = !__any_sync(all_lanes, is_absent(columns) | is_cut(columns));
    return ahead;
  }

  /// Applies the terms, the layout, the window and the end of the sequence to scores that are not
  /// yet scaled. For `with_slope`, see ScoreTerms.
  template <typename WithSlope>
  __device__ void apply(Fragment<Step>& scores, const Columns<Step>& columns, const Ahead& ahead,
                        const WithSlope& with_slope) const {
    if constexpr (Extras) {
      terms_.apply(scores, columns, ahead.key_biases, with_slope);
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

  [[nodiscard]] __device__ bool has_dropout() const {
    return Extras && ThePass != Pass::decode && arguments_.seed != nullptr;
  }

  /// Writes out the gradients of the scores that exist. The chunk starts at the element `first`.
  template <int Size>
  __device__ void store(const Fragment<Size>& gradients, int first,
                        const Columns<Step>& columns) const {
    const unsigned attended = columns.attended_by(own_rows_);
    float* plane = arguments_.score_gradients +
                   static_cast<long long>(plane_of(columns)) * arguments_.queries * arguments_.keys;
#pragma unroll
    for (int element = first; element < first + gradients.size; ++element) {
      const int row = task_.row(device::row_half(element));
      const int column =
          columns.strip(element / 8) * strip_size + device::fragment_column(element % 8);
      if ((attended >> (element / 8) & 1) != 0 && row < arguments_.queries &&
          column < arguments_.keys) {
        plane[static_cast<long long>(row) * arguments_.keys + column] =
            gradients[element - first] / arguments_.keep_share;
      }
    }
  }

 private:
  /// Elsewhere, a row that does not exist harms only its own results.
  static constexpr bool cuts_rows = ThePass == Pass::fused;

  [[nodiscard]] __device__ int plane_of(const Columns<Step>& columns) const {
    return task_.sequence().index * arguments_.query_heads + terms_.query_head(columns, 0);
  }

  /// Of the lane's entry.
  [[nodiscard]] __device__ bool is_absent(const Columns<Step>& columns) const {
    return (columns.entry & own_rows_) == 0;
  }
  [[nodiscard]] __device__ bool is_cut(const Columns<Step>& columns) const {
    return (columns.own_strip() < first_whole_) | (columns.own_strip() >= end_whole_);
  }

  /// For a step with an edge of the window, or the end of the sequence, in it.
  __device__ void cut(Fragment<Step>& scores, const Columns<Step>& columns) const {
    int first[2];
    unsigned count[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = task_.token(arguments_, half);
      const int start = task_.sequence().first_seen(arguments_, token);
      const bool is_cut_off = cuts_rows && !task_.exists(arguments_, half);
      count[half] = is_cut_off ? 0 : max(task_.sequence().end_seen(arguments_, token) - start, 0);
      first[half] = start - device::fragment_column(0);
    }
    const int own_start = (is_absent(columns) ? no_strip : columns.own_strip()) * strip_size;
#pragma unroll
    for (int place = 0; place < Columns<Step>::strips; ++place) {
      const int start = __shfl_sync(all_lanes, own_start, place);
#pragma unroll
      for (int element = 0; element < 8; ++element) {
        const int half = device::row_half(element);
        if (static_cast<unsigned>(start - first[half] + element / 4 * 8 + element % 2) >=
            count[half]) {
          scores[8 * place + element] = minus_infinity();
        }
      }
    }
  }

  const Arguments& arguments_;
  const Task<ThePass>& task_;
  Terms terms_;
  unsigned own_rows_;
  /// The strips of columns that every row of this warp's sees whole.
  int first_whole_;
  int end_whole_;
};

}  // namespace opforge::attention

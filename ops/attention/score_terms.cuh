#pragma once

#include "ops/attention/work.cuh"
#include "ops/device/exponential.cuh"

namespace opforge::attention {

using device::log2_e;
using device::power_of_two;

/// What changes a task's scores, which are not yet scaled: the softcap, and then what is added.
template <typename T, Pass ThePass, int Step>
class ScoreTerms {
  static constexpr bool by_keys = rows_are_keys(ThePass);

 public:
  /// Those of the lane's two rows. Or else the lanes share the columns' out, two strips to each.
  struct KeyBiases {
    float of[by_keys ? 2 : Step / 32];
  };

  __device__ ScoreTerms(const Arguments& arguments, const Task<ThePass>& task)
      : arguments_(arguments), task_(task) {}

  /// The last key stands in for those past it.
  [[nodiscard]] __device__ KeyBiases load_key_biases(const Columns<Step>& columns) const {
    KeyBiases biases{};
    if (arguments_.key_bias != nullptr) {
      const Segment& keys = by_keys ? task_.sequence().rows : task_.sequence().columns;
      const float* all = key_biases_of(arguments_, task_.sequence().index, keys);
#pragma unroll
      for (int index = 0; index < sizeof(biases) / sizeof(float); ++index) {
        const int key = by_keys
                            ? task_.row(index)
                            : columns.strip(2 * index + lane_index() / strip_size) * strip_size +
                                  lane_index() % strip_size;
        biases.of[index] = all[min(key, keys.span.length - 1)];
      }
    }
    return biases;
  }

  /// With a softcap, it calls `with_slope(element, the cap's derivative there)`.
  template <typename WithSlope>
  __device__ void apply(Fragment<Step>& scores, const Columns<Step>& columns,
                        const KeyBiases& biases, const WithSlope& with_slope) const {
    if (arguments_.softcap != 0) {
      cap(scores, with_slope);
    }
    if (arguments_.slopes != nullptr) {
      add_distances(scores, columns);
    }
    add_addends(scores, columns);
    add_key_biases(scores, biases);
  }

  [[nodiscard]] __device__ int query_head(const Columns<Step>& columns, int half) const {
    return by_keys ? task_.place->column_head + columns.member : task_.head(arguments_, half);
  }

 private:
  __device__ static float as_added(float value) {
    return value < lowest_term ? minus_infinity() : value;
  }

  /// The GPU's own tanh has 11 bits, and a cap of 50 would magnify its error.
  __device__ static float tangent(float value) {
    return sizeof(T) == 4 ? tanhf(value) : 1 - __fdividef(2, power_of_two(2 * log2_e * value) + 1);
  }

  template <typename WithSlope>
  __device__ void cap(Fragment<Step>& scores, const WithSlope& with_slope) const {
    const float height = arguments_.softcap * arguments_.inverse_scale;
    const float inverse = __frcp_rn(height);
#pragma unroll
    for (int element = 0; element < scores.size; ++element) {
      const float share = tangent(scores[element] * inverse);
      scores[element] = height * share;
      with_slope(element, fmaf(-share, share, 1));
    }
  }

  /// ALiBi.
  __device__ void add_distances(Fragment<Step>& scores, const Columns<Step>& columns) const {
    const float* slopes = arguments_.slopes + task_.sequence().index * arguments_.slopes_stride;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float slope = slopes[query_head(columns, half)] * arguments_.inverse_scale;
      const int diagonal = task_.token(arguments_, half) + task_.sequence().shift;
#pragma unroll
      for (int place = 0; place < Columns<Step>::strips; ++place) {
        const auto first = static_cast<float>(columns.strip(place) * strip_size +
                                              device::fragment_column(0) - diagonal);
#pragma unroll
        for (int own = 0; own < 4; ++own) {
          const int further = own / 2 * 8 + own % 2;
          scores[8 * place + own / 2 * 4 + 2 * half + own % 2] -=
              slope * fabsf(first + static_cast<float>(further));
        }
      }
    }
  }

  /// Most of a padding mask is zeros. Rows of keys are not cleared, so a padded one's may be NaN.
  __device__ void add_key_biases(Fragment<Step>& scores, const KeyBiases& biases) const {
    bool matters = false;
#pragma unroll
    for (const float bias : biases.of) {
      matters |= bias != 0;
    }
    if (!__any_sync(all_lanes, matters)) {
      return;
    }
#pragma unroll
    for (int element = 0; element < scores.size; ++element) {
      if constexpr (by_keys) {
        const float bias = biases.of[device::row_half(element)];
        // The minimum with NaN is the other number. A choice here would take twice the registers.
        scores[element] = fminf(fmaf(bias, arguments_.inverse_scale, scores[element]),
                                bias < lowest_term ? minus_infinity() : __uint_as_float(~0U));
      } else if (device::row_half(element) == 0) {
        const float bias = __shfl_sync(all_lanes, as_added(biases.of[element / 16]),
                                       device::fragment_column(element % 16));
        scores[element] += bias * arguments_.inverse_scale;
        scores[element + 2] += bias * arguments_.inverse_scale;
      }
    }
  }

  /// The last token stands in for those past it.
  __device__ void add_addends(Fragment<Step>& scores, const Columns<Step>& columns) const {
    const Sequence& sequence = task_.sequence();
#pragma unroll 1
    for (int index = 0; index < 2; ++index) {
      const Addend addend = index == 0 ? arguments_.addends[0] : arguments_.addends[1];
      if (addend.data == nullptr) {
        break;
      }
      const long long row_stride = by_keys ? addend.key_stride : addend.query_stride;
      const long long column_stride = by_keys ? addend.query_stride : addend.key_stride;
      const T* rows[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        rows[half] =
            static_cast<const T*>(addend.data) + sequence.index * addend.batch_stride +
            query_head(columns, half) * addend.head_stride +
            min(task_.token(arguments_, half), sequence.rows.span.length - 1) * row_stride +
            sequence.columns.span.first * column_stride;
      }
      const int last = sequence.columns.span.length - 1;
#pragma unroll
      for (int element = 0; element < scores.size; ++element) {
        const int column = min(
            columns.strip(element / 8) * strip_size + device::fragment_column(element % 8), last);
        const float value =
            device::to_float(rows[device::row_half(element)][column * column_stride]);
        scores[element] += as_added(value) * arguments_.inverse_scale;
      }
    }
  }

  const Arguments& arguments_;
  const Task<ThePass>& task_;
};

}  // namespace opforge::attention

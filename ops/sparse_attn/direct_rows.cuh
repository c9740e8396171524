#pragma once

#include "ops/sparse_attn/work.cuh"

namespace opforge::attention {

/// For the engines whose warps read and write their own rows in device memory, and wait for nothing
/// but their own instructions. See engine.cuh.
template <typename T, bool Wide = false>
class DirectRows {
 public:
  static constexpr bool overlaps = false;

  template <typename Step>
  __device__ void skip(const Step& /*step*/) {}
  template <typename Step>
  __device__ void release(const Step& /*step*/, int /*operand*/) {}
  template <int Size>
  __device__ void settle(Fragment<Size>& /*fragment*/) {}
  template <int Pending, typename... Fragments>
  __device__ void await(Fragments&... /*fragments*/) {}

  __device__ void measure_rows(const Task& task, float (&log_sums)[2], float (&deltas)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = min(task.row(half), arguments_.row_length - 1);
      log_sums[half] = arguments_.log_sums[task.first_query(arguments_) + row];
      deltas[half] =
          dot(task.row_of<T>(arguments_.output, row), task.row_of<T>(arguments_.rows[1], row));
    }
  }

  template <int Size>
  __device__ void store(const Task& task, int result, const Fragment<Size>& fragment) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int first = task.part * Size;
      device::store_row(task.row_of<T>(arguments_.results[result], task.row(half)) + first,
                        task.row(half) < arguments_.row_length ? arguments_.head_size - first : 0,
                        fragment, half);
    }
  }

 protected:
  __device__ explicit DirectRows(const Arguments& arguments) : arguments_(arguments) {}

  [[nodiscard]] __device__ const Arguments& arguments() const { return arguments_; }

  /// `add(sums, first, end)` adds the terms of those elements. A wide head goes in parts, or fp32
  /// would show the roundings of so long a sum.
  template <int Size, typename Add>
  __device__ void sum_over_head(Fragment<Size>& sums, const Add& add) const {
    if constexpr (Wide) {
      for (int first = 0; first < arguments_.head_size; first += wide_part) {
        Fragment<Size> part{};
        add(part, first, min(first + wide_part, arguments_.head_size));
#pragma unroll
        for (int element = 0; element < sums.size; ++element) {
          sums[element] += part[element];
        }
      }
    } else {
      add(sums, 0, arguments_.head_size);
    }
  }

 private:
  __device__ float dot(const T* left, const T* right) const {
    constexpr int width = 16 / sizeof(T);
    struct alignas(16) Vector {
      T values[width];
    };
    // fp32 is summed in the order of dO . V, so that the two cancel where one key has all the
    // weight.
    constexpr int lanes = sizeof(T) == 4 ? 1 : 4;
    Fragment<2> sum{};
    sum_over_head(sum, [&](Fragment<2>& own, int start, int end) {
#pragma unroll 2
      for (int at = start + lane_index() % lanes * width; at < end; at += lanes * width) {
        const Vector first = *reinterpret_cast<const Vector*>(left + at);
        const Vector second = *reinterpret_cast<const Vector*>(right + at);
#pragma unroll
        for (int each = 0; each < width; ++each) {
          own[0] += device::to_float(first.values[each]) * device::to_float(second.values[each]);
        }
      }
    });
    return lanes == 1 ? sum[0] : device::row_sum(sum[0]);
  }

  const Arguments& arguments_;
};

}  // namespace opforge::attention

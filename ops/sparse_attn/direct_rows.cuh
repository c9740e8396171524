#pragma once

#include "ops/sparse_attn/work.cuh"

namespace opforge::attention {

/// For the engines whose warps read and write their own rows in device memory, and wait for nothing
/// but their own instructions. See engine.cuh.
template <typename T>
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

 private:
  __device__ float dot(const T* left, const T* right) const {
    constexpr int width = 16 / sizeof(T);
    struct alignas(16) Vector {
      T values[width];
    };
    // fp32 is summed in the order of dO . V, so that the two cancel where one key has all the
    // weight.
    constexpr int lanes = sizeof(T) == 4 ? 1 : 4;
    float sum = 0;
#pragma unroll 2
    for (int at = lane_index() % lanes * width; at < arguments_.head_size; at += lanes * width) {
      const Vector first = *reinterpret_cast<const Vector*>(left + at);
      const Vector second = *reinterpret_cast<const Vector*>(right + at);
#pragma unroll
      for (int each = 0; each < width; ++each) {
        sum += device::to_float(first.values[each]) * device::to_float(second.values[each]);
      }
    }
    return lanes == 1 ? sum : device::row_sum(sum);
  }

  const Arguments& arguments_;
};

}  // namespace opforge::attention

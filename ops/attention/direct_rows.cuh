#pragma once

#include "ops/attention/work.cuh"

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

  [[nodiscard]] __device__ float log_sum_of(const Task& task, int half) const {
    return arguments_
        .log_sums[task.first_query(arguments_) + min(task.row(half), arguments_.row_length - 1)];
  }

 private:
  const Arguments& arguments_;
};

}  // namespace opforge::attention

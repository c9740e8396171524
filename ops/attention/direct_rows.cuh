#pragma once

#include "ops/attention/job_reader.cuh"

namespace opforge::attention {

/// Stores a warp's rows of a result, from the column `first` on.
template <typename T, Pass ThePass, int Size>
__device__ void store_rows(const Arguments& arguments, const Task<ThePass>& task,
                           const Matrix& result, int first, const Fragment<Size>& fragment) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    device::store_row(task.template row_of<T>(arguments, result, half) + first,
                      task.exists(arguments, half) ? result.size - first : 0, fragment, half);
  }
}

/// For the engines whose warps read and write their own rows in device memory, and wait for nothing
/// but their own instructions. See engine.cuh.
template <typename T, Pass ThePass>
class DirectRows {
 public:
  static constexpr Pass pass = ThePass;

  template <typename Step>
  __device__ void skip(const Step& /*step*/) {}
  template <typename Step>
  __device__ void release(const Step& /*step*/, int /*operand*/) {}
  template <typename Step>
  __device__ void await_columns(const Step& /*step*/, int /*operand*/) {}
  template <typename Values>
  __device__ void pin(Values& /*values*/) {}
  template <int Size>
  __device__ void settle(Fragment<Size>& /*fragment*/) {}
  template <int Pending, typename... Fragments>
  __device__ void await(Fragments&... /*fragments*/) {}

  template <typename Step>
  [[nodiscard]] __device__ const Statistics& statistics(const Step& step, int place) const {
    return *statistics_at(arguments_, *task_.place, step.member, step.strip(place));
  }

  template <int Size>
  __device__ void store(const Task<ThePass>& task, int result,
                        const Fragment<Size>& fragment) const {
    store_rows<T>(arguments_, task, arguments_.results[result], task.part * Size, fragment);
  }

 protected:
  __device__ DirectRows(const Arguments& arguments, const Task<ThePass>& task)
      : arguments_(arguments), task_(task) {}

  [[nodiscard]] __device__ const Arguments& arguments() const { return arguments_; }
  [[nodiscard]] __device__ const Task<ThePass>& task() const { return task_; }

  [[nodiscard]] __device__ const T* row_of(const Matrix& matrix, int half) const {
    return task_.template row_of<T>(arguments_, matrix, half);
  }
  /// The first column of a result that the task has.
  [[nodiscard]] __device__ int first_of_part(int size) const {
    return ThePass == Pass::decode ? 0 : task_.part * size;
  }

 private:
  const Arguments& arguments_;
  const Task<ThePass>& task_;
};

/// The last query stands in for those past it.
template <Pass ThePass>
__device__ float saved_log_sum(const Arguments& arguments, const Task<ThePass>& task, int half) {
  return arguments.log_sums[task.place->first_query +
                            min(task.row(half), task.sequence().rows.span.length - 1)];
}

}  // namespace opforge::attention

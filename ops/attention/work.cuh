#pragma once

#include "ops/attention/arguments.hpp"
#include "ops/device/fragment.cuh"

// Which job a thread block does, and which columns come at each of its steps.

namespace opforge::attention {

// NOLINTBEGIN(misc-unused-using-decls): they are for the files that include this.
using device::all_lanes;
using device::Fragment;
using device::lane_index;
// NOLINTEND(misc-unused-using-decls)

__device__ inline int strips_in(int length) {
  return (length + strip_size - 1) / strip_size;
}

/// A job, for one plane and one part of the results.
struct Task {
  int batch;
  int head;
  int part;
  /// The strip of rows that is this warp's.
  int strip;
  int steps;

  [[nodiscard]] __device__ int plane(const Arguments& arguments) const {
    return batch * arguments.heads + head;
  }
  /// Of the plane, among those of all padded planes.
  [[nodiscard]] __device__ long long first_query(const Arguments& arguments) const {
    return static_cast<long long>(plane(arguments)) * arguments.padded_queries;
  }
  /// One of the lane's two rows.
  [[nodiscard]] __device__ int row(int half) const {
    return strip * strip_size + device::fragment_row(half);
  }
  template <typename T>
  [[nodiscard]] __device__ T* row_of(const Matrix& matrix, int row) const {
    return static_cast<T*>(matrix.data) + batch * matrix.batch_stride + head * matrix.head_stride +
           row * matrix.row_stride;
  }
};

/// Reads a job from the schedule, or works it out for dense attention.
template <Pass ThePass, int Step, int Parts>
class JobReader {
 public:
  /// `strip_of_job` is the one that this thread wants in its task.
  __device__ JobReader(const Arguments& arguments, int index, int strip_of_job) {
    task_.part = index % Parts;
    index /= Parts;
    // Within a group of planes, every plane's longest job comes before any's second longest. The
    // group that is short of planes goes first, so that the last one's long jobs start early.
    const int together = arguments.planes_together;
    const int odd_planes = arguments.planes % together;
    const bool in_odd_group = index < odd_planes * arguments.job_count;
    const int planes = in_odd_group ? odd_planes : together;
    const int within = in_odd_group ? index : index - odd_planes * arguments.job_count;
    const int group = within / (planes * arguments.job_count);
    const int plane = (in_odd_group ? 0 : odd_planes) + group * planes + within % planes;
    const int rank = within / planes - group * arguments.job_count;
    task_.batch = plane / arguments.heads;
    task_.head = plane % arguments.heads;
    if (arguments.jobs != nullptr) {
      const Job& job = arguments.jobs[task_.head * arguments.jobs_head_stride + rank];
      task_.strip = job.strips[strip_of_job];
      first_ = job.first_entry;
      count_ = job.entry_count;
    } else {
      // Under a causal mask, late queries and early keys have the most to do.
      first_row_ = (ThePass == Pass::keys ? rank : arguments.job_count - 1 - rank) * job_strips;
      task_.strip = first_row_ + strip_of_job;
      int end = strips_in(arguments.column_length);
      if (arguments.causal) {
        first_ = ThePass == Pass::keys ? min(first_row_, end) : 0;
        end = ThePass == Pass::keys ? end : min(first_row_ + job_strips, end);
      }
      count_ = end - static_cast<int>(first_);
    }
    task_.steps = (count_ + strips - 1) / strips;
  }

  /// One that marks the end of the work, with a negative count of steps.
  __device__ JobReader() { task_.steps = -1; }

  [[nodiscard]] __device__ const Task& task() const { return task_; }

  /// The strip at `place` in a step.
  [[nodiscard]] __device__ Entry entry(const Arguments& arguments, int step, int place) const {
    const int index = step * strips + place;
    if (index >= count_) {
      return no_entry;
    }
    if (arguments.jobs != nullptr) {
      return arguments.entries[first_ + index];
    }
    const int strip = static_cast<int>(first_) + index;
    unsigned rows = 0xff;
    if (arguments.causal) {
      const int diagonal = min(max(strip - first_row_, -1), job_strips);
      rows &= ThePass == Pass::keys ? (1U << (diagonal + 1)) - 1 : 0xffU << max(diagonal, 0);
    }
    return static_cast<Entry>(strip) << job_strips | rows;
  }

 private:
  static constexpr int strips = Step / strip_size;

  Task task_{};
  unsigned first_ = 0;
  int count_ = 0;
  int first_row_ = 0;
};

/// The columns of one step.
template <int Step>
struct Columns {
  static constexpr int strips = Step / strip_size;
  /// Lane `i` has the entry at the place `i % strips`.
  Entry entry;

  /// A bit for each place at which the lanes' `condition` holds.
  __device__ static unsigned places(bool condition) {
    return __ballot_sync(all_lanes, condition) & ((1U << strips) - 1);
  }
  /// The places that any of these strips of rows attends to.
  [[nodiscard]] __device__ unsigned attended_by(unsigned rows) const {
    return places((entry & rows) != 0);
  }
  [[nodiscard]] __device__ int own_strip() const { return static_cast<int>(entry >> job_strips); }
  [[nodiscard]] __device__ int strip(int place) const {
    return __shfl_sync(all_lanes, own_strip(), place);
  }
};

/// This warp's place among those that compute. The compiler is to know that its lanes agree.
__device__ inline int warp_of_job() {
  return __shfl_sync(all_lanes, static_cast<int>(threadIdx.x / 32), 0) % job_strips;
}

/// Those of the strip at a place in a step, in device memory.
template <int Step>
__device__ const Statistics& statistics_at(const Arguments& arguments, const Task& task,
                                           const Columns<Step>& columns, int place) {
  const int strip = columns.strip(place);
  return arguments
      .statistics[task.first_query(arguments) / strip_size + (strip == no_strip ? 0 : strip)];
}

}  // namespace opforge::attention

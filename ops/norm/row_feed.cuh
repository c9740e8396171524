#pragma once

#include "ops/device/dynamic_shared.cuh"
#include "ops/device/tma.cuh"
#include "ops/norm/team.cuh"

namespace opforge::norm {

/// Gives a team its rows of `Count` matrices. Only the last may be null. Every thread of the block
/// makes it, and calls `await` and `release` in each turn.
template <typename T, Way TheWay, int Count>
class RowFeed {
 public:
  __device__ RowFeed(const Team<T, TheWay>& team, const void* const (&matrices)[Count])
      : team_(team), matrices_(matrices) {}

  __device__ void await() const {}
  [[nodiscard]] __device__ auto row(int matrix) const { return team_.row_of(matrices_[matrix]); }
  __device__ void release() const {}

 private:
  const Team<T, TheWay>& team_;
  const void* const (&matrices_)[Count];
};

#if OPFORGE_HAS_TMA
/// The copy engine brings a block's rows into shared memory, `stages` turns ahead. So the memory
/// stays busy while the threads work, and the loads take no registers.
template <typename T, int Count>
class RowFeed<T, Way::staged, Count> {
 public:
  __device__ RowFeed(const Team<T, Way::staged>& team, const void* const (&matrices)[Count])
      : team_(team), matrices_(matrices) {
    if (is_first_thread()) {
      for (unsigned turn = 0; turn < stages; ++turn) {
        filled(turn).start(1);
        device::publish_to_copy_engine();
        request(turn);
      }
    }
    __syncthreads();
  }

  __device__ void await() const { filled(team_.turn()).wait(team_.turn() / stages % 2); }
  [[nodiscard]] __device__ device::Row<T, true> row(int matrix) const {
    return {stage(team_.turn(), matrix) + threadIdx.y * width(),
            has(matrix) ? team_.own_width() : 0};
  }
  __device__ void release() const {
    __syncthreads();
    if (is_first_thread()) {
      request(team_.turn() + stages);
    }
  }

 private:
  __device__ static bool is_first_thread() { return (threadIdx.x | threadIdx.y) == 0; }
  __device__ static device::Barrier& filled(unsigned turn) {
    __shared__ device::Barrier barriers[stages];
    return barriers[turn % stages];
  }
  [[nodiscard]] __device__ int width() const { return team_.problem().width; }
  [[nodiscard]] __device__ bool has(int matrix) const {
    return matrix < Count - 1 || matrices_[matrix] != nullptr;
  }
  [[nodiscard]] __device__ T* stage(unsigned turn, int matrix) const {
    return device::dynamic_shared_memory<T>() +
           (matrix * stages + turn % stages) * blockDim.y * width();
  }

  __device__ void request(unsigned turn) const {
    const long long first = team_.first_row(turn);
    const long long rows = min(team_.problem().rows - first, static_cast<long long>(blockDim.y));
    if (rows <= 0) {
      return;
    }
    const int bytes = static_cast<int>(rows * sizeof(T)) * width();
    filled(turn).arrive_expecting((has(Count - 1) ? Count : Count - 1) * bytes);
#pragma unroll
    for (int matrix = 0; matrix < Count; ++matrix) {
      if (has(matrix)) {
        device::start_bulk_copy(stage(turn, matrix),
                                static_cast<const T*>(matrices_[matrix]) + first * width(), bytes,
                                filled(turn));
      }
    }
  }

  const Team<T, Way::staged>& team_;
  const void* const (&matrices_)[Count];
};
#endif

}  // namespace opforge::norm

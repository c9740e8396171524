#pragma once

#include "ops/attention/sequence.cuh"
#include "ops/device/fragment.cuh"

// A warp's share of a job, and the columns of its steps.

namespace opforge::attention {

// NOLINTBEGIN(misc-unused-using-decls): they are for the files that include this.
using device::all_lanes;
using device::Fragment;
using device::lane_index;
// NOLINTEND(misc-unused-using-decls)

__device__ inline float minus_infinity() {
  return __uint_as_float(0xff800000U);
}

/// What a job's warps have in common.
struct Place {
  Sequence sequence;
  /// Of the rows, and of the columns. Where a side has a whole group of heads, it is the first.
  int head;
  int column_head : 31;
  /// Whether the rows lie outside all packed sequences. In a word of its own, ptxas 12.0 spills.
  bool is_padding : 1;
  /// Of the first query head, among the padded queries of all planes.
  long long first_query;
};

template <Pass ThePass>
struct Task {
  /// Hopper's kernels leave it in shared memory, which spares their registers.
  const Place* place;
  /// Of the results; or in decoding, the split of the keys.
  int part;
  /// The strip of rows that is this warp's.
  int strip;
  int steps;

  [[nodiscard]] __device__ const Sequence& sequence() const { return place->sequence; }

  /// One of the lane's two rows.
  [[nodiscard]] __device__ int row(int half) const {
    return strip * strip_size + device::fragment_row(half);
  }
  /// In decoding, a group's heads take turns in the rows.
  [[nodiscard]] __device__ static int token_of(const Arguments& arguments, int row) {
    return ThePass == Pass::decode ? row / arguments.group : row;
  }
  [[nodiscard]] __device__ int token(const Arguments& arguments, int half) const {
    return token_of(arguments, row(half));
  }
  [[nodiscard]] __device__ int head(const Arguments& arguments, int half) const {
    return place->head + (ThePass == Pass::decode ? row(half) % arguments.group : 0);
  }
  [[nodiscard]] __device__ bool exists(const Arguments& arguments, int half) const {
    return token(arguments, half) < sequence().rows.span.length;
  }
  /// The last token stands in for those past it.
  template <typename T>
  [[nodiscard]] __device__ T* row_of(const Arguments& arguments, const Matrix& matrix,
                                     int half) const {
    const Segment& rows = sequence().rows;
    return address_in<T>(matrix, rows.batch, head(arguments, half),
                         rows.span.first + min(token(arguments, half), rows.span.length - 1));
  }
  [[nodiscard]] __device__ float& of_row(const LogSums& values, int half) const {
    const Segment& rows = sequence().rows;
    return values.data[rows.batch * values.batch_stride + place->head * values.head_stride +
                       rows.span.first + row(half)];
  }
};

/// The columns of one step.
template <int Step>
struct Columns {
  static constexpr int strips = Step / strip_size;
  /// Lane `i` has the entry at the place `i % strips`.
  Entry entry;
  /// Where the columns are queries, which of the group's heads they are of.
  int member;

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

/// Those of a strip of queries, in device memory. The first strip's stand in for no strip's.
__device__ inline Statistics* statistics_at(const Arguments& arguments, const Place& place,
                                            int member, int strip) {
  const long long first =
      place.first_query + static_cast<long long>(member) * arguments.padded_queries;
  return arguments.statistics + first / strip_size + (strip == no_strip ? 0 : strip);
}

/// Of the fused pass's pieces, for one of the padded queries of all planes.
template <int Width>
__device__ long long first_piece(long long query) {
  return query / piece_side * (Width / piece_side);
}

}  // namespace opforge::attention

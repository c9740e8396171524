#pragma once

#include "ops/attention/job_reader.cuh"
#include "ops/device/tma.cuh"

#if OPFORGE_HAS_WGMMA
namespace opforge::attention {

/// A place in a ring of buffers.
template <int Count>
struct Cursor {
  int index = 0;
  /// Of the round.
  unsigned parity = 0;

  __device__ static Cursor after(unsigned moves) {
    return {static_cast<int>(moves % Count), moves / Count % 2};
  }
  [[nodiscard]] __device__ Cursor next() const {
    return index + 1 == Count ? Cursor{0, parity ^ 1} : Cursor{index + 1, parity};
  }
  /// Of a pair that starts here. In a ring of whole pairs, it does not wrap.
  [[nodiscard]] __device__ Cursor member(int which) const {
    return Count % 2 == 0 || which == 0 ? Cursor{index + which, parity} : next();
  }
};

/// Every lane arrives: racecheck cannot follow one that arrives for its warp, which is no faster.
struct Handshake {
  device::Barrier filled;
  device::Barrier freed;

  __device__ void start(int filling_warps, int freeing_warps) {
    filled.start(32 * filling_warps);
    freed.start(32 * freeing_warps);
  }
};

/// A thread block's shared memory.
template <Pass ThePass, int Width>
struct HopperMemory {
  static constexpr Plan plan = plan_for(Path::wgmma, ThePass, Width);
  static constexpr bool is_fused = ThePass == Pass::fused;
  static constexpr int step_strips = plan.step / strip_size;
  static constexpr int row_operands = ThePass == Pass::forward ? 1 : 2;
  static constexpr int row_tile_bytes = job_rows * Width * 2;
  static constexpr int column_tile_bytes = plan.step * Width * 2;
  static constexpr int gradient_tile_bytes = job_rows * plan.step * 2;
  using Reader = JobReader<ThePass, plan.step, plan.parts>;
  using RowCursor = Cursor<plan.row_buffers>;
  using ColumnCursor = Cursor<plan.column_buffers>;

  struct RowHandshake : Handshake {
    device::Barrier has_job;
    device::Barrier has_results;
  };
  /// Unaligned, wide loads of it would take in a neighbour, which racecheck reports.
  struct alignas(16) PostedJob {
    Reader reader;
    int strips[job_strips];
    Entry first_entries[step_strips];
  };

  char row_tiles[plan.row_buffers][row_operands][row_tile_bytes];
  /// A step takes a pair. In the queries' pass, a pair with O comes first, half a job in each.
  char column_tiles[plan.column_buffers][column_tile_bytes];
  /// In the fused pass, two tiles of dS and then each warpgroup's piece of dQ.
  char shares[is_fused ? 2 * gradient_tile_bytes + 2 * piece_floats * sizeof(float) : 16];
  /// They go with the first of a pair.
  Statistics statistics[rows_are_keys(ThePass) ? statistics_buffers(plan.column_buffers) : 1]
                       [rows_are_keys(ThePass) ? step_strips : 1];
  alignas(16) float log_sums[plan.row_buffers][ThePass == Pass::queries ? job_rows : 1];
  /// Entries come a step early, so that no warp waits to read them.
  Entry next_entries[plan.column_buffers][step_strips];
  PostedJob jobs[plan.row_buffers];
  RowHandshake rows[plan.row_buffers];
  Handshake columns[plan.column_buffers];
  /// Where keys are cleared, the copies signal these, and the warp that clears signals `filled`.
  device::Barrier landed[plan.column_buffers];
  Handshake gradients[2];
  Handshake pieces[2];
  device::Barrier wants_job;

  __device__ static bool clears_keys(const Arguments& arguments) {
    return !rows_are_keys(ThePass) && arguments.has_ignored_keys;
  }

  [[nodiscard]] __device__ device::SharedTile<job_rows> row_tile(int buffer, int operand) const {
    return {device::shared_address(row_tiles[buffer][operand])};
  }
  [[nodiscard]] __device__ device::SharedTile<plan.step> column_tile(int buffer) const {
    return {device::shared_address(column_tiles[buffer])};
  }
  [[nodiscard]] __device__ device::SharedTile<job_rows> gradient_tile(int buffer) const {
    return {device::shared_address(shares + buffer * gradient_tile_bytes)};
  }
  __device__ float* piece_of(int half) {
    return reinterpret_cast<float*>(shares + 2 * gradient_tile_bytes) + half * piece_floats;
  }
  /// With an even count of buffers, only the even ones come first in a step.
  __device__ Statistics* statistics_of(ColumnCursor first) {
    return statistics[plan.column_buffers % 2 == 0 ? first.index / 2 : first.index];
  }

  __device__ void clear_column(int buffer, int token) {
#pragma unroll
    for (int column = 0; column < Width; column += 8) {
      const unsigned offset = device::SharedTile<plan.step>{0}.at(token, column);
      *reinterpret_cast<uint4*>(column_tiles[buffer] + offset) = {};
    }
  }

  /// Every thread calls this first.
  __device__ void start(const Arguments& arguments) {
    if (threadIdx.x == 0) {
      for (RowHandshake& each : rows) {
        each.start(1, is_fused ? job_strips + 2 : 1 + int{clears_keys(arguments)});
        each.has_job.start(32);
        each.has_results.start(32 * job_strips);
      }
      for (int index = 0; index < plan.column_buffers; ++index) {
        columns[index].start(1, job_strips);
        landed[index].start(32);
      }
      for (int index = 0; index < (is_fused ? 2 : 0); ++index) {
        gradients[index].start(job_strips, job_strips);
        pieces[index].start(job_strips / 2, 1);
      }
      wants_job.start(32);
      device::publish_to_copy_engine();
    }
    __syncthreads();
  }
};

}  // namespace opforge::attention
#endif

#pragma once

#include "ops/device/tma.cuh"
#include "ops/sparse_attn/work.cuh"

#if OPFORGE_HAS_WGMMA
namespace opforge::attention {

/// A place in a ring of buffers.
template <int Count>
struct Cursor {
  int index = 0;
  /// Of the round.
  unsigned parity = 0;

  [[nodiscard]] __device__ Cursor next() const {
    return index + 1 == Count ? Cursor{0, parity ^ 1} : Cursor{index + 1, parity};
  }
};

/// A thread block's shared memory, and the one warp that fills it: it takes job after job, and has
/// the copy engine gather their rows and columns, as far ahead as the buffers allow.
template <Pass ThePass, int Width>
struct HopperFeed {
  static constexpr Plan plan = plan_for(Path::wgmma, ThePass, Width);
  static constexpr int step_strips = plan.step / strip_size;
  static constexpr int row_operands = ThePass == Pass::forward ? 1 : 2;
  static constexpr int row_tile_bytes = job_rows * Width * 2;
  static constexpr int column_tile_bytes = plan.step * Width * 2;
  using RowCursor = Cursor<plan.row_buffers>;
  using ColumnCursor = Cursor<plan.column_buffers>;

  /// Every lane arrives: racecheck cannot follow one that arrives for its warp, which is no faster.
  struct Handshake {
    device::Barrier filled;
    device::Barrier freed;
  };

  char row_tiles[plan.row_buffers][row_operands][row_tile_bytes];
  /// A step takes two in a row. Its entries and its statistics go with the first.
  char column_tiles[plan.column_buffers][column_tile_bytes];
  StatisticsPair statistics[ThePass == Pass::keys ? statistics_buffers(plan.column_buffers) : 1]
                           [ThePass == Pass::keys ? plan.step / 2 : 1];
  Entry entries[plan.column_buffers][step_strips];
  /// By warp. A negative count of steps ends the work.
  Task tasks[plan.row_buffers][job_strips];
  Handshake rows[plan.row_buffers];
  Handshake columns[plan.column_buffers];

  [[nodiscard]] __device__ device::SharedTile<job_rows> row_tile(int buffer, int operand) const {
    return {device::shared_address(row_tiles[buffer][operand])};
  }
  [[nodiscard]] __device__ device::SharedTile<plan.step> column_tile(int buffer) const {
    return {device::shared_address(column_tiles[buffer])};
  }
  /// With an even count of buffers, only the even ones come first in a step.
  __device__ StatisticsPair* statistics_of(ColumnCursor first) {
    return statistics[plan.column_buffers % 2 == 0 ? first.index / 2 : first.index];
  }

  /// Every thread calls this first.
  __device__ void start() {
    if (threadIdx.x == 0) {
      for (Handshake& each : rows) {
        each.filled.start(32);
        each.freed.start(32 * job_strips);
      }
      for (Handshake& each : columns) {
        each.filled.start(32);
        each.freed.start(32 * job_strips);
      }
      device::publish_barriers();
    }
    __syncthreads();
  }

  __device__ void fill(const Arguments& arguments) {
    const int lane = lane_index();
    const int total = arguments.planes * arguments.job_count * plan.parts;
    RowCursor row_cursor;
    ColumnCursor cursor;
    for (auto index = static_cast<int>(blockIdx.x); index < total; row_cursor = row_cursor.next()) {
      const JobReader<ThePass, plan.step, plan.parts> job(arguments, index, lane % job_strips);
      Entry coming = job.entry(0, lane % step_strips);
      fill_rows(arguments, job.task(), row_cursor);
      for (int step = 0; step < job.task().steps; ++step) {
        const Entry entry = coming;
        coming = job.entry(step + 1, lane % step_strips);
        fill_columns(arguments, job.task(), entry, 0, cursor);
        fill_columns(arguments, job.task(), entry, 1, cursor.next());
        cursor = cursor.next().next();
      }
      // Not any sooner, or a long job would hold on to another while other blocks run dry.
      index = lane == 0 ? static_cast<int>(gridDim.x + atomicAdd(arguments.jobs_taken, 1U)) : 0;
      index = __shfl_sync(all_lanes, index, 0);
    }
    rows[row_cursor.index].freed.wait(row_cursor.parity ^ 1);
    if (lane < job_strips) {
      tasks[row_cursor.index][lane].steps = -1;
    }
    announce(rows[row_cursor.index], 0);
  }

 private:
  __device__ static void announce(Handshake& handshake, int bytes) {
    handshake.filled.arrive_expecting(lane_index() == 0 ? bytes : 0);
    __syncwarp();
  }

  /// Lane `i` copies one panel of the strip at the place `i % Strips`.
  template <int Strips>
  __device__ static void gather(device::SharedTile<Strips * strip_size> tile, const TensorMap& map,
                                const Task& task, int strip, Handshake& handshake) {
    const int column = lane_index() / Strips * device::panel_columns;
    if (column < Width) {
      device::start_box_copy(tile.corner(lane_index() % Strips * strip_size, column), &map, column,
                             strip * strip_size, task.head, task.batch, handshake.filled);
    }
  }

  __device__ void fill_rows(const Arguments& arguments, const Task& task, RowCursor cursor) {
    Handshake& handshake = rows[cursor.index];
    handshake.freed.wait(cursor.parity ^ 1);
    if (lane_index() < job_strips) {
      tasks[cursor.index][lane_index()] = task;
    }
    announce(handshake, row_operands * row_tile_bytes);
#pragma unroll
    for (int operand = 0; operand < row_operands; ++operand) {
      gather<job_strips>(row_tile(cursor.index, operand), arguments.row_maps[operand], task,
                         task.strip, handshake);
    }
  }

  __device__ void fill_columns(const Arguments& arguments, const Task& task, Entry entry,
                               int operand, ColumnCursor cursor) {
    const int lane = lane_index();
    const auto strip = static_cast<int>(entry >> job_strips);
    const bool with_statistics = ThePass == Pass::keys && operand == 0;
    constexpr int strip_bytes = strip_size * sizeof(Statistics);
    Handshake& handshake = columns[cursor.index];
    handshake.freed.wait(cursor.parity ^ 1);
    if (operand == 0 && lane < step_strips) {
      entries[cursor.index][lane] = entry;
    }
    announce(handshake, column_tile_bytes + (with_statistics ? step_strips * strip_bytes : 0));
    gather<step_strips>(column_tile(cursor.index), arguments.column_maps[operand], task, strip,
                        handshake);
    if (with_statistics && lane < step_strips) {
      const long long first =
          static_cast<long long>(task.plane(arguments)) * arguments.padded_queries +
          (strip == no_strip ? 0 : strip * strip_size);
      device::start_bulk_copy(statistics_of(cursor) + lane * strip_size / 2,
                              arguments.statistics + first, strip_bytes, handshake.filled);
    }
  }
};

}  // namespace opforge::attention
#endif

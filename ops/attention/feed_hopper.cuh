#pragma once

#include "ops/attention/work.cuh"
#include "ops/device/tma.cuh"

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
  /// Of a pair that starts here. In a ring of whole pairs, it does not wrap.
  [[nodiscard]] __device__ Cursor member(int which) const {
    return Count % 2 == 0 || which == 0 ? Cursor{index + which, parity} : next();
  }
};

/// A thread block's shared memory, and the three warps that move it with the copy engine. One takes
/// job after job and gathers its rows. One gathers the columns, as far ahead as the buffers allow.
/// One sends out the results, which are left in the place of the rows.
template <Pass ThePass, int Width>
struct HopperFeed {
  static constexpr Plan plan = plan_for(Path::wgmma, ThePass, Width);
  static constexpr int step_strips = plan.step / strip_size;
  static constexpr int row_operands = ThePass == Pass::forward ? 1 : 2;
  static constexpr int row_tile_bytes = job_rows * Width * 2;
  static constexpr int column_tile_bytes = plan.step * Width * 2;
  using Reader = JobReader<ThePass, plan.step, plan.parts>;
  using RowCursor = Cursor<plan.row_buffers>;
  using ColumnCursor = Cursor<plan.column_buffers>;

  /// Every lane arrives: racecheck cannot follow one that arrives for its warp, which is no faster.
  struct Handshake {
    device::Barrier filled;
    device::Barrier freed;
  };
  struct RowHandshake : Handshake {
    device::Barrier has_job;
    device::Barrier has_results;
  };

  char row_tiles[plan.row_buffers][row_operands][row_tile_bytes];
  /// A step takes a pair. In the queries' pass, a pair with O comes first, half a job in each.
  char column_tiles[plan.column_buffers][column_tile_bytes];
  /// They go with the first of a pair.
  Statistics statistics[ThePass == Pass::keys ? statistics_buffers(plan.column_buffers) : 1]
                       [ThePass == Pass::keys ? step_strips : 1];
  float log_sums[plan.row_buffers][ThePass == Pass::queries ? job_rows : 1];
  /// Entries come a step early, so that no warp waits to read them.
  Entry first_entries[plan.row_buffers][step_strips];
  Entry next_entries[plan.column_buffers][step_strips];
  /// By warp. Unaligned, their wide loads would take in a neighbour, which racecheck reports.
  alignas(16) Reader jobs[plan.row_buffers][job_strips];
  RowHandshake rows[plan.row_buffers];
  Handshake columns[plan.column_buffers];
  device::Barrier wants_job;

  [[nodiscard]] __device__ device::SharedTile<job_rows> row_tile(int buffer, int operand) const {
    return {device::shared_address(row_tiles[buffer][operand])};
  }
  [[nodiscard]] __device__ device::SharedTile<plan.step> column_tile(int buffer) const {
    return {device::shared_address(column_tiles[buffer])};
  }
  /// With an even count of buffers, only the even ones come first in a step.
  __device__ Statistics* statistics_of(ColumnCursor first) {
    return statistics[plan.column_buffers % 2 == 0 ? first.index / 2 : first.index];
  }

  /// Every thread calls this first.
  __device__ void start() {
    if (threadIdx.x == 0) {
      for (RowHandshake& each : rows) {
        each.filled.start(32);
        each.has_job.start(32);
        each.has_results.start(32 * job_strips);
        each.freed.start(32);
      }
      for (Handshake& each : columns) {
        each.filled.start(32);
        each.freed.start(32 * job_strips);
      }
      wants_job.start(32);
      device::publish_to_copy_engine();
    }
    __syncthreads();
  }

  __device__ void take_jobs(const Arguments& arguments) {
    const int total = arguments.planes * arguments.job_count * plan.parts;
    RowCursor cursor;
    Cursor<1> request;
    for (auto index = static_cast<int>(blockIdx.x); index < total; cursor = cursor.next()) {
      const Reader job(arguments, index, lane_index() % job_strips);
      post(job, job.entry(arguments, 0, lane_index() % step_strips), cursor);
      fill_rows(arguments, job.task(), cursor);
      wants_job.wait(request.parity);
      request = request.next();
      index =
          lane_index() == 0 ? static_cast<int>(gridDim.x + atomicAdd(arguments.jobs_taken, 1U)) : 0;
      index = __shfl_sync(all_lanes, index, 0);
    }
    post({}, no_entry, cursor);
    announce(rows[cursor.index], 0);
  }

  __device__ void feed_columns(const Arguments& arguments) {
    // Not any sooner, or a long job would hold on to another while other blocks run dry.
    constexpr int steps_of_notice = 256 / plan.step;
    const int place = lane_index() % step_strips;
    ColumnCursor cursor;
    for (RowCursor row_cursor;; row_cursor = row_cursor.next()) {
      rows[row_cursor.index].has_job.wait(row_cursor.parity);
      const Reader job = jobs[row_cursor.index][lane_index() % job_strips];
      const Task& task = job.task();
      if (task.steps < 0) {
        return;
      }
      Entry entry = first_entries[row_cursor.index][place];
      Entry coming = job.entry(arguments, 1, place);
      if (task.steps < steps_of_notice) {
        wants_job.arrive();
      }
      if constexpr (ThePass == Pass::queries) {
        fill_output(arguments, task, 0, cursor);
        fill_output(arguments, task, 1, cursor.member(1));
        cursor = cursor.member(1).next();
      }
      for (int step = 0; step < task.steps; ++step) {
        if (task.steps - step == steps_of_notice) {
          wants_job.arrive();
        }
        const Entry after = job.entry(arguments, step + 2, place);
        fill_columns(arguments, task, entry, coming, 0, cursor);
        fill_columns(arguments, task, entry, coming, 1, cursor.member(1));
        cursor = cursor.member(1).next();
        entry = coming;
        coming = after;
      }
    }
  }

  __device__ void send_results(const Arguments& arguments) {
    constexpr int part_width = Width / plan.parts;
    const int place = lane_index() % job_strips;
    const int column = lane_index() / job_strips * device::panel_columns;
    for (RowCursor cursor;; cursor = cursor.next()) {
      RowHandshake& handshake = rows[cursor.index];
      handshake.has_job.wait(cursor.parity);
      const Task task = jobs[cursor.index][place].task();
      if (task.steps < 0) {
        return;
      }
      handshake.has_results.wait(cursor.parity);
      if (column < part_width && starts_box(arguments, place)) {
#pragma unroll
        for (int result = 0; result < (ThePass == Pass::keys ? 2 : 1); ++result) {
          device::start_box_store(
              &arguments.result_maps[result], task.part * part_width + column,
              task.strip * strip_size, task.head, task.batch,
              row_tile(cursor.index, result).corner(place * strip_size, column));
        }
      }
      device::await_stores_read();
      handshake.freed.arrive();
    }
  }

 private:
  __device__ static void announce(Handshake& handshake, int bytes) {
    handshake.filled.arrive_expecting(lane_index() == 0 ? bytes : 0);
    __syncwarp();
  }

  __device__ static bool starts_box(const Arguments& arguments, int place) {
    return (place & (arguments.box_strips - 1)) == 0;
  }

  /// Lane `i` copies one panel of the box that starts at the place `i % Strips`, if one does.
  template <int Strips, bool ReadOnce, int Rows>
  __device__ static void gather(const Arguments& arguments, device::SharedTile<Rows> tile,
                                const TensorMap& map, const Task& task, int strip,
                                Handshake& handshake) {
    const int place = lane_index() % Strips;
    const int column = lane_index() / Strips * device::panel_columns;
    if (column < Width && starts_box(arguments, place)) {
      device::start_box_copy<ReadOnce>(tile.corner(place * strip_size, column), &map, column,
                                       strip * strip_size, task.head, task.batch, handshake.filled);
    }
  }

  /// The same for what is known of the queries, of which a strip has `PerStrip` values.
  template <int Strips, int PerStrip, typename Value>
  __device__ static void gather_values(const Arguments& arguments, Value* destination,
                                       const Value* source, const Task& task, int strip,
                                       Handshake& handshake) {
    if (lane_index() < Strips && starts_box(arguments, lane_index())) {
      const long long first =
          task.first_query(arguments) / strip_size + (strip == no_strip ? 0 : strip);
      device::start_bulk_copy(destination + lane_index() * PerStrip, source + first * PerStrip,
                              arguments.box_strips * PerStrip * sizeof(Value), handshake.filled);
    }
  }

  __device__ void post(const Reader& job, Entry first, RowCursor cursor) {
    rows[cursor.index].freed.wait(cursor.parity ^ 1);
    if (lane_index() < job_strips) {
      jobs[cursor.index][lane_index()] = job;
    }
    if (lane_index() < step_strips) {
      first_entries[cursor.index][lane_index()] = first;
    }
    rows[cursor.index].has_job.arrive();
  }

  __device__ void fill_rows(const Arguments& arguments, const Task& task, RowCursor cursor) {
    Handshake& handshake = rows[cursor.index];
    announce(handshake, row_operands * row_tile_bytes +
                            (ThePass == Pass::queries ? job_rows * sizeof(float) : 0));
#pragma unroll
    for (int operand = 0; operand < row_operands; ++operand) {
      gather<job_strips, true>(arguments, row_tile(cursor.index, operand),
                               arguments.row_maps[operand], task, task.strip, handshake);
    }
    if constexpr (ThePass == Pass::queries) {
      gather_values<job_strips, strip_size>(arguments, log_sums[cursor.index], arguments.log_sums,
                                            task, task.strip, handshake);
    }
  }

  __device__ void fill_output(const Arguments& arguments, const Task& task, int half,
                              ColumnCursor cursor) {
    constexpr int strips = job_strips / 2;
    const int strip = __shfl_sync(all_lanes, task.strip, half * strips + lane_index() % strips);
    Handshake& handshake = columns[cursor.index];
    handshake.freed.wait(cursor.parity ^ 1);
    announce(handshake, row_tile_bytes / 2);
    gather<strips, true>(arguments, column_tile(cursor.index), arguments.output_map, task, strip,
                         handshake);
  }

  __device__ void fill_columns(const Arguments& arguments, const Task& task, Entry entry,
                               Entry coming, int operand, ColumnCursor cursor) {
    const auto strip = static_cast<int>(entry >> job_strips);
    const bool with_statistics = ThePass == Pass::keys && operand == 0;
    Handshake& handshake = columns[cursor.index];
    handshake.freed.wait(cursor.parity ^ 1);
    if (operand == 0 && lane_index() < step_strips) {
      next_entries[cursor.index][lane_index()] = coming;
    }
    announce(handshake,
             column_tile_bytes + (with_statistics ? step_strips * sizeof(Statistics) : 0));
    gather<step_strips, false>(arguments, column_tile(cursor.index), arguments.column_maps[operand],
                               task, strip, handshake);
    if (with_statistics) {
      gather_values<step_strips, 1>(arguments, statistics_of(cursor), arguments.statistics, task,
                                    strip, handshake);
    }
  }
};

}  // namespace opforge::attention
#endif

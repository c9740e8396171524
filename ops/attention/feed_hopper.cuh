#pragma once

#include "ops/attention/memory_hopper.cuh"

#if OPFORGE_HAS_WGMMA
namespace opforge::attention {

/// The four warps that move a thread block's tiles with the copy engine. One takes job after job
/// and gathers its rows. One gathers the columns, as far ahead as the buffers allow. One sends out
/// the results, which are left in the place of the rows, and one clears the keys that are ignored.
/// In the fused pass, those last two each send out a warpgroup's pieces of dQ instead.
template <Pass ThePass, int Width>
class HopperFeed {
  using Memory = HopperMemory<ThePass, Width>;
  using Reader = Memory::Reader;
  using RowCursor = Memory::RowCursor;
  using ColumnCursor = Memory::ColumnCursor;
  static constexpr Plan plan = Memory::plan;
  static constexpr int step_strips = Memory::step_strips;

 public:
  __device__ HopperFeed(const Arguments& arguments, Memory& memory)
      : arguments_(arguments), memory_(memory) {}

  __device__ void serve(int warp) {
    if (warp == 0) {
      take_jobs();
    } else if (warp == 1) {
      for_each_job([&](const Reader& job, RowCursor rows) { feed_columns(job, rows); });
    } else if constexpr (ThePass == Pass::fused) {
      for_each_job([&](const Reader& job, RowCursor rows) { send_pieces(job, rows, warp - 2); });
    } else if (warp == 2) {
      for_each_job([&](const Reader& job, RowCursor rows) { send_results(job, rows); });
    } else if (Memory::clears_keys(arguments_)) {
      for_each_job([&](const Reader& job, RowCursor rows) { clear_keys(job, rows); });
    }
  }

 private:
  template <typename Work>
  __device__ void for_each_job(const Work& work) {
    for (RowCursor cursor;; cursor = cursor.next()) {
      memory_.rows[cursor.index].has_job.wait(cursor.parity);
      const Reader& job = memory_.jobs[cursor.index].reader;
      if (job.steps() < 0) {
        return;
      }
      work(job, cursor);
    }
  }

  /// A job of the fused pass may wait for an earlier one, which a block that is running must have.
  [[nodiscard]] __device__ int take_index(bool is_first) const {
    constexpr bool is_fused = ThePass == Pass::fused;
    if (is_first && !is_fused) {
      return static_cast<int>(blockIdx.x);
    }
    const unsigned taken = lane_index() == 0 ? atomicAdd(arguments_.jobs_taken, 1U) : 0;
    return static_cast<int>(__shfl_sync(all_lanes, taken, 0) + (is_fused ? 0 : gridDim.x));
  }

  __device__ void take_jobs() {
    const int total = arguments_.planes * arguments_.job_count * plan.parts;
    unsigned posted = 0;
    for (int index = take_index(true); index < total; index = take_index(false)) {
      const Reader job(arguments_, index);
      if (job.steps() < 0) {
        continue;
      }
      post(job, job.strip(lane_index() % job_strips), job.step(arguments_, 0).entry,
           RowCursor::after(posted));
      fill_rows(RowCursor::after(posted));
      memory_.wants_job.wait(posted++ % 2);
    }
    post({}, no_strip, no_entry, RowCursor::after(posted));
    announce(memory_.rows[RowCursor::after(posted).index].filled, 0);
  }

  __device__ void feed_columns(const Reader& job, RowCursor rows) {
    // Not any sooner, or a long job would hold on to another while other blocks run dry.
    constexpr int steps_of_notice = 256 / plan.step;
    const int steps = job.steps();
    Columns<plan.step> columns{memory_.jobs[rows.index].first_entries[lane_index() % step_strips],
                               0};
    Columns<plan.step> coming = job.step(arguments_, 1);
    if (steps < steps_of_notice) {
      memory_.wants_job.arrive();
    }
    if constexpr (ThePass == Pass::queries) {
      fill_output(rows, 0);
      fill_output(rows, 1);
      cursor_ = cursor_.member(1).next();
    }
    for (int step = 0; step < steps; ++step) {
      if (steps - step == steps_of_notice) {
        memory_.wants_job.arrive();
      }
      const Columns<plan.step> after = job.step(arguments_, step + 2);
      fill_columns(job.place(), columns, coming.entry);
      cursor_ = cursor_.member(1).next();
      columns = coming;
      coming = after;
    }
  }

  __device__ void send_results(const Reader& job, RowCursor cursor) {
    constexpr int part_width = Width / plan.parts;
    const int place = lane_index() % job_strips;
    const int column = lane_index() / job_strips * device::panel_columns;
    const device::Corner corner = corner_of_rows(cursor, place, job.part() * part_width + column);
    memory_.rows[cursor.index].has_results.wait(cursor.parity);
    if (column < part_width && starts_box(place)) {
#pragma unroll
      for (int result = 0; result < (ThePass == Pass::keys ? 2 : 1); ++result) {
        device::start_box_store(
            &arguments_.result_maps[result], corner,
            memory_.row_tile(cursor.index, result).corner(place * strip_size, column));
      }
    }
    device::await_stores_read();
    memory_.rows[cursor.index].freed.arrive();
  }

  /// Zeros take the place of whatever such a key and its value hold, since 0 times NaN is NaN.
  __device__ void clear_keys(const Reader& job, RowCursor rows) {
    const int steps = job.steps();
    for (int step = ThePass == Pass::queries ? -1 : 0; step < steps; ++step) {
      // A bit for each of the lane's keys.
      unsigned ignored = 0;
      if (step >= 0) {
        const Columns<plan.step> columns = job.step(arguments_, step);
#pragma unroll
        for (int first = 0; first < plan.step; first += 32) {
          ignored |= unsigned{job.ignores(arguments_, columns, first)} << first / 32;
        }
      }
#pragma unroll 1
      for (int operand = 0; operand < 2; ++operand) {
        const ColumnCursor cursor = cursor_.member(operand);
        memory_.landed[cursor.index].wait(cursor.parity);
        for (unsigned left = ignored; left != 0; left &= left - 1) {
          memory_.clear_column(cursor.index,
                               (__ffs(static_cast<int>(left)) - 1) * 32 + lane_index());
        }
        device::publish_to_copy_engine();
        memory_.columns[cursor.index].filled.arrive();
      }
      cursor_ = cursor_.member(1).next();
    }
    memory_.rows[rows.index].freed.arrive();
  }

  __device__ void send_pieces(const Reader& job, RowCursor rows, int half) {
    const Span own = job.columns();
    const int rank = job.first_row() / job_strips;
    const Span earlier =
        rank == 0 ? Span{} : job.strips_seen(arguments_, job.first_row() - job_strips);
    const long long first_query = job.place().first_query;
    memory_.rows[rows.index].freed.arrive();

    auto& handshake = memory_.pieces[half];
    for (int strip = own.first + own.length - step_strips; strip >= own.first;
         strip -= step_strips) {
      const bool is_first = strip < earlier.first || strip >= earlier.first + earlier.length;
      for (int member = 0; member < arguments_.group; ++member) {
        const long long query = first_query +
                                static_cast<long long>(member) * arguments_.padded_queries +
                                strip * strip_size;
        const long long piece = first_piece<Width>(query) + half;
        const bool takes_turns = arguments_.turns != nullptr && lane_index() == 0;
        if (takes_turns && !is_first) {
          device::await_flag(arguments_.turns + piece, rank);
        }
        handshake.filled.wait(piece_.parity);
        piece_ = piece_.next();
        // For the warps that wrote it, which would lose a tenth of their time to this.
        device::publish_to_copy_engine();
        if (lane_index() == 0) {
          device::start_bulk_store(arguments_.pieces + piece * piece_floats, memory_.piece_of(half),
                                   piece_floats * sizeof(float), !(takes_turns && is_first));
        }
        device::await_stores_read();
        handshake.freed.arrive();
        if (takes_turns) {
          device::await_stores();
          device::raise_flag(arguments_.turns + piece, rank + 1);
        }
        __syncwarp();
      }
    }
  }

  __device__ static void announce(device::Barrier& barrier, int bytes) {
    barrier.arrive_expecting(lane_index() == 0 ? bytes : 0);
    __syncwarp();
  }

  [[nodiscard]] __device__ bool starts_box(int place) const {
    return (place & (arguments_.box_strips - 1)) == 0;
  }

  /// See ops/attention/tensor_maps.hpp.
  __device__ static device::Corner corner_of(const MapAxes& axes, const Segment& from, int head,
                                             int column) {
    const int offset =
        from.batch * axes.batch_step + (from.span.first + from.span.length) * axes.token_step;
    return {{column, axes.token_extent - from.span.length, head, offset, axes.rewind}};
  }
  [[nodiscard]] __device__ device::Corner corner_of_rows(RowCursor cursor, int place,
                                                         int column) const {
    const auto& job = memory_.jobs[cursor.index];
    const Place& its = job.reader.place();
    return corner_of(arguments_.row_axes, its.sequence.rows_from(job.strips[place]), its.head,
                     column);
  }

  /// Lane `i` copies one panel of the box that starts at the place `i % Strips`, if one does.
  template <int Strips>
  __device__ static int own_column() {
    return lane_index() / Strips * device::panel_columns;
  }
  template <int Strips, bool ReadOnce, int Rows>
  __device__ void gather(device::SharedTile<Rows> tile, const TensorMap& map,
                         const device::Corner& corner, device::Barrier& barrier) const {
    const int place = lane_index() % Strips;
    if (own_column<Strips>() < Width && starts_box(place)) {
      device::start_box_copy<ReadOnce>(tile.corner(place * strip_size, own_column<Strips>()), &map,
                                       corner, barrier);
    }
  }

  /// The same for what is known of the queries, of which a strip has `PerStrip` values.
  template <int Strips, int PerStrip, typename Value>
  __device__ void gather_values(Value* destination, const Value* source,
                                device::Barrier& barrier) const {
    if (lane_index() < Strips && starts_box(lane_index())) {
      device::start_bulk_copy(destination + lane_index() * PerStrip, source,
                              arguments_.box_strips * PerStrip * sizeof(Value), barrier);
    }
  }

  __device__ void post(const Reader& reader, int strip, Entry first, RowCursor cursor) {
    memory_.rows[cursor.index].freed.wait(cursor.parity ^ 1);
    auto& job = memory_.jobs[cursor.index];
    if (lane_index() == 0) {
      job.reader = reader;
    }
    if (lane_index() < job_strips) {
      job.strips[lane_index()] = strip;
    }
    if (lane_index() < step_strips) {
      job.first_entries[lane_index()] = first;
    }
    memory_.rows[cursor.index].has_job.arrive();
    __syncwarp();
  }

  __device__ void fill_rows(RowCursor cursor) {
    const int place = lane_index() % job_strips;
    const device::Corner corner = corner_of_rows(cursor, place, own_column<job_strips>());
    const auto& job = memory_.jobs[cursor.index];
    const int strip = job.strips[place];
    const long long first =
        job.reader.place().first_query + (strip == no_strip ? 0 : strip * strip_size);
    device::Barrier& filled = memory_.rows[cursor.index].filled;
    announce(filled, Memory::row_operands * Memory::row_tile_bytes +
                         (ThePass == Pass::queries ? job_rows * sizeof(float) : 0));
#pragma unroll
    for (int operand = 0; operand < Memory::row_operands; ++operand) {
      gather<job_strips, true>(memory_.row_tile(cursor.index, operand),
                               arguments_.row_maps[operand], corner, filled);
    }
    if constexpr (ThePass == Pass::queries) {
      gather_values<job_strips, strip_size>(memory_.log_sums[cursor.index],
                                            arguments_.log_sums + first, filled);
    }
  }

  /// Waits for a buffer of columns to be free, and returns the barrier that its copies signal.
  __device__ device::Barrier& claim(ColumnCursor cursor) {
    memory_.columns[cursor.index].freed.wait(cursor.parity ^ 1);
    return Memory::clears_keys(arguments_) ? memory_.landed[cursor.index]
                                           : memory_.columns[cursor.index].filled;
  }

  __device__ void fill_output(RowCursor rows, int half) {
    constexpr int strips = job_strips / 2;
    const device::Corner corner =
        corner_of_rows(rows, half * strips + lane_index() % strips, own_column<strips>());
    const ColumnCursor cursor = cursor_.member(half);
    device::Barrier& barrier = claim(cursor);
    announce(barrier, Memory::row_tile_bytes / 2);
    gather<strips, true>(memory_.column_tile(cursor.index), arguments_.output_map, corner, barrier);
  }

  __device__ void fill_columns(const Place& place, const Columns<plan.step>& columns,
                               Entry coming) {
    const Segment from = place.sequence.columns_from(arguments_, columns.own_strip());
#pragma unroll
    for (int operand = 0; operand < 2; ++operand) {
      const device::Corner corner =
          corner_of(arguments_.column_axes[operand], from, place.column_head + columns.member,
                    own_column<step_strips>());
      const ColumnCursor cursor = cursor_.member(operand);
      const bool with_statistics = rows_are_keys(ThePass) && operand == 0;
      device::Barrier& barrier = claim(cursor);
      if (operand == 0 && lane_index() < step_strips) {
        memory_.next_entries[cursor.index][lane_index()] = coming;
      }
      announce(barrier, Memory::column_tile_bytes +
                            (with_statistics ? step_strips * sizeof(Statistics) : 0));
      gather<step_strips, false>(memory_.column_tile(cursor.index), arguments_.column_maps[operand],
                                 corner, barrier);
      if (with_statistics) {
        gather_values<step_strips, 1>(
            memory_.statistics_of(cursor),
            statistics_at(arguments_, place, columns.member, columns.own_strip()), barrier);
      }
    }
  }

  const Arguments& arguments_;
  Memory& memory_;
  ColumnCursor cursor_;
  Cursor<1> piece_;
};

}  // namespace opforge::attention
#endif

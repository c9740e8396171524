#pragma once

#include "ops/attention/feed_hopper.cuh"
#include "ops/device/mma.cuh"
#include "ops/device/wgmma.cuh"

#if OPFORGE_HAS_WGMMA
namespace opforge::attention {

/// Products by two warpgroups, each with half of a job's rows, fed by a third. A thread block stays
/// on its multiprocessor, so a job's loads overlap the end of the one before. See engine.cuh.
template <typename T, Pass ThePass, int Width>
class HopperEngine {
  using Feed = HopperFeed<ThePass, Width>;

 public:
  static constexpr Plan plan = Feed::plan;
  static constexpr int step_size = plan.step;
  static constexpr bool overlaps = true;

  using Weight = T;
  using Weights = device::NarrowFragment<T, step_size / plan.chunks>;
  struct Step : Columns<step_size> {
    Feed::ColumnCursor first;
  };

  template <typename Work>
  __device__ static void run(const Arguments& arguments, const Work& work) {
    static_assert(sizeof(Feed) <= plan.shared_bytes);
    feed().start();
    const int warp = __shfl_sync(all_lanes, static_cast<int>(threadIdx.x / 32), 0);
    if (warp >= job_strips) {
      device::shrink_registers<40>();
      if (warp == job_strips) {
        feed().take_jobs(arguments);
      } else if (warp == job_strips + 1) {
        feed().feed_columns(arguments);
      } else if (warp == job_strips + 2) {
        feed().send_results(arguments);
      }
    } else {
      device::grow_registers<232>();
      HopperEngine engine(warp);
      for (Task task = engine.next_task(); task.steps >= 0; task = engine.next_task()) {
        work(engine, task);
        engine.end_task();
      }
    }
  }

  __device__ Step next_step() {
    const Step step{{coming_}, cursor_};
    cursor_ = cursor_.member(1).next();
    return step;
  }
  [[nodiscard]] __device__ bool has_work_in(const Step& step) const {
    return __any_sync(all_lanes, (step.entry & (warp_ < 4 ? 0x0fU : 0xf0U)) != 0);
  }
  __device__ void skip(const Step& step) {
    ready_tile(step, 0);
    release(step, 0);
    ready_tile(step, 1);
    release(step, 1);
  }
  __device__ void release(const Step& step, int operand) {
    feed().columns[step.first.member(operand).index].freed.arrive();
  }
  template <int Pending, typename... Fragments>
  __device__ void await(Fragments&... fragments) {
    device::await_products<Pending>();
    (device::pin(fragments), ...);
  }

  /// ptxas moves an `await` to the top of its basic block, ahead of the work that it should
  /// overlap. A wait that has long been satisfied ends the block.
  template <int Size>
  __device__ void settle(Fragment<Size>& fragment) {
    device::pin(fragment);
    feed().rows[rows_.index].filled.wait(rows_.parity);
  }

  __device__ void start_scores(Fragment<step_size>& scores, const Step& step, int operand) {
    const auto rows = feed().row_tile(rows_.index, operand);
    const auto left = device::describe_operand(rows.corner(warp_ / 4 * 64, 0), rows.panel_bytes);
    const auto columns = ready_tile(step, operand);
    const auto right = device::describe_operand(columns.address, columns.panel_bytes);
    device::begin_products();
    device::start_product_nt<T, step_size, false>(scores.values, left, right);
#pragma unroll
    for (int depth = 16; depth < Width; depth += 16) {
      device::start_product_nt<T, step_size, true>(scores.values, left + offset<job_rows>(0, depth),
                                                   right + offset<step_size>(0, depth));
    }
    device::end_products();
  }

  template <int Size>
  __device__ void start_sum(Fragment<Size>& sum, Weights& weights, const Step& step, int operand,
                            int chunk) {
    constexpr int chunk_size = step_size / plan.chunks;
    constexpr int piece = Size < 128 ? Size : 128;
    // In the backward passes, the scores have had this operand already.
    const auto columns = ThePass == Pass::forward
                             ? ready_tile(step, operand)
                             : feed().column_tile(step.first.member(operand).index);
    const auto right = device::describe_operand(columns.corner(chunk * chunk_size, part_ * Size),
                                                columns.panel_bytes);
    if (chunk == 0) {
      device::pin(sum);
    }
    device::pin(weights);
    device::begin_products();
#pragma unroll
    for (int depth = 0; depth < chunk_size; depth += 16) {
#pragma unroll
      for (int first = 0; first < Size; first += piece) {
        device::start_product<T, piece>(&sum[first / 2], weights.words + depth / 4,
                                        right + offset<step_size>(depth, first));
      }
    }
    device::end_products();
  }

  [[nodiscard]] __device__ const Statistics& statistics(const Step& step, int place) const {
    return feed().statistics_of(step.first)[place];
  }

  __device__ void measure_rows(const Task& /*task*/, float (&log_sums)[2], float (&deltas)[2]) {
    const Step pair = next_step();
    const auto own = pair.first.member(warp_ / 4);
    feed().columns[own.index].filled.wait(own.parity);
    device::RowDots<T> products;
#pragma unroll
    for (int depth = 0; depth < Width; depth += 16) {
      unsigned gradients[4];
      unsigned outputs[4];
      load_strip(gradients, feed().row_tile(rows_.index, 1), warp_, depth);
      load_strip(outputs, feed().column_tile(own.index), warp_ % 4, depth);
      products.add(gradients, outputs);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      log_sums[half] =
          feed().log_sums[rows_.index][warp_ * strip_size + device::fragment_row(half)];
      deltas[half] = products.of_row(half);
    }
    const auto other = pair.first.member(1 - warp_ / 4);
    feed().columns[other.index].filled.wait(other.parity);
    release(pair, 0);
    release(pair, 1);
  }

  template <int Size>
  __device__ void store(const Task& /*task*/, int result, const Fragment<Size>& fragment) const {
    if (result == 0) {
      // The products of the other three warps are done with the rows too.
      device::meet_warpgroup(warp_ / 4);
    }
    const device::NarrowFragment<T, Size> narrow(fragment);
#pragma unroll
    for (int first = 0; first < Size; first += 16) {
      device::store_matrices(in_strip(feed().row_tile(rows_.index, result), warp_, first),
                             narrow.words + first / 4);
    }
  }

 private:
  __device__ explicit HopperEngine(int warp) : warp_(warp) {}

  __device__ static Feed& feed() {
    extern __shared__ __align__(device::tile_alignment) char memory[];
    return *reinterpret_cast<Feed*>(memory);
  }

  /// In a descriptor's units.
  template <int Rows>
  __device__ static unsigned offset(int row, int column) {
    return device::SharedTile<Rows>{0}.corner(row, column) / 16;
  }

  /// The lane's address in a move of 16 columns of a strip.
  template <int Rows>
  __device__ static unsigned in_strip(device::SharedTile<Rows> tile, int strip, int first) {
    return tile.at(lane_index() % 16, first + lane_index() / 16 * 8) +
           strip * strip_size * device::panel_row_bytes;
  }
  template <int Rows>
  __device__ static void load_strip(unsigned (&words)[4], device::SharedTile<Rows> tile, int strip,
                                    int first) {
    device::load_matrices<false>(words, in_strip(tile, strip, first));
  }

  __device__ Task next_task() {
    feed().rows[rows_.index].filled.wait(rows_.parity);
    Task task = feed().jobs[rows_.index][warp_].task();
    coming_ = feed().first_entries[rows_.index][lane_index() % Step::strips];
    // Knowing that the lanes agree, the compiler keeps cursors and descriptors in uniform
    // registers.
    task.steps = __shfl_sync(all_lanes, task.steps, 0);
    part_ = plan.parts == 1 ? 0 : __shfl_sync(all_lanes, task.part, 0);
    return task;
  }

  __device__ void end_task() {
    device::publish_to_copy_engine();
    feed().rows[rows_.index].has_results.arrive();
    rows_ = rows_.next();
  }

  __device__ device::SharedTile<step_size> ready_tile(const Step& step, int operand) {
    const auto cursor = step.first.member(operand);
    feed().columns[cursor.index].filled.wait(cursor.parity);
    if (operand == 0) {
      coming_ = feed().next_entries[cursor.index][lane_index() % Step::strips];
    }
    return feed().column_tile(cursor.index);
  }

  int warp_;
  int part_ = 0;
  Entry coming_ = 0;
  Feed::RowCursor rows_;
  Feed::ColumnCursor cursor_;
};

}  // namespace opforge::attention
#endif

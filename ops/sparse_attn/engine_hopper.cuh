#pragma once

#include "ops/device/wgmma.cuh"
#include "ops/sparse_attn/feed_hopper.cuh"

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

  using Weights = device::NarrowFragment<T, step_size>;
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
        feed().fill(arguments);
      }
    } else {
      device::grow_registers<232>();
      HopperEngine engine(warp);
      for (Task task = engine.next_task(); task.steps >= 0; task = engine.next_task()) {
        work(engine, task);
      }
    }
  }

  __device__ Step next_step() {
    feed().columns[cursor_.index].filled.wait(cursor_.parity);
    const Step step{{feed().entries[cursor_.index][lane_index() % Step::strips]}, cursor_};
    cursor_ = cursor_.next().next();
    return step;
  }
  [[nodiscard]] __device__ bool has_work_in(const Step& step) const {
    return step.attended_by(warp_ < 4 ? 0x0fU : 0xf0U) != 0;
  }
  __device__ void skip(const Step& step) {
    release(step, 0);
    ready_tile(step, 1);
    release(step, 1);
  }
  __device__ void release(const Step& step, int operand) {
    free_up(feed().columns[cursor_of(step, operand).index]);
  }
  __device__ void release_rows() {
    free_up(feed().rows[rows_.index]);
    rows_ = rows_.next();
  }
  template <int Pending, typename... Fragments>
  __device__ void await(Fragments&... fragments) {
    device::await_products<Pending>();
    (device::pin(fragments), ...);
  }

  /// ptxas moves an `await` to the top of its basic block, ahead of the work that it should
  /// overlap. A wait that has long been satisfied ends the block.
  __device__ void settle(Fragment<step_size>& fragment) {
    device::pin(fragment);
    feed().rows[rows_.index].filled.wait(rows_.parity);
  }

  __device__ void start_scores(Fragment<step_size>& scores, const Step& step, int operand) {
    const auto rows = feed().row_tile(rows_.index, operand);
    const auto columns = ready_tile(step, operand);
    const auto left = device::describe_operand(rows.corner(warp_ / 4 * 64, 0), rows.panel_bytes);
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
  __device__ void start_sum(Fragment<Size>& sum, Weights& weights, const Step& step, int operand) {
    constexpr int piece = Size < 128 ? Size : 128;
    // In the backward passes, the scores have had this operand already.
    const auto columns = ThePass == Pass::forward
                             ? ready_tile(step, operand)
                             : feed().column_tile(cursor_of(step, operand).index);
    const auto right =
        device::describe_operand(columns.corner(0, part_ * Size), columns.panel_bytes);
    device::pin(sum);
    device::pin(weights);
    device::begin_products();
#pragma unroll
    for (int depth = 0; depth < step_size; depth += 16) {
#pragma unroll
      for (int first = 0; first < Size; first += piece) {
        device::start_product<T, piece>(&sum[first / 2], weights.words + depth / 4,
                                        right + offset<step_size>(depth, first));
      }
    }
    device::end_products();
  }

  [[nodiscard]] __device__ StatisticsPair statistics(const Step& step, int element) const {
    return feed().statistics_of(step.first)[device::fragment_column(element) / 2];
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

  __device__ Task next_task() {
    feed().rows[rows_.index].filled.wait(rows_.parity);
    Task task = feed().tasks[rows_.index][warp_];
    // Knowing that the lanes agree, the compiler keeps cursors and descriptors in uniform
    // registers.
    task.steps = __shfl_sync(all_lanes, task.steps, 0);
    part_ = plan.parts == 1 ? 0 : __shfl_sync(all_lanes, task.part, 0);
    return task;
  }

  __device__ static Feed::ColumnCursor cursor_of(const Step& step, int operand) {
    return operand == 0 ? step.first : step.first.next();
  }

  __device__ static device::SharedTile<step_size> ready_tile(const Step& step, int operand) {
    const auto cursor = cursor_of(step, operand);
    if (operand == 1) {
      feed().columns[cursor.index].filled.wait(cursor.parity);
    }
    return feed().column_tile(cursor.index);
  }

  __device__ static void free_up(Feed::Handshake& handshake) { handshake.freed.arrive(); }

  int warp_;
  int part_ = 0;
  Feed::RowCursor rows_;
  Feed::ColumnCursor cursor_;
};

}  // namespace opforge::attention
#endif

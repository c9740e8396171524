#pragma once

#include "ops/attention/direct_rows.cuh"
#include "ops/attention/feed_hopper.cuh"
#include "ops/device/mma.cuh"
#include "ops/device/wgmma.cuh"

#if OPFORGE_HAS_WGMMA
namespace opforge::attention {

/// Products by two warpgroups, each with half of a job's rows, fed by a third. A thread block stays
/// on its multiprocessor, so a job's loads overlap the end of the one before. See engine.cuh.
template <typename T, Pass ThePass, int Width>
class HopperEngine {
  using Memory = HopperMemory<ThePass, Width>;

 public:
  static constexpr Plan plan = Memory::plan;
  static constexpr int step_size = plan.step;
  static constexpr Pass pass = ThePass;

  using Weight = T;
  using Weights = device::NarrowFragment<T, step_size / plan.chunks>;
  struct Step : Columns<step_size> {
    Memory::ColumnCursor first;
  };

  template <typename Work>
  __device__ static void run(const Arguments& arguments, const Work& work) {
    static_assert(sizeof(Memory) <= plan.shared_bytes);
    memory().start(arguments);
    const int warp = __shfl_sync(all_lanes, static_cast<int>(threadIdx.x / 32), 0);
    if (warp >= job_strips) {
      device::shrink_registers<40>();
      HopperFeed<ThePass, Width>(arguments, memory()).serve(warp - job_strips);
    } else {
      device::grow_registers<232>();
      HopperEngine engine(arguments, warp);
      for (auto task = engine.next_task(); task.steps >= 0; task = engine.next_task()) {
        work(engine, task);
        engine.end_task();
      }
    }
  }

  __device__ Step next_step() {
    const Step step{{coming_, member_}, cursor_};
    cursor_ = cursor_.member(1).next();
    if constexpr (rows_are_keys(ThePass)) {
      member_ = member_ + 1 == arguments_.group ? 0 : member_ + 1;
    }
    return step;
  }
  [[nodiscard]] __device__ bool has_work_in(const Step& step) const {
    return ThePass == Pass::fused || has_work_for(step, warp_ / 4);
  }
  __device__ void skip(const Step& step) {
    await_columns(step, 0);
    release(step, 0);
    await_columns(step, 1);
    release(step, 1);
  }
  __device__ void await_columns(const Step& step, int operand) {
    const auto cursor = step.first.member(operand);
    memory().columns[cursor.index].filled.wait(cursor.parity);
    if (operand == 0) {
      coming_ = memory().next_entries[cursor.index][lane_index() % Step::strips];
    }
  }
  __device__ void release(const Step& step, int operand) {
    memory().columns[step.first.member(operand).index].freed.arrive();
  }
  template <int Pending, typename... Fragments>
  __device__ void await(Fragments&... fragments) {
    pass_turn();
    device::await_products<Pending>();
    (device::pin(fragments), ...);
  }
  template <typename Values>
  __device__ void pin(Values& values) {
    device::pin(values);
  }

  /// ptxas moves an `await` to the top of its basic block, ahead of the work that it should
  /// overlap. A wait that has long been satisfied ends the block.
  template <int Size>
  __device__ void settle(Fragment<Size>& fragment) {
    device::pin(fragment);
    if constexpr (ThePass == Pass::fused) {
      // This one is needed anyway.
      memory().gradients[gradients_.index].freed.wait(gradients_.parity ^ 1);
    } else {
      memory().rows[rows_.index].filled.wait(rows_.parity);
    }
  }

  __device__ void start_scores(Fragment<step_size>& scores, const Step& step, int operand) {
    const auto rows = memory().row_tile(rows_.index, operand);
    const auto left = device::describe_operand(rows.corner(warp_ / 4 * 64, 0), rows.panel_bytes);
    const auto columns = tile_of(step, operand);
    const auto right = device::describe_operand(columns.address, columns.panel_bytes);
    device::begin_products();
    device::start_product_nt<T, step_size, false>(scores.values, left, right);
#pragma unroll
    for (int depth = 16; depth < Width; depth += 16) {
      device::start_product_nt<T, step_size, true>(scores.values, left + offset<job_rows>(0, depth),
                                                   right + offset<step_size>(0, depth));
    }
    device::end_products();
    pass_turn();
  }

  template <int Size>
  __device__ void start_sum(Fragment<Size>& sum, Weights& weights, const Step& step, int operand,
                            int chunk) {
    constexpr int chunk_size = step_size / plan.chunks;
    constexpr int piece = Size < 128 ? Size : 128;
    const auto columns = tile_of(step, operand);
    const auto right = device::describe_operand(columns.corner(chunk * chunk_size, part_ * Size),
                                                columns.panel_bytes);
    if (chunk == 0) {
      device::pin(sum);
    }
    device::pin(weights);
    take_turn(step);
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
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0
    // This ptxas runs all products one at a time if some are left running into the next step.
    if constexpr (ThePass == Pass::forward) {
      await<0>(sum, weights);
    }
#endif
  }

  [[nodiscard]] __device__ const Statistics& statistics(const Step& step, int place) const {
    return memory().statistics_of(step.first)[place];
  }

  __device__ void measure_rows(const Task<ThePass>& /*task*/, float (&log_sums)[2],
                               float (&deltas)[2]) {
    const Step pair = next_step();
    const auto own = pair.first.member(warp_ / 4);
    memory().columns[own.index].filled.wait(own.parity);
    device::RowDots<T> products;
#pragma unroll
    for (int depth = 0; depth < Width; depth += 16) {
      unsigned gradients[4];
      unsigned outputs[4];
      load_strip(gradients, memory().row_tile(rows_.index, 1), warp_, depth);
      load_strip(outputs, memory().column_tile(own.index), warp_ % 4, depth);
      products.add(gradients, outputs);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      log_sums[half] =
          memory().log_sums[rows_.index][warp_ * strip_size + device::fragment_row(half)];
      deltas[half] = products.of_row(half);
    }
    const auto other = pair.first.member(1 - warp_ / 4);
    memory().columns[other.index].filled.wait(other.parity);
    release(pair, 0);
    release(pair, 1);
  }

  /// Leaves a chunk of dS where both warpgroups can multiply it. It must follow `settle`.
  __device__ void share(const Weights& gradients, int chunk) {
    constexpr int chunk_size = step_size / plan.chunks;
#pragma unroll
    for (int first = 0; first < chunk_size; first += 16) {
      device::store_matrices(
          in_strip(memory().gradient_tile(gradients_.index), warp_, chunk * chunk_size + first),
          gradients.words + first / 4);
    }
  }
  /// After a step's last chunk. It is slow, so it should come while products are running.
  __device__ void end_sharing() {
    device::publish_to_copy_engine();
    memory().gradients[gradients_.index].filled.arrive();
    gradients_ = gradients_.next();
  }

  /// Starts this warpgroup's piece of dS K, for the earliest step that is shared and not yet sent.
  /// Unless one `is_owed`, the result means nothing: ptxas cannot overlap a product under a branch.
  __device__ void start_piece(Fragment<piece_side>& piece, bool is_owed) {
    if (is_owed) {
      memory().gradients[owed_.index].filled.wait(owed_.parity);
    }
    const auto keys = memory().row_tile(rows_.index, 0);
    const int own = warp_ / 4 * piece_side;
    const unsigned gradients = memory().gradient_tile(owed_.index).corner(0, Width == 64 ? own : 0);
    const auto left =
        device::describe_operand(is_owed ? gradients : keys.address, keys.panel_bytes);
    const auto right =
        device::describe_operand(keys.corner(0, Width == 64 ? 0 : own), keys.panel_bytes);
    device::begin_products();
    device::start_product_tn<T, piece_side, false>(piece.values, left, right);
#pragma unroll
    for (int depth = 16; depth < job_rows; depth += 16) {
      device::start_product_tn<T, piece_side, true>(piece.values, left + offset<job_rows>(depth, 0),
                                                    right + offset<job_rows>(depth, 0));
    }
    device::end_products();
  }

  __device__ void send(const Fragment<piece_side>& piece) {
    memory().gradients[owed_.index].freed.arrive();
    Handshake& handshake = memory().pieces[warp_ / 4];
    handshake.freed.wait(owed_.index ^ 1);
    owed_ = owed_.next();
    auto* fours = reinterpret_cast<float4*>(memory().piece_of(warp_ / 4)) + threadIdx.x % 128;
#pragma unroll
    for (int at = 0; at < Fragment<piece_side>::size; at += 4) {
      fours[at / 4 * 128] = {piece[at], piece[at + 1], piece[at + 2], piece[at + 3]};
    }
    handshake.filled.arrive();
  }

  template <int Size>
  __device__ void store(const Task<ThePass>& task, int result, const Fragment<Size>& fragment) {
    if constexpr (ThePass == Pass::fused) {
      // There is one buffer of rows, so the next job's are loaded meanwhile.
      if (result == 0) {
        place_ = *task.place;
        memory().rows[rows_.index].freed.arrive();
      }
      store_rows<T>(arguments_, Task<ThePass>{&place_, 0, task.strip, 0},
                    arguments_.results[result], 0, fragment);
      return;
    }
    if (result == 0) {
      // The products of the other three warps are done with the rows too.
      device::meet_warpgroup(warp_ / 4);
    }
    const device::NarrowFragment<T, Size> narrow(fragment);
#pragma unroll
    for (int first = 0; first < Size; first += 16) {
      device::store_matrices(in_strip(memory().row_tile(rows_.index, result), warp_, first),
                             narrow.words + first / 4);
    }
  }

 private:
  static constexpr bool goes_in_turns = ThePass == Pass::forward;

  __device__ HopperEngine(const Arguments& arguments, int warp)
      : arguments_(arguments), warp_(warp) {
    if (goes_in_turns && warp >= 4) {
      device::pass_turn(1);
    }
  }

  __device__ static Memory& memory() {
    extern __shared__ __align__(device::tile_alignment) char bytes[];
    return *reinterpret_cast<Memory*>(bytes);
  }

  /// A turn lasts from a step's sum to the next one's scores. Left to themselves the warpgroups
  /// fall into step, and then the tensor cores are idle during the softmax.
  __device__ void take_turn(const Step& step) {
    has_turn_ = goes_in_turns && has_work_for(step, 1 - warp_ / 4);
    if (has_turn_) {
      device::take_turn(warp_ / 4);
    }
  }
  __device__ void pass_turn() {
    if (goes_in_turns && has_turn_) {
      device::pass_turn(warp_ / 4);
    }
    has_turn_ = false;
  }
  __device__ static bool has_work_for(const Step& step, int half) {
    return __any_sync(all_lanes, (step.entry & (half == 0 ? 0x0fU : 0xf0U)) != 0);
  }

  /// In a descriptor's units.
  template <int Rows>
  __device__ static unsigned offset(int row, int column) {
    return device::SharedTile<Rows>{0}.corner(row, column) / 16;
  }

  /// The lane's address in a move of 16 columns of a strip.
  template <int Rows>
  __device__ static unsigned in_strip(device::SharedTile<Rows> tile, int strip, int first) {
    // In this form, the moves of one panel share a register.
    const unsigned at_left = tile.at(lane_index() % 16, lane_index() / 16 * 8) +
                             strip * strip_size * device::panel_row_bytes;
    return (at_left ^ first % device::panel_columns * 2) +
           first / device::panel_columns * tile.panel_bytes;
  }
  template <int Rows>
  __device__ static void load_strip(unsigned (&words)[4], device::SharedTile<Rows> tile, int strip,
                                    int first) {
    device::load_matrices<false>(words, in_strip(tile, strip, first));
  }

  __device__ Task<ThePass> next_task() {
    memory().rows[rows_.index].filled.wait(rows_.parity);
    const auto& job = memory().jobs[rows_.index];
    coming_ = job.first_entries[lane_index() % Step::strips];
    // Knowing that the lanes agree, the compiler keeps cursors and descriptors in uniform
    // registers.
    const int steps = __shfl_sync(all_lanes, job.reader.steps(), 0);
    part_ = plan.parts == 1 ? 0 : __shfl_sync(all_lanes, job.reader.part(), 0);
    return {&job.reader.place(), part_, job.strips[warp_], steps};
  }

  __device__ void end_task() {
    if constexpr (ThePass != Pass::fused) {
      device::publish_to_copy_engine();
      memory().rows[rows_.index].has_results.arrive();
    }
    rows_ = rows_.next();
  }

  __device__ static device::SharedTile<step_size> tile_of(const Step& step, int operand) {
    return memory().column_tile(step.first.member(operand).index);
  }

  const Arguments& arguments_;
  int warp_;
  bool has_turn_ = false;
  int member_ = 0;
  int part_ = 0;
  Entry coming_ = 0;
  Memory::RowCursor rows_;
  Memory::ColumnCursor cursor_;
  /// Of the fused pass's tiles of dS: the next to be written, and the next to be multiplied.
  Cursor<2> gradients_;
  Cursor<2> owed_;
  Place place_{};
};

}  // namespace opforge::attention
#endif

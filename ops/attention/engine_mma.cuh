#pragma once

#include "ops/attention/direct_rows.cuh"
#include "ops/device/mma.cuh"
#include "ops/device/shared_tile.cuh"

#if OPFORGE_HAS_CP_ASYNC
namespace opforge::attention {

/// Products by each warp on the tensor cores. All threads copy the next step's columns into shared
/// memory while they work on this one's. See engine.cuh.
template <typename T, Pass ThePass, int Width>
class MmaEngine : public DirectRows<T, ThePass> {
  using Base = DirectRows<T, ThePass>;
  using Base::arguments;
  using Base::task;

 public:
  static constexpr Plan plan = plan_for(Path::mma, ThePass, Width);
  static constexpr int step_size = plan.step;

  using Weight = T;
  using Weights = device::NarrowFragment<T, step_size>;
  using Step = Columns<step_size>;

  template <typename Work>
  __device__ static void run(const Arguments& arguments, const Work& work) {
    const Reader job(arguments, static_cast<int>(blockIdx.x));
    if (job.steps() >= 0) {
      const Task<ThePass> task = job.task(warp_of_job());
      MmaEngine engine(arguments, job, task);
      work(engine, task);
    }
  }

  __device__ Step next_step() {
    const Step step = coming_;
    ++steps_taken_;
    if constexpr (plan.threads == 32) {
      // A warp that works alone need not wait for this step's columns to ask for the next's.
      __syncwarp();
      start_copies();
      device::finish_earlier_copies();
      __syncwarp();
    } else {
      device::finish_copies();
      // Now this step's columns are all there, and every warp is done with those before.
      __syncthreads();
      start_copies();
    }
    return step;
  }
  [[nodiscard]] __device__ bool has_work_in(const Step& step) const {
    return step.attended_by(1U << warp_of_job()) != 0;
  }

  __device__ void start_scores(Fragment<step_size>& scores, const Step& /*step*/,
                               int operand) const {
    const Tile columns = tile(steps_taken_ - 1, operand);
    const int lane = lane_index();
    scores = {};
    // All at once, the loads of the widest rows would spill.
    constexpr int together = ThePass == Pass::decode && !holds_rows ? 4 : Width;
#pragma unroll together
    for (int depth = 0; depth < Width; depth += 16) {
      const RowPiece left = row_piece(operand, depth);
#pragma unroll
      for (int first = 0; first < step_size; first += 16) {
        unsigned right[4];
        device::load_matrices<false>(
            right, columns.at(first + lane % 8 + lane / 16 * 8, depth + lane / 8 % 2 * 8));
        device::mma<T>(&scores[first / 2], left.words, right);
        device::mma<T>(&scores[first / 2 + 4], left.words, right + 2);
      }
    }
  }

  template <int Size>
  __device__ void start_sum(Fragment<Size>& sum, const Weights& weights, const Step& /*step*/,
                            int operand, int /*chunk*/) const {
    const Tile columns{tile(steps_taken_ - 1, operand).corner(0, this->first_of_part(Size))};
    const int lane = lane_index();
#pragma unroll
    for (int depth = 0; depth < step_size; depth += 16) {
#pragma unroll
      for (int first = 0; first < Size; first += 16) {
        unsigned right[4];
        device::load_matrices<true>(right, columns.at(depth + lane % 16, first + lane / 16 * 8));
        device::mma<T>(&sum[first / 2], weights.words + depth / 4, right);
        device::mma<T>(&sum[first / 2 + 4], weights.words + depth / 4, right + 2);
      }
    }
  }

  __device__ void measure_rows(const Task<ThePass>& task, float (&log_sums)[2],
                               float (&deltas)[2]) const {
    device::RowDots<T> products;
#pragma unroll
    for (int depth = 0; depth < Width; depth += 16) {
      products.add(row_piece(1, depth).words, load_rows(arguments().output, depth).words);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      log_sums[half] = saved_log_sum(arguments(), task, half);
      deltas[half] = products.of_row(half);
    }
  }

 private:
  using Reader = JobReader<ThePass, step_size, plan.parts>;
  using Tile = device::SharedTile<step_size>;
  using RowPiece = device::NarrowFragment<T, 16>;
  static constexpr int row_operands = ThePass == Pass::forward || ThePass == Pass::decode ? 1 : 2;
  /// Else they are read again at each step, through the cache.
  static constexpr bool holds_rows = Width <= (ThePass == Pass::keys ? 64 : 128);

  __device__ MmaEngine(const Arguments& arguments, const Reader& job, const Task<ThePass>& task)
      : Base(arguments, task), job_(job) {
    start_copies();
    device::finish_earlier_copies();
#pragma unroll
    for (int operand = 0; operand < (holds_rows ? row_operands : 0); ++operand) {
#pragma unroll
      for (int depth = 0; depth < Width; depth += 16) {
        rows_[operand][depth / 16] = load_rows(arguments.rows[operand], depth);
      }
    }
  }

  __device__ static Tile tile(int step, int operand) {
    extern __shared__ uint4 tiles[];
    return {device::shared_address(tiles) + (step % 2 * 2 + operand) * step_size * Width * 2};
  }

  [[nodiscard]] __device__ RowPiece row_piece(int operand, int depth) const {
    return holds_rows ? rows_[operand][depth / 16] : load_rows(arguments().rows[operand], depth);
  }

  [[nodiscard]] __device__ RowPiece load_rows(const Matrix& matrix, int depth) const {
    RowPiece piece;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const T* row = this->row_of(matrix, word % 2);
      const int first = depth + word / 2 * 8;
      piece.words[word] =
          first < matrix.size
              ? *reinterpret_cast<const unsigned*>(row + device::fragment_column(0) + first)
              : 0;
    }
    return piece;
  }

  /// What does not exist, or is ignored, becomes zeros.
  __device__ void start_copies() {
    if (steps_taken_ == task().steps) {
      return;
    }
    coming_ = job_.step(arguments(), steps_taken_);
    const Segment own = task().sequence().columns_from(arguments(), coming_.own_strip());
    unsigned long long ignored = 0;
    if (!rows_are_keys(ThePass) && arguments().has_ignored_keys) {
#pragma unroll
      for (int first = 0; first < step_size; first += 32) {
        const unsigned long long word =
            __ballot_sync(all_lanes, job_.ignores(arguments(), coming_, first));
        ignored |= word << first;
      }
    }
    constexpr int units = Width / 8;
    constexpr int rows_at_once = plan.threads / units;
    constexpr int run = rows_at_once > strip_size ? rows_at_once : strip_size;
    const int column = static_cast<int>(threadIdx.x) % units * 8;
#pragma unroll
    for (int first = 0; first < step_size; first += run) {
      const int row = first + static_cast<int>(threadIdx.x) / units;
      const auto of_strip = [&](int value) {
        return __shfl_sync(all_lanes, value, row / strip_size);
      };
      const int batch = of_strip(own.batch);
      const int token = of_strip(own.span.first) + row % strip_size;
      const int left = clamped(of_strip(own.span.length) - row % strip_size, 0, strip_size);
      // A bit for each row from the thread's first on.
      const unsigned live = ((1U << left) - 1) & ~static_cast<unsigned>(ignored >> row);
#pragma unroll
      for (int operand = 0; operand < 2; ++operand) {
        const Matrix& matrix = arguments().columns[operand];
        const T* source =
            address_in<T>(matrix, batch, task().place->column_head + coming_.member, token) +
            column;
        const unsigned own_live = column < matrix.size ? live : 0;
#pragma unroll
        for (int next = 0; next < run; next += rows_at_once) {
          device::start_copy(tile(steps_taken_, operand).at(row + next, column), source,
                             (own_live >> next & 1) != 0);
          source += rows_at_once * matrix.row_stride;
        }
      }
    }
  }

  const Reader& job_;
  int steps_taken_ = 0;
  Step coming_{};
  RowPiece rows_[row_operands][Width / 16];
};

}  // namespace opforge::attention
#endif

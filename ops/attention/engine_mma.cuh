#pragma once

#include "ops/attention/direct_rows.cuh"
#include "ops/device/mma.cuh"
#include "ops/device/shared_tile.cuh"

#if OPFORGE_HAS_CP_ASYNC
namespace opforge::attention {

/// Products by each warp on the tensor cores. All threads copy the next step's columns into shared
/// memory while they work on this one's. See engine.cuh.
template <typename T, Pass ThePass, int Width>
class MmaEngine : public DirectRows<T> {
  using DirectRows<T>::arguments;

 public:
  static constexpr Plan plan = plan_for(Path::mma, ThePass, Width);
  static constexpr int step_size = plan.step;

  using Weight = T;
  using Weights = device::NarrowFragment<T, step_size>;
  using Step = Columns<step_size>;

  template <typename Work>
  __device__ static void run(const Arguments& arguments, const Work& work) {
    MmaEngine engine(arguments);
    work(engine, engine.job_.task());
  }

  __device__ Step next_step() {
    const Step step = coming_;
    device::finish_copies();
    // Now this step's columns are all there, and every warp is done with those before.
    __syncthreads();
    ++steps_taken_;
    start_copies();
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
#pragma unroll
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
    const Tile columns{tile(steps_taken_ - 1, operand).corner(0, job_.task().part * Size)};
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

  [[nodiscard]] __device__ const Statistics& statistics(const Step& step, int place) const {
    return statistics_at(arguments(), job_.task(), step, place);
  }

  __device__ void measure_rows(const Task& task, float (&log_sums)[2], float (&deltas)[2]) const {
    device::RowDots<T> products;
#pragma unroll
    for (int depth = 0; depth < Width; depth += 16) {
      products.add(row_piece(1, depth).words, load_rows(arguments().output, depth).words);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      log_sums[half] = this->log_sum_of(task, half);
      deltas[half] = products.of_row(half);
    }
  }

 private:
  using Tile = device::SharedTile<step_size>;
  using RowPiece = device::NarrowFragment<T, 16>;
  static constexpr int row_operands = ThePass == Pass::forward ? 1 : 2;
  /// Else they are read again at each step, through the cache.
  static constexpr bool holds_rows = Width <= (ThePass == Pass::keys ? 64 : 128);

  __device__ explicit MmaEngine(const Arguments& arguments)
      : DirectRows<T>(arguments), job_(arguments, static_cast<int>(blockIdx.x), warp_of_job()) {
    start_copies();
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
    const Task& task = job_.task();
    RowPiece piece;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const T* row = task.row_of<T>(matrix, min(task.row(word % 2), arguments().row_length - 1));
      const int first = depth + word / 2 * 8;
      piece.words[word] =
          first < arguments().head_size
              ? *reinterpret_cast<const unsigned*>(row + device::fragment_column(0) + first)
              : 0;
    }
    return piece;
  }

  __device__ void start_copies() {
    if (steps_taken_ == job_.task().steps) {
      return;
    }
    coming_ = {job_.entry(arguments(), steps_taken_, lane_index() % Step::strips)};
    constexpr int units = Width / 8;
    const int column = static_cast<int>(threadIdx.x) % units * 8;
#pragma unroll
    for (int first = 0; first < step_size; first += plan.threads / units) {
      const int row = first + static_cast<int>(threadIdx.x) / units;
      const int token = coming_.strip(row / strip_size) * strip_size + row % strip_size;
      const bool exists = token < arguments().column_length && column < arguments().head_size;
#pragma unroll
      for (int operand = 0; operand < 2; ++operand) {
        const T* source =
            job_.task().template row_of<T>(arguments().columns[operand], exists ? token : 0);
        device::start_copy(tile(steps_taken_, operand).at(row, column),
                           source + (exists ? column : 0), exists);
      }
    }
  }

  JobReader<ThePass, step_size, plan.parts> job_;
  int steps_taken_ = 0;
  Step coming_{};
  RowPiece rows_[row_operands][Width / 16];
};

}  // namespace opforge::attention
#endif

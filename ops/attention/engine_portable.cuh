#pragma once

#include "ops/attention/direct_rows.cuh"

namespace opforge::attention {

/// Products in fp32 on any GPU. Each warp works alone, and reads its operands through the cache:
/// the oldest GPUs have too little shared memory for one tile of the widest heads. With `Wide`, a
/// head may be wider than `Width`, with a row of the grid for each part of the results. See
/// engine.cuh.
template <typename T, Pass ThePass, int Width, bool Wide = false>
class PortableEngine : public DirectRows<T> {
  using DirectRows<T>::arguments;

 public:
  static constexpr Plan plan = plan_for(Path::portable, ThePass, Width);
  static constexpr int step_size = plan.step;

  using Weight = float;
  using Weights = Fragment<step_size>;
  using Step = Columns<step_size>;

  template <typename Work>
  __device__ static void run(const Arguments& arguments, const Work& work) {
    PortableEngine engine(arguments);
    work(engine, engine.task_);
  }

  __device__ Step next_step() {
    return {job_.entry(arguments(), steps_taken_++, lane_index() % Step::strips)};
  }
  [[nodiscard]] __device__ bool has_work_in(const Step& step) const {
    return step.attended_by(1U << warp_of_job()) != 0;
  }

  __device__ void start_scores(Fragment<step_size>& scores, const Step& step, int operand) const {
    const T* rows[2];
    const T* columns[step_size / 4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      rows[half] = task_.row_of<T>(arguments().rows[operand],
                                   min(task_.row(half), arguments().row_length - 1));
    }
#pragma unroll
    for (int own = 0; own < step_size / 4; ++own) {
      columns[own] = column_of(step.strip(own / 4),
                               device::fragment_column(own % 4 / 2 * 4 + own % 2), operand);
    }
    scores = {};
    sum_over_head(scores, [&](auto& sums, int first, int end) {
      for (int at = first; at < end; at += run_size) {
        const Run left[2] = {load<run_size>(rows[0] + at), load<run_size>(rows[1] + at)};
#pragma unroll
        for (int element = 0; element < sums.size; ++element) {
          add_products(sums[element], left[device::row_half(element)],
                       load<run_size>(columns[element / 4 * 2 + element % 2] + at));
        }
      }
    });
  }

  template <int Size>
  __device__ void start_sum(Fragment<Size>& sum, const Weights& weights, const Step& step,
                            int operand, int /*chunk*/) const {
    const int offset = task_.part * Size + device::fragment_column(0);
    // A row's weights are spread over four lanes, which hand them round in turn.
#pragma unroll 1
    for (int turn = 0; turn < 4; ++turn) {
#pragma unroll
      for (int own = 0; own < step_size / 4; ++own) {
        const int element = own / 2 * 4 + own % 2;
        const float upper = __shfl_sync(all_lanes, weights[element], turn, 4);
        const float lower = __shfl_sync(all_lanes, weights[element + 2], turn, 4);
        const T* column =
            column_of(step.strip(own / 4), own % 4 / 2 * 8 + 2 * turn + own % 2, operand);
#pragma unroll
        for (int first = 0; first < Size; first += 8) {
          // What lies past the head's size is never stored, so any value will do for it.
          const Elements<2> values =
              load<2>(column + min(offset + first, arguments().head_size - 2));
          sum[first / 2] += upper * values[0];
          sum[first / 2 + 1] += upper * values[1];
          sum[first / 2 + 2] += lower * values[0];
          sum[first / 2 + 3] += lower * values[1];
        }
      }
    }
  }

  [[nodiscard]] __device__ const Statistics& statistics(const Step& step, int place) const {
    return statistics_at(arguments(), task_, step, place);
  }

  __device__ void measure_rows(const Task& task, float (&log_sums)[2], float (&deltas)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = min(task.row(half), arguments().row_length - 1);
      log_sums[half] = this->log_sum_of(task, half);
      deltas[half] =
          dot(task.row_of<T>(arguments().output, row), task.row_of<T>(arguments().rows[1], row));
    }
  }

 private:
  template <int Count>
  struct alignas(Count * sizeof(T)) Elements {
    T values[Count];
    __device__ float operator[](int index) const { return device::to_float(values[index]); }
  };
  template <int Count>
  __device__ static Elements<Count> load(const T* source) {
    return *reinterpret_cast<const Elements<Count>*>(source);
  }

  static constexpr int run_size = 16 / sizeof(T);
  using Run = Elements<run_size>;
  /// 16-bit products join the sum a run at a time. One by one, they would round a large score more
  /// than twice as badly as the tensor cores do.
  __device__ static void add_products(float& sum, const Run& left, const Run& right) {
    float part = sizeof(T) == 4 ? fmaf(left[0], right[0], sum) : left[0] * right[0];
#pragma unroll
    for (int each = 1; each < run_size; ++each) {
      part = fmaf(left[each], right[each], part);
    }
    sum = sizeof(T) == 4 ? part : sum + part;
  }

  __device__ explicit PortableEngine(const Arguments& arguments)
      : DirectRows<T>(arguments),
        job_(arguments, static_cast<int>(blockIdx.x), warp_of_job()),
        task_(job_.task()) {
    task_.part += static_cast<int>(blockIdx.y);
  }

  /// `add(sums, first, end)` adds the terms of those elements. A wide head goes in parts, or fp32
  /// would show the roundings of so long a sum.
  template <int Size, typename Add>
  __device__ void sum_over_head(Fragment<Size>& sums, const Add& add) const {
    if constexpr (Wide) {
      for (int first = 0; first < arguments().head_size; first += wide_part) {
        Fragment<Size> part{};
        add(part, first, min(first + wide_part, arguments().head_size));
#pragma unroll
        for (int element = 0; element < sums.size; ++element) {
          sums[element] += part[element];
        }
      }
    } else {
      add(sums, 0, arguments().head_size);
    }
  }

  __device__ float dot(const T* left, const T* right) const {
    Fragment<2> sum{};
    sum_over_head(sum, [&](Fragment<2>& own, int start, int end) {
#pragma unroll 2
      for (int at = start; at < end; at += run_size) {
        add_products(own[0], load<run_size>(left + at), load<run_size>(right + at));
      }
    });
    return sum[0];
  }

  /// The last token stands in for those past it, whose weights are 0.
  [[nodiscard]] __device__ const T* column_of(int strip, int within, int operand) const {
    return task_.row_of<T>(arguments().columns[operand],
                           min(strip * strip_size + within, arguments().column_length - 1));
  }

  JobReader<ThePass, step_size, plan.parts> job_;
  Task task_;
  int steps_taken_ = 0;
};

}  // namespace opforge::attention

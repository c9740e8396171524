#pragma once

#include "ops/attention/direct_rows.cuh"

namespace opforge::attention {

/// Products in fp32 on any GPU. Each warp works alone, and reads its operands through the cache:
/// the oldest GPUs have too little shared memory for one tile of the widest heads. With `Wide`, a
/// head may be wider than `Width`, with a row of the grid for each part of the results. See
/// engine.cuh.
template <typename T, Pass ThePass, int Width, bool Wide = false>
class PortableEngine : public DirectRows<T, ThePass> {
  using Base = DirectRows<T, ThePass>;
  using Base::arguments;
  using Base::row_of;
  using Base::task;

 public:
  static constexpr Plan plan = plan_for(Path::portable, ThePass, Width);
  static constexpr int step_size = plan.step;

  using Weight = float;
  using Weights = Fragment<step_size>;
  struct Step : Columns<step_size> {
    /// Lane `i` has where column `i` lies. One that is missing has some other token's place.
    int batch;
    int token;
    /// A bit for each column that exists and is not ignored. The others count as zeros.
    unsigned live;
  };

  template <typename Work>
  __device__ static void run(const Arguments& arguments, const Work& work) {
    const Reader job(arguments, static_cast<int>(blockIdx.x));
    if (job.steps() >= 0) {
      Task<ThePass> task = job.task(warp_of_job());
      task.part += static_cast<int>(blockIdx.y);
      PortableEngine engine(arguments, job, task);
      work(engine, task);
    }
  }

  __device__ Step next_step() {
    const Columns<step_size> columns = job_.step(arguments(), steps_taken_++);
    const Sequence& sequence = task().sequence();
    const Segment from =
        sequence.columns_from(arguments(), columns.strip(lane_index() / strip_size));
    const bool exists = lane_index() % strip_size < from.span.length;
    const bool is_ignored = !rows_are_keys(ThePass) && arguments().has_ignored_keys &&
                            job_.ignores(arguments(), columns, 0);
    return {columns, from.batch, exists ? from.span.first + lane_index() % strip_size : 0,
            __ballot_sync(all_lanes, exists && !is_ignored)};
  }
  [[nodiscard]] __device__ bool has_work_in(const Step& step) const {
    return step.attended_by(1U << warp_of_job()) != 0;
  }

  __device__ void start_scores(Fragment<step_size>& scores, const Step& step, int operand) const {
    const T* rows[2];
    const T* columns[step_size / 4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      rows[half] = row_of(arguments().rows[operand], half);
    }
#pragma unroll
    for (int own = 0; own < step_size / 4; ++own) {
      columns[own] = column_of(step, device::fragment_column(own / 2 * 4 + own % 2), operand);
    }
    scores = {};
    sum_over_head(scores, arguments().rows[operand].size, [&](auto& sums, int first, int end) {
      for (int at = first; at < end; at += run_size) {
        const Run left[2] = {load<run_size>(rows[0] + at), load<run_size>(rows[1] + at)};
#pragma unroll
        for (int element = 0; element < sums.size; ++element) {
          add_products(sums[element], left[device::row_half(element)],
                       load<run_size>(columns[element / 4 * 2 + element % 2] + at));
        }
      }
    });
#pragma unroll
    for (int element = 0; element < scores.size; ++element) {
      scores[element] =
          (step.live >> device::fragment_column(element) & 1) != 0 ? scores[element] : 0;
    }
  }

  template <int Size>
  __device__ void start_sum(Fragment<Size>& sum, const Weights& weights, const Step& step,
                            int operand, int /*chunk*/) const {
    const int offset = this->first_of_part(Size) + device::fragment_column(0);
    // A row's weights are spread over four lanes, which hand them round in turn.
#pragma unroll 1
    for (int turn = 0; turn < 4; ++turn) {
      float upper[step_size / 4];
      float lower[step_size / 4];
      const T* columns[step_size / 4];
#pragma unroll
      for (int own = 0; own < step_size / 4; ++own) {
        const int element = own / 2 * 4 + own % 2;
        const int index = own / 2 * 8 + 2 * turn + own % 2;
        upper[own] = __shfl_sync(all_lanes, weights[element], turn, 4);
        lower[own] = __shfl_sync(all_lanes, weights[element + 2], turn, 4);
        columns[own] = column_of(step, index, operand) + offset;
      }
#pragma unroll
      for (int first = 0; first < Size; first += 8) {
        // What lies past the head's size is never stored, so it is not read.
        const unsigned live =
            offset + first < arguments().columns[operand].size ? step.live >> 2 * turn : 0;
        // A turn joins the sum at once, or fp32 would show the roundings of a group's many queries.
        float part[4] = {};
#pragma unroll
        for (int own = 0; own < step_size / 4; ++own) {
          const bool is_live = (live >> (own / 2 * 8 + own % 2) & 1) != 0;
          // Under an `if` with the products, each load would work out its address anew.
          const Elements<2> values = is_live ? load<2>(columns[own] + first) : Elements<2>{};
          part[0] += upper[own] * values[0];
          part[1] += upper[own] * values[1];
          part[2] += lower[own] * values[0];
          part[3] += lower[own] * values[1];
        }
#pragma unroll
        for (int each = 0; each < 4; ++each) {
          sum[first / 2 + each] += part[each];
        }
      }
    }
  }

  __device__ void measure_rows(const Task<ThePass>& task, float (&log_sums)[2],
                               float (&deltas)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      log_sums[half] = saved_log_sum(arguments(), task, half);
      deltas[half] = dot(row_of(arguments().output, half), row_of(arguments().rows[1], half));
    }
  }

 private:
  using Reader = JobReader<ThePass, step_size, plan.parts>;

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

  __device__ PortableEngine(const Arguments& arguments, const Reader& job,
                            const Task<ThePass>& task)
      : Base(arguments, task), job_(job) {}

  /// `add(sums, first, end)` adds the terms of those elements. A wide head goes in parts, or fp32
  /// would show the roundings of so long a sum.
  template <int Size, typename Add>
  __device__ void sum_over_head(Fragment<Size>& sums, int size, const Add& add) const {
    if constexpr (Wide) {
      for (int first = 0; first < size; first += wide_part) {
        Fragment<Size> part{};
        add(part, first, min(first + wide_part, size));
#pragma unroll
        for (int element = 0; element < sums.size; ++element) {
          sums[element] += part[element];
        }
      }
    } else {
      add(sums, 0, size);
    }
  }

  __device__ float dot(const T* left, const T* right) const {
    Fragment<2> sum{};
    sum_over_head(sum, arguments().output.size, [&](Fragment<2>& own, int start, int end) {
#pragma unroll 2
      for (int at = start; at < end; at += run_size) {
        add_products(own[0], load<run_size>(left + at), load<run_size>(right + at));
      }
    });
    return sum[0];
  }

  [[nodiscard]] __device__ const T* column_of(const Step& step, int index, int operand) const {
    return address_in<T>(arguments().columns[operand], __shfl_sync(all_lanes, step.batch, index),
                         task().place->column_head + step.member,
                         __shfl_sync(all_lanes, step.token, index));
  }

  const Reader& job_;
  int steps_taken_ = 0;
};

}  // namespace opforge::attention

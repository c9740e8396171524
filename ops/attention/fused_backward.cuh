#pragma once

#include "ops/attention/backward.cuh"

// The backward pass in five products, where the two passes take seven. The keys' pass shares its dS
// between its warpgroups, multiplies it by its keys, and adds the result to dQ in fp32. One kernel
// before it measures the queries, and one after it rounds dQ.

namespace opforge::attention {

#if OPFORGE_HAS_WGMMA
/// As much of an engine as `measure_queries` needs.
template <typename T, int Width>
struct RowMeasurer {
  const Arguments& arguments;

  __device__ void measure_rows(const Task<Pass::queries>& task, float (&log_sums)[2],
                               float (&deltas)[2]) const {
    device::RowDots<T> products;
#pragma unroll
    for (int depth = 0; depth < Width; depth += 16) {
      unsigned words[2][4];
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        // Within one product, the order of the columns does not matter.
        const Matrix& matrix = at < 2 ? arguments.rows[1] : arguments.output;
        const int column = depth + lane_index() % 4 * 4;
        const T* source = task.row_of<T>(arguments, matrix, at % 2) + column;
        const uint2 four = column < matrix.size ? *reinterpret_cast<const uint2*>(source) : uint2{};
        words[at / 2][at % 2] = four.x;
        words[at / 2][at % 2 + 2] = four.y;
      }
      products.add(words[0], words[1]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      log_sums[half] = saved_log_sum(arguments, task, half);
      deltas[half] = products.of_row(half);
    }
  }
};

/// Calls `work(task, first piece)` if the thread block has a job of queries.
template <int Width, typename Work>
__device__ void with_queries(const Arguments& arguments, const Work& work) {
  const JobReader<Pass::queries, job_rows, 1> job(arguments, static_cast<int>(blockIdx.x));
  if (job.steps() >= 0) {
    const Task<Pass::queries> task = job.task(warp_of_job());
    work(task, first_piece<Width>(task.place->first_query + task.strip * strip_size));
  }
}

/// The first of the thread's fours in a piece. The others follow in steps of 128.
__device__ inline float4* fours_in(const Arguments& arguments, long long piece) {
  return reinterpret_cast<float4*>(arguments.pieces + piece * piece_floats) + threadIdx.x % 128;
}
#endif

template <typename T, int Width>
__global__ void __launch_bounds__(32 * job_strips)
    measure_rows(const OPFORGE_IN_PLACE Arguments arguments) {
#if OPFORGE_HAS_WGMMA
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    *arguments.jobs_taken = 0;
  }
  with_queries<Width>(arguments, [&](const Task<Pass::queries>& task, long long first) {
    RowMeasurer<T, Width> measurer{arguments};
    float log_sums[2];
    float deltas[2];
    measure_queries(arguments, measurer, task, log_sums, deltas);
    for (long long piece = first; piece < first + Width / piece_side; ++piece) {
      // In a fixed order, a piece's first job overwrites it.
      if (arguments.turns == nullptr) {
#pragma unroll
        for (int at = 0; at < piece_floats / 4; at += 128) {
          fours_in(arguments, piece)[at] = {};
        }
      } else if (threadIdx.x % 128 == 0) {
        arguments.turns[piece] = 0;
      }
    }
  });
#endif
}

template <typename T, int Width>
__global__ void __launch_bounds__((plan_for(Path::wgmma, Pass::fused, Width).threads), 1)
    backward_fused(const OPFORGE_IN_PLACE Arguments arguments) {
#if OPFORGE_HAS_WGMMA
  Engine<T, Pass::fused, Width>::run(arguments, [&](auto& engine, const auto& task) {
    differentiate_keys<T, Width, false>(arguments, engine, task);
  });
#endif
}

template <typename T, int Width>
__global__ void __launch_bounds__(32 * job_strips)
    join_pieces(const OPFORGE_IN_PLACE Arguments arguments) {
#if OPFORGE_HAS_WGMMA
  with_queries<Width>(arguments, [&](const Task<Pass::queries>& task, long long first) {
    Fragment<Width> result{};
#pragma unroll
    for (int piece = 0; piece < Width / piece_side; ++piece) {
      if (arguments.turns == nullptr || arguments.turns[first + piece] != 0) {
#pragma unroll
        for (int at = 0; at < piece_side / 2; at += 4) {
          const float4 four = __ldcs(fours_in(arguments, first + piece) + at / 4 * 128);
          memcpy(&result[piece * piece_side / 2 + at], &four, sizeof four);
        }
      }
    }
    result.scale({arguments.scale, arguments.scale});
    store_rows<T>(arguments, task, arguments.results[0], 0, result);
  });
#endif
}

}  // namespace opforge::attention

#pragma once

#include "ops/device/reduce.cuh"
#include "ops/transformer/vector.cuh"

// LayerNorm, with the dropout and the residual sum that go before it.

namespace opforge::transformer {

/// The threads that share a row of the matrix. They keep their columns, and take row after row.
template <int Vectors>
class RowThreads {
 public:
  __device__ RowThreads(long long rows, int width) : rows_(rows), vectors_(width / vector_size) {}

  [[nodiscard]] __device__ static int column(int vector) {
    return static_cast<int>(vector * blockDim.x + threadIdx.x);
  }
  [[nodiscard]] __device__ bool has(int vector) const { return column(vector) < vectors_; }
  [[nodiscard]] __device__ long long index(long long row, int vector) const {
    return row * vectors_ + column(vector);
  }

  template <typename T>
  __device__ void load(Vector<T> (&vectors)[Vectors], const void* matrix, long long row) const {
#pragma unroll
    for (int vector = 0; vector < Vectors; ++vector) {
      vectors[vector] =
          Vector<T>::load(matrix, index(row, vector), matrix != nullptr && has(vector));
    }
  }

  /// Calls `work(row, fetch(row))`, with `Ahead` rows' loads in flight meanwhile.
  template <int Ahead, typename Fetch, typename Work>
  __device__ void for_each_row(const Fetch& fetch, const Work& work) const {
    const long long first = blockIdx.x * blockDim.y + threadIdx.y;
    const long long stride = gridDim.x * blockDim.y;
    if constexpr (Ahead == 0) {
      for (long long row = first; row < rows_; row += stride) {
        work(row, fetch(row));
      }
    } else {
      decltype(fetch(0)) coming[Ahead] = {};
      for (long long base = first - Ahead * stride; base < rows_; base += Ahead * stride) {
#pragma unroll
        for (int turn = 0; turn < Ahead; ++turn) {
          const long long row = base + turn * stride;
          const auto fetched = coming[turn];
          if (row + Ahead * stride < rows_) {
            coming[turn] = fetch(row + Ahead * stride);
          }
          if (row >= 0 && row < rows_) {
            work(row, fetched);
          }
        }
      }
    }
  }

  /// Replaces each value by its sum over the row.
  template <int Count>
  __device__ void sum(float (&values)[Count]) {
    // With two that take turns, one barrier is enough.
    __shared__ float by_warp[2][Count][norm_threads / device::warp_threads];
    const unsigned warps = blockDim.x / device::warp_threads;
#pragma unroll
    for (float& value : values) {
      value = device::warp_sum(value);
    }
    if (warps == 1) {
      return;
    }
    turn_ ^= 1;
#pragma unroll
    for (int at = 0; at < Count; ++at) {
      if (device::lane_index() == 0) {
        by_warp[turn_][at][threadIdx.y * warps + threadIdx.x / device::warp_threads] = values[at];
      }
      values[at] = 0;
    }
    asm volatile("bar.sync %0, %1;" ::"r"(1 + threadIdx.y), "r"(blockDim.x) : "memory");
#pragma unroll 4
    for (unsigned warp = 0; warp < warps; ++warp) {
#pragma unroll
      for (int at = 0; at < Count; ++at) {
        values[at] += by_warp[turn_][at][threadIdx.y * warps + warp];
      }
    }
  }

 private:
  long long rows_;
  int vectors_;
  int turn_ = 0;
};

/// As many as the registers allow.
template <typename T, int Vectors>
inline constexpr int rows_ahead = 4 / (Vectors * static_cast<int>(sizeof(T)));

/// The deviation is taken from the mean, which a large mean cannot spoil.
template <int Vectors>
__device__ Moments centre(RowThreads<Vectors>& threads, Floats (&values)[Vectors], int width,
                          float epsilon) {
  const float share = __frcp_rn(static_cast<float>(width));
  float sum[1] = {};
#pragma unroll
  for (const Floats& vector : values) {
    sum[0] += total(vector);
  }
  threads.sum(sum);
  const float mean = sum[0] * share;
  sum[0] = 0;
#pragma unroll
  for (int vector = 0; vector < Vectors; ++vector) {
    Floats& own = values[vector];
    own = each([&](int at) { return own[at] - mean; });
    sum[0] += threads.has(vector) ? total(each([&](int at) { return own[at] * own[at]; })) : 0;
  }
  threads.sum(sum);
  return {mean, rsqrtf(sum[0] * share + epsilon)};
}

template <typename T, int Vectors>
__global__ void __launch_bounds__(norm_threads, (rows_ahead<T, Vectors> == 2 ? 2 : 1))
    add_and_normalize(const NormArguments arguments) {
  struct Fetched {
    Vector<T> input[Vectors];
    Vector<T> branch[Vectors];
  };
  RowThreads<Vectors> threads(arguments.rows, arguments.width);
  const Dropper drop(arguments.dropout);
  const auto fetch = [&](long long row) {
    Fetched fetched;
    threads.load(fetched.input, arguments.input, row);
    threads.load(fetched.branch, arguments.sum, row);
    return fetched;
  };
  const auto work = [&](long long row, const Fetched& fetched) {
    Floats values[Vectors];
#pragma unroll
    for (int vector = 0; vector < Vectors; ++vector) {
      values[vector] = fetched.input[vector].widened();
      if (arguments.sum != nullptr && threads.has(vector)) {
        add_to(values[vector], drop(fetched.branch[vector].widened(), threads.index(row, vector)));
        // The backward pass will see it rounded.
        const auto sum = Vector<T>::rounded(values[vector]);
        sum.store(arguments.sum, threads.index(row, vector));
        values[vector] = sum.widened();
      }
    }
    if (arguments.output == nullptr) {
      return;
    }
    const Moments moments = centre(threads, values, arguments.width, arguments.epsilon);
    if (threadIdx.x == 0 && arguments.moments != nullptr) {
      arguments.moments[row] = moments;
    }
#pragma unroll
    for (int vector = 0; vector < Vectors; ++vector) {
      if (threads.has(vector)) {
        const Floats weight = Vector<T>::load(arguments.weight, threads.column(vector)).widened();
        const Floats bias = Vector<T>::load(arguments.bias, threads.column(vector)).widened();
        Vector<T>::rounded(each([&](int at) {
          return values[vector][at] * moments.inverse_deviation * weight[at] + bias[at];
        })).store(arguments.output, threads.index(row, vector));
      }
    }
  };
  threads.template for_each_row<rows_ahead<T, Vectors>>(fetch, work);
}

/// With n the normalised input and g the gradient times the weight, the input's gradient is
/// (g - mean(g) - n mean(g n)) / deviation.
template <typename T, int Vectors>
__global__ void __launch_bounds__(norm_threads, 1)
    normalize_backward(const NormBackwardArguments arguments) {
  struct Fetched {
    Vector<T> gradient[Vectors];
    Vector<T> input[Vectors];
    Vector<T> bypass[Vectors];
    Moments moments;
  };
  RowThreads<Vectors> threads(arguments.rows, arguments.width);
  const Dropper drop(arguments.dropout);
  const float share = __frcp_rn(static_cast<float>(arguments.width));
  Floats sums[3][Vectors] = {};
  const auto fetch = [&](long long row) {
    Fetched fetched;
    threads.load(fetched.gradient, arguments.gradient, row);
    threads.load(fetched.input, arguments.input, row);
    threads.load(fetched.bypass, arguments.bypass, row);
    fetched.moments = arguments.moments[row];
    return fetched;
  };
  const auto work = [&](long long row, const Fetched& fetched) {
    const Moments moments = fetched.moments;
    Floats normal[Vectors];
    Floats weighted[Vectors];
    float totals[2] = {};
#pragma unroll
    for (int vector = 0; vector < Vectors; ++vector) {
      const Floats gradient = fetched.gradient[vector].widened();
      const Floats input = fetched.input[vector].widened();
      const Floats weight =
          Vector<T>::load(arguments.weight, threads.column(vector), threads.has(vector)).widened();
      normal[vector] =
          each([&](int at) { return (input[at] - moments.mean) * moments.inverse_deviation; });
      weighted[vector] = each([&](int at) { return gradient[at] * weight[at]; });
      add_to(sums[0][vector], each([&](int at) { return gradient[at] * normal[vector][at]; }));
      add_to(sums[1][vector], gradient);
      totals[0] += total(weighted[vector]);
      totals[1] += total(each([&](int at) { return weighted[vector][at] * normal[vector][at]; }));
    }
    threads.sum(totals);
#pragma unroll
    for (int vector = 0; vector < Vectors; ++vector) {
      const long long index = threads.index(row, vector);
      const Floats bypass = fetched.bypass[vector].widened();
      const Floats of_input = each([&](int at) {
        const float slope =
            weighted[vector][at] - (totals[0] + normal[vector][at] * totals[1]) * share;
        return slope * moments.inverse_deviation + bypass[at];
      });
      if (threads.has(vector)) {
        Vector<T>::rounded(of_input).store(arguments.of_input, index);
      }
      if (threads.has(vector) && arguments.of_branch != nullptr) {
        const Floats of_branch = drop(of_input, index);
        Vector<T>::rounded(of_branch).store(arguments.of_branch, index);
        add_to(sums[2][vector], of_branch);
      }
    }
  };
  threads.template for_each_row<rows_ahead<T, Vectors>>(fetch, work);

#pragma unroll
  for (int which = 0; which < 3; ++which) {
#pragma unroll
    for (int vector = 0; vector < Vectors; ++vector) {
      const int first = vector * static_cast<int>(blockDim.x) * vector_size;
      if (arguments.partials[which] != nullptr) {
        write_partials<norm_threads>(
            sums[which][vector], arguments.partials[which] + blockIdx.x * arguments.width + first,
            arguments.width - first);
      }
    }
  }
}

}  // namespace opforge::transformer

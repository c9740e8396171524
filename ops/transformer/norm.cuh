#pragma once

#include "ops/device/column_sums.cuh"
#include "ops/transformer/dropout.cuh"

// LayerNorm, with the dropout and the residual sum that go before it.

namespace opforge::transformer {

using device::rows_ahead;

template <int Vectors>
using RowThreads = device::RowThreads<Vectors, norm_threads>;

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
  // The registers hold so many vectors. A wider row goes in halves, and is read twice.
  constexpr int held = Vectors < 2 ? Vectors : 2;
  struct Fetched {
    Vector<T> gradient[held];
    Vector<T> input[held];
    Vector<T> bypass[held];
    Moments moments;
  };
  struct Terms {
    Floats normal[held];
    Floats weighted[held];
  };
  RowThreads<Vectors> threads(arguments.rows, arguments.width);
  const Dropper drop(arguments.dropout);
  const float share = __frcp_rn(static_cast<float>(arguments.width));
  device::ColumnSums<norm_sums, Vectors, norm_threads> sums(
      threads, arguments.partials, arguments.width, arguments.sums_in_shared_memory);

  const auto fetch = [&](long long row, int first = 0) {
    Fetched fetched;
    threads.load(fetched.gradient, arguments.gradient, row, first);
    threads.load(fetched.input, arguments.input, row, first);
    threads.load(fetched.bypass, arguments.bypass, row, first);
    fetched.moments = arguments.moments[row];
    return fetched;
  };
  const auto terms_of = [&](const Fetched& fetched, int first) {
    const Moments moments = fetched.moments;
    Terms terms;
#pragma unroll
    for (int nth = 0; nth < held; ++nth) {
      const int vector = first + nth;
      const Floats gradient = fetched.gradient[nth].widened();
      const Floats input = fetched.input[nth].widened();
      const Floats weight =
          Vector<T>::load(arguments.weight, threads.column(vector), threads.has(vector)).widened();
      terms.normal[nth] =
          each([&](int at) { return (input[at] - moments.mean) * moments.inverse_deviation; });
      terms.weighted[nth] = each([&](int at) { return gradient[at] * weight[at]; });
    }
    return terms;
  };
  const auto measure = [&](const Fetched& fetched, int first, const Terms& terms,
                           float (&totals)[2]) {
#pragma unroll
    for (int nth = 0; nth < held; ++nth) {
      const Floats gradient = fetched.gradient[nth].widened();
      const Floats& normal = terms.normal[nth];
      sums.add(0, first + nth, each([&](int at) { return gradient[at] * normal[at]; }));
      sums.add(1, first + nth, gradient);
      totals[0] += total(terms.weighted[nth]);
      totals[1] += total(each([&](int at) { return terms.weighted[nth][at] * normal[at]; }));
    }
  };
  const auto finish = [&](long long row, const Fetched& fetched, int first, const Terms& terms,
                          const float (&totals)[2]) {
#pragma unroll
    for (int nth = 0; nth < held; ++nth) {
      const int vector = first + nth;
      const long long index = threads.index(row, vector);
      const Floats bypass = fetched.bypass[nth].widened();
      const Floats of_input = each([&](int at) {
        const float slope =
            terms.weighted[nth][at] - (totals[0] + terms.normal[nth][at] * totals[1]) * share;
        return slope * fetched.moments.inverse_deviation + bypass[at];
      });
      if (threads.has(vector)) {
        Vector<T>::rounded(of_input).store(arguments.of_input, index);
      }
      if (threads.has(vector) && arguments.of_branch != nullptr) {
        const Floats of_branch = drop(of_input, index);
        Vector<T>::rounded(of_branch).store(arguments.of_branch, index);
        sums.add(2, vector, of_branch);
      }
    }
  };

  const auto whole = [&](long long row, const Fetched& fetched) {
    const Terms terms = terms_of(fetched, 0);
    float totals[2] = {};
    measure(fetched, 0, terms, totals);
    threads.sum(totals);
    finish(row, fetched, 0, terms, totals);
  };
  const auto in_halves = [&](long long row, const Fetched& /*unused*/) {
    float totals[2] = {};
#pragma unroll 1
    for (int first = 0; first < Vectors; first += held) {
      const Fetched fetched = fetch(row, first);
      measure(fetched, first, terms_of(fetched, first), totals);
    }
    threads.sum(totals);
#pragma unroll 1
    for (int first = 0; first < Vectors; first += held) {
      const Fetched fetched = fetch(row, first);
      finish(row, fetched, first, terms_of(fetched, first), totals);
    }
  };
  if constexpr (held == Vectors) {
    threads.template for_each_row<rows_ahead<T, Vectors>>(fetch, whole);
  } else {
    threads.template for_each_row<0>(fetch, in_halves);
  }
  sums.write();
}

}  // namespace opforge::transformer

#pragma once

#include "ops/device/row.cuh"
#include "ops/rotary/arguments.hpp"

namespace opforge::rotary {

using device::each;
using device::Floats;
using device::vector_size;

/// The first and the second elements of 8 pairs.
struct Pairs {
  Floats first;
  Floats second;
};

/// `part(start, width)` gives a part of the row. `pair` is the first of the 8.
template <bool Interleaved, typename Part>
__device__ Pairs load_pairs(const Arguments& arguments, const Part& part, int pair) {
  if constexpr (!Interleaved) {
    return {part(0, arguments.pairs).load(pair), part(arguments.pairs, arguments.pairs).load(pair)};
  } else {
    const auto row = part(0, 2 * arguments.pairs);
    const Floats both[2] = {row.load(2 * pair), row.load(2 * pair + vector_size)};
    return {each([&](int at) { return both[at / 4][at % 4 * 2]; }),
            each([&](int at) { return both[at / 4][at % 4 * 2 + 1]; })};
  }
}

template <bool Interleaved, typename Part>
__device__ void store_pairs(const Arguments& arguments, const Part& part, int pair,
                            const Pairs& pairs) {
  if constexpr (!Interleaved) {
    part(0, arguments.pairs).store(pair, pairs.first);
    part(arguments.pairs, arguments.pairs).store(pair, pairs.second);
  } else {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      part(0, 2 * arguments.pairs).store(2 * pair + half * vector_size, each([&](int at) {
                                           return (at % 2 == 0 ? pairs.first
                                                               : pairs.second)[half * 4 + at / 2];
                                         }));
    }
  }
}

/// A thread takes 8 pairs of a row, and 16 of the elements that are not rotated. `Whole` also
/// covers each half of a row's rotated part.
template <typename T, bool Interleaved, bool Whole>
__global__ void __launch_bounds__(block_threads, Whole ? (Interleaved ? 3 : 4) : 2)
    rotate(const Arguments arguments) {
  const unsigned row = blockIdx.x * blockDim.y + threadIdx.y;
  if (row >= arguments.rows) {
    return;
  }
  const unsigned head = row % arguments.all_heads;
  const unsigned token = row / arguments.all_heads % arguments.length;
  const unsigned batch = row / arguments.all_heads / arguments.length;
  const auto row_of = [&](const Heads& q, const Heads& k) {
    const bool is_query = head < arguments.q_heads;
    const auto first_in = [&](const Heads& heads, unsigned index) {
      return batch * heads.batch_stride + token * heads.token_stride + index * heads.head_stride;
    };
    const void* data = is_query ? q.data : k.data;
    const long long first = is_query ? first_in(q, head) : first_in(k, head - arguments.q_heads);
    return [=](int start, int width) { return device::Row<T, Whole>(data, first + start, width); };
  };
  const auto table_at = [&](const void* table, int pair) {
    const long long first =
        batch * arguments.table_batch_stride + token * arguments.table_token_stride;
    const auto part = [&](int start, int width) {
      return device::ParameterRow<T, Whole>{table, first + start, width, arguments.fp32_tables};
    };
    if (arguments.has_column_per_pair) {
      const Floats values = part(0, arguments.pairs).load(pair);
      return Pairs{values, values};
    }
    return load_pairs<Interleaved>(arguments, part, pair);
  };
  const auto input = row_of(arguments.q, arguments.k);
  const auto output = row_of(arguments.rotated_q, arguments.rotated_k);
  const auto pair = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) * vector_size;

  if (pair < arguments.pairs) {
    const Pairs x = load_pairs<Interleaved>(arguments, input, pair);
    const Pairs cos = table_at(arguments.cos, pair);
    const Pairs sin = table_at(arguments.sin, pair);
    // The backward pass multiplies by the transpose. A pair's two sines need not be equal.
    const bool back = arguments.is_backward;
    store_pairs<Interleaved>(arguments, output, pair,
                             {each([&](int at) {
                                return x.first[at] * cos.first[at] +
                                       x.second[at] * (back ? sin.second[at] : -sin.first[at]);
                              }),
                              each([&](int at) {
                                return x.second[at] * cos.second[at] +
                                       x.first[at] * (back ? -sin.first[at] : sin.second[at]);
                              })});
  }
  const int rest = arguments.head_size - 2 * arguments.pairs;
#pragma unroll 1
  for (int column = 2 * pair; column < min(2 * (pair + vector_size), rest); column += vector_size) {
    output(2 * arguments.pairs, rest).store(column, input(2 * arguments.pairs, rest).load(column));
  }
}

}  // namespace opforge::rotary

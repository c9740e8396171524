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

/// Where a thread's 8 pairs lie in a row: in two vectors, each within a part of the row.
template <bool Interleaved>
struct Pairing {
  /// Of the row, and the thread's first.
  int pairs;
  int pair;

  [[nodiscard]] __device__ int start(int half) const { return Interleaved ? 0 : half * pairs; }
  [[nodiscard]] __device__ int width() const { return Interleaved ? 2 * pairs : pairs; }
  [[nodiscard]] __device__ int column(int half) const {
    return Interleaved ? 2 * pair + half * vector_size : pair;
  }

  __device__ static Pairs paired(const Floats& left, const Floats& right) {
    const auto every_other = [&](int first) {
      return each([&](int at) { return (at < 4 ? left : right)[at % 4 * 2 + first]; });
    };
    return Interleaved ? Pairs{every_other(0), every_other(1)} : Pairs{left, right};
  }
  __device__ static Floats vector_of(const Pairs& pairs, int half) {
    return each([&](int at) {
      const bool is_first = (Interleaved ? at % 2 : half) == 0;
      return (is_first ? pairs.first : pairs.second)[Interleaved ? half * 4 + at / 2 : at];
    });
  }
};

/// Some heads of one token, all of q or all of k. A row past the last head is empty.
template <typename T, bool Whole>
class HeadRows {
 public:
  __device__ HeadRows(const Heads& heads, unsigned batch, unsigned token, int first, int count)
      : data_(heads.data),
        first_(batch * heads.batch_stride + token * heads.token_stride + first * heads.head_stride),
        stride_(heads.head_stride),
        count_(count) {}

  [[nodiscard]] __device__ device::Row<T, Whole> part(int nth, int start, int width) const {
    return {data_, first_ + nth * stride_ + start, nth < count_ ? width : 0};
  }

 private:
  const void* data_;
  long long first_;
  long long stride_;
  int count_;
};

template <typename T, bool Whole, bool Interleaved>
__device__ Pairs table_at(const Arguments& arguments, const void* table, long long first,
                          const Pairing<Interleaved>& pairing) {
  const auto load = [&](int start, int width, int column) {
    return device::ParameterRow<T, Whole>{table, first + start, width, arguments.fp32_tables}.load(
        column);
  };
  if (arguments.has_column_per_pair) {
    const Floats values = load(0, pairing.pairs, pairing.pair);
    return {values, values};
  }
  return pairing.paired(load(pairing.start(0), pairing.width(), pairing.column(0)),
                        load(pairing.start(1), pairing.width(), pairing.column(1)));
}

/// The backward pass multiplies by the transpose. A pair's two sines need not be equal.
__device__ inline Pairs signed_sines(const Pairs& sin, bool is_backward) {
  return {each([&](int at) { return is_backward ? sin.second[at] : -sin.first[at]; }),
          each([&](int at) { return is_backward ? -sin.first[at] : sin.second[at]; })};
}

/// In a group of heads, a thread takes 8 pairs of each, and 16 of the elements that are not
/// rotated. `Whole` also covers each half of a row's rotated part.
template <typename T, bool Interleaved, bool Whole>
__global__ void __launch_bounds__(block_threads, Whole ? 4 : 1) rotate(const Arguments arguments) {
  constexpr int together = heads_together(sizeof(T), Whole);
  const unsigned index = blockIdx.x * blockDim.y + threadIdx.y;
  if (index >= arguments.groups) {
    return;
  }
  const unsigned group = index % arguments.token_groups;
  const unsigned token = index / arguments.token_groups % arguments.length;
  const unsigned batch = index / arguments.token_groups / arguments.length;
  const bool is_query = group < arguments.query_groups;
  const auto head = static_cast<int>(is_query ? group : group - arguments.query_groups) * together;
  const int count = (is_query ? arguments.q_heads : arguments.k_heads) - head;
  using Rows = HeadRows<T, Whole>;
  const Rows input = is_query ? Rows(arguments.q, batch, token, head, count)
                              : Rows(arguments.k, batch, token, head, count);
  const Pairing<Interleaved> pairing{
      arguments.pairs, static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) * vector_size};

  decltype(input.part(0, 0, 0).fetch(0)) fetched[together][2];
#pragma unroll
  for (int at = 0; at < 2 * together; ++at) {
    fetched[at / 2][at % 2] =
        input.part(at / 2, pairing.start(at % 2), pairing.width()).fetch(pairing.column(at % 2));
  }
  const long long angles =
      batch * arguments.table_batch_stride + token * arguments.table_token_stride;
  const Pairs cos = table_at<T, Whole>(arguments, arguments.cos, angles, pairing);
  const Pairs sin = signed_sines(table_at<T, Whole>(arguments, arguments.sin, angles, pairing),
                                 arguments.is_backward);

  const Rows output = is_query ? Rows(arguments.rotated_q, batch, token, head, count)
                               : Rows(arguments.rotated_k, batch, token, head, count);
#pragma unroll
  for (int nth = 0; nth < together; ++nth) {
    const Pairs x = pairing.paired(fetched[nth][0].widened(), fetched[nth][1].widened());
    const Pairs rotated{
        each([&](int at) { return x.first[at] * cos.first[at] + x.second[at] * sin.first[at]; }),
        each([&](int at) { return x.second[at] * cos.second[at] + x.first[at] * sin.second[at]; })};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      output.part(nth, pairing.start(half), pairing.width())
          .store(pairing.column(half), pairing.vector_of(rotated, half));
    }
  }

  const int start = 2 * arguments.pairs;
  const int rest = arguments.head_size - start;
#pragma unroll 1
  for (int at = 0; at < 2 * together && rest > 0; ++at) {
    const int column = 2 * pairing.pair + at % 2 * vector_size;
    output.part(at / 2, start, rest).store(column, input.part(at / 2, start, rest).load(column));
  }
}

}  // namespace opforge::rotary

#pragma once

#include "ops/attention/sequence.cuh"
#include "ops/device/vector.cuh"

namespace opforge::attention {

/// Eight elements of a token's head, from `first` on, with the rotary embedding for a position.
template <typename T>
__device__ device::Floats rotated(const AppendArguments& arguments, const T* row, int first,
                                  int position) {
  const auto load = [&](int at) { return device::Vector<T>::load(row + at, 0).widened(); };
  const int pairs = arguments.pairs;
  const device::Floats own = load(first);
  const bool is_second_half = first >= pairs;
  const device::Floats others = arguments.interleaved
                                    ? device::each([&](int at) { return own[at ^ 1]; })
                                    : load(is_second_half ? first - pairs : first + pairs);
  const long long table = static_cast<long long>(min(position, arguments.positions - 1)) * pairs;
  return device::each([&](int at) {
    const int pair = arguments.interleaved ? (first + at) / 2 : first % pairs + at;
    const bool is_second = arguments.interleaved ? at % 2 == 1 : is_second_half;
    const float cosine = device::to_float(static_cast<const T*>(arguments.cosines)[table + pair]);
    const float sine = device::to_float(static_cast<const T*>(arguments.sines)[table + pair]);
    return own[at] * cosine + others[at] * (is_second ? sine : -sine);
  });
}

/// Writes new keys and values at the ends of their sequences, and rotates them and the queries. A
/// thread has eight elements. The grid's rows are Q, K and V. What has no room is left out.
template <typename T>
__global__ void __launch_bounds__(append_threads) append(const AppendArguments arguments) {
  const auto choose = [](const Matrix(&three)[3]) {
    const Matrix later = blockIdx.y == 1 ? three[1] : three[2];
    return blockIdx.y == 0 ? three[0] : later;
  };
  const Matrix source = choose(arguments.sources);
  const bool is_query = blockIdx.y == 0;
  const CacheIndex& cache = arguments.cache;
  long long index = static_cast<long long>(blockIdx.x) * append_threads + threadIdx.x;
  const auto take = [&](int count) {
    const auto taken = static_cast<int>(index % count);
    index /= count;
    return taken;
  };
  if (source.data == nullptr || (is_query ? arguments.queries : cache.appended) == 0) {
    return;
  }
  const int first = take(source.size / device::vector_size) * device::vector_size;
  const int head = take(is_query ? arguments.query_heads : arguments.key_heads);
  const int token = take(is_query ? arguments.queries : cache.appended);
  if (index >= arguments.sequences) {
    return;
  }
  const auto sequence = static_cast<int>(index);
  const Segment held = cached_keys(cache, sequence);
  const int position =
      held.span.first + held.span.length + (is_query && !arguments.queries_advance ? 0 : token);
  int batch = sequence;
  int place = token;
  if (!is_query) {
    if (position >= cache.capacity) {
      return;
    }
    batch = cache.pages == nullptr ? held.batch : page_of(cache, sequence, position);
    place = cache.pages == nullptr ? position : position % cache.page_size;
  }
  if (batch < 0) {
    return;
  }
  const T* row = address_in<T>(source, sequence, head, token);
  const bool turns = blockIdx.y < 2 && first < 2 * arguments.pairs;
  (turns ? device::Vector<T>::rounded(rotated(arguments, row, first, position))
         : device::Vector<T>::load(row + first, 0))
      .store(address_in<T>(choose(arguments.destinations), batch, head, place) + first, 0);
}

}  // namespace opforge::attention

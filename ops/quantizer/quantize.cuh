#pragma once

#include "ops/quantizer/exchange.cuh"

namespace opforge::quantizer {

__device__ inline long long team_index() {
  return 1LL * blockIdx.x * blockDim.y + threadIdx.y;
}

/// A thread's share of `count` vectors of a group, from the vector `first` on.
template <typename Source>
struct Share {
  Source::Held held[thread_vectors];
  int count;

  __device__ Share(const Source& source, long long first, int vectors) : count(vectors) {
    for_each([&](int turn, int index) { held[turn] = source.vector(first + index); });
  }

  template <typename Visit>
  __device__ void for_each(const Visit& visit) const {
#pragma unroll
    for (int turn = 0; turn < thread_vectors; ++turn) {
      if (const auto index = static_cast<int>(turn * blockDim.x + threadIdx.x); index < count) {
        visit(turn, index);
      }
    }
  }

  [[nodiscard]] __device__ Range range() const {
    typename Source::Extremes extremes;
    for_each([&](int turn, int) { extremes.add(held[turn]); });
    return extremes.range();
  }
};

/// As many as have room for what they hold. sm_75 runs only 1,024 threads at once.
template <typename Job>
inline constexpr int blocks_together =
    sizeof(typename Job::Source::Held) == 16 && OPFORGE_SM != 75 ? 3 : 2;

/// For groups of whole vectors that a team can hold in its registers, and so reads only once.
template <typename Job>
__global__ void __launch_bounds__(most_team_threads, blocks_together<Job>)
    quantize(const QuantizeArguments arguments) {
  const long long group = team_index();
  const int vectors =
      group < arguments.groups ? static_cast<int>(arguments.group_size.value) / vector_size : 0;
  const Share<typename Job::Source> share({arguments, group}, 0, vectors);
  const Coder coder = Job::coder_for(arguments, range_of_team(share.range()).decoded());
  if (threadIdx.x == 0 && vectors > 0) {
    Job::describe(arguments, group, coder.grid);
  }
  const long long first = group * vectors;
  share.for_each([&](int turn, int index) {
    Job::store(arguments, first + index, share.held[turn].widened(), vector_size,
               [&](int) { return coder; });
  });
}

/// Finds the range of groups of any size. A team takes one piece of a group.
template <typename Source>
__global__ void __launch_bounds__(block_threads) measure(const QuantizeArguments arguments) {
  const auto [group, piece] = divide(team_index(), arguments.pieces);
  const long long piece_size = 1LL * blockDim.x * thread_vectors * vector_size;
  const long long first = piece * piece_size;
  const auto count = static_cast<int>(
      group < arguments.groups ? min(piece_size, arguments.group_size.value - first) : 0);
  const Source source(arguments, group);
  Range own;
  if (arguments.whole_vectors) {
    own = Share<Source>(source, first / vector_size, count / vector_size).range();
  } else {
#pragma unroll 8
    for (auto at = static_cast<int>(threadIdx.x); at < count; at += static_cast<int>(blockDim.x)) {
      own.add(source.element(first + at));
    }
  }
  const SortableRange range = range_of_team(own);
  if (threadIdx.x == 0 && count > 0) {
    atomicMax(arguments.ranges + 2 * group, range.above);
    atomicMax(arguments.ranges + 2 * group + 1, range.below);
  }
}

__device__ inline Range stored_range(const unsigned* ranges, long long group) {
  return SortableRange{ranges[2 * group], ranges[2 * group + 1]}.decoded();
}

/// The vector at `index`, which may reach into several groups and past the end of the last.
template <typename Job>
__device__ void encode_across_groups(const QuantizeArguments& arguments, long long index,
                                     int count) {
  Floats values;
  Coder coders[vector_size];
#pragma unroll
  for (int at = 0; at < vector_size; ++at) {
    const auto [group, offset] =
        divide(index * vector_size + min(at, count - 1), arguments.group_size);
    values[at] = typename Job::Source(arguments, group).element(offset);
    coders[at] = Job::coder_for(arguments, stored_range(arguments.ranges, group));
    if (offset == 0) {
      Job::describe(arguments, group, coders[at].grid);
    }
  }
  Job::store(arguments, index, values, count, [&](int at) { return coders[at]; });
}

/// Follows `measure`. A thread takes one vector. They go from last to first, since what was
/// measured last is still in the cache.
template <typename Job>
__global__ void __launch_bounds__(block_threads) encode(const QuantizeArguments arguments) {
  const long long index = 1LL * (gridDim.x - 1 - blockIdx.x) * block_threads + threadIdx.x;
  const long long left = arguments.groups * arguments.group_size.value - index * vector_size;
  if (left <= 0) {
    return;
  }
  const Division place = divide(index * vector_size, arguments.group_size);
  if (place.remainder + vector_size > arguments.group_size.value) {
    encode_across_groups<Job>(arguments, index, static_cast<int>(min(left, 1LL * vector_size)));
    return;
  }
  const typename Job::Source source(arguments, place.quotient);
  const Floats values = arguments.whole_vectors
                            ? source.vector(place.remainder / vector_size).widened()
                            : each([&](int at) { return source.element(place.remainder + at); });
  const Coder coder = Job::coder_for(arguments, stored_range(arguments.ranges, place.quotient));
  if (place.remainder == 0) {
    Job::describe(arguments, place.quotient, coder.grid);
  }
  Job::store(arguments, index, values, vector_size, [&](int) { return coder; });
}

}  // namespace opforge::quantizer

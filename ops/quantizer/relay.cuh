#pragma once

#include "ops/quantizer/share.cuh"

namespace opforge::quantizer {

/// Whoever sees the new count also sees what this thread did before.
__device__ inline void count_up(unsigned* count) {
#if OPFORGE_SM >= 70
  asm volatile("red.release.gpu.add.u32 [%0], 1;" ::"l"(count) : "memory");
#else
  __threadfence();
  atomicAdd(count, 1);
#endif
}

__device__ inline unsigned read_count(const volatile unsigned* count) {
  unsigned seen;
#if OPFORGE_SM >= 70
  asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(count) : "memory");
#else
  seen = *count;
  __threadfence();
#endif
  return seen;
}

/// Pieces after a group's first start at a whole vector.
__device__ inline Run run_of(const QuantizeArguments& arguments, long long group, long long piece) {
  const long long start = group * arguments.group_size.value;
  const long long end = start + arguments.group_size.value;
  const int size = arguments.relay.piece_vectors * vector_size;
  const long long cut = ((start + vector_size - 1) & -vector_size) + piece * size;
  const long long from = piece == 0 ? start : min(cut, end);
  return {arguments, from, static_cast<unsigned>(min(cut + size, end) - from)};
}

template <typename Job>
using RelayShare = Share<Job, Job::Source::holding.in_relay>;

template <typename Job>
__device__ void measure_piece(const QuantizeArguments& arguments, long long index) {
  const auto [group, piece] = divide(index, arguments.relay.pieces);
  const typename Job::Source source(arguments, group);
  const Run run = run_of(arguments, group, piece);
  const RelayShare<Job> share(source, run);
  const SortableRange range =
      range_of_team(share.range_with(arguments.has_seams ? run.range_of_seams(source) : Range{}));
  if (threadIdx.x == 0) {
    atomicMax(arguments.ranges + 2 * group, range.above);
    atomicMax(arguments.ranges + 2 * group + 1, range.below);
    count_up(arguments.relay.measured + group);
  }
}

template <typename Job>
__device__ void encode_piece(const QuantizeArguments& arguments, long long index) {
  const Relay& relay = arguments.relay;
  const auto [group, piece] = divide(index, relay.pieces);
  // From last to first: of a group that outgrows the cache, the end is still there.
  const Run run = run_of(arguments, group, relay.pieces.value - 1 - piece);
  const RelayShare<Job> share({arguments, group}, run, Reuse::none);
  __shared__ Coder coder;
  if (threadIdx.x == block_threads - 1) {
    while (read_count(relay.measured + group) != static_cast<unsigned>(relay.pieces.value)) {
    }
    const volatile unsigned* range = arguments.ranges + 2 * group;
    coder = Job::coder_for(arguments, SortableRange{range[0], range[1]}.decoded());
    if (piece == 0) {
      Job::describe(arguments, group, coder.grid);
    }
  }
  __syncthreads();
  share.encode(arguments, Coder(coder));
}

/// For groups of any size. A block measures one piece, and then encodes an earlier one, which is
/// still in the cache. Blocks are numbered as they start, so none waits for one that has not.
template <typename Job>
__global__ void __launch_bounds__(block_threads, 4) relay(const QuantizeArguments arguments) {
  __shared__ unsigned number;
  if (threadIdx.x == 0) {
    number = atomicAdd(arguments.relay.blocks_started, 1);
  }
  __syncthreads();
  if (number < arguments.groups * arguments.relay.pieces.value) {
    measure_piece<Job>(arguments, number);
  }
  if (number >= arguments.relay.lag) {
    encode_piece<Job>(arguments, number - arguments.relay.lag);
  }
}

}  // namespace opforge::quantizer

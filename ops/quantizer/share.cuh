#pragma once

#include "ops/quantizer/exchange.cuh"

namespace opforge::quantizer {

/// Consecutive elements of one group, which a team takes together. A seam is a vector that is not
/// wholly among them: its elements count for the range, but `encode_seams` stores them.
struct Run {
  long long start;
  unsigned size;
  /// The elements before the first whole vector.
  unsigned head;
  unsigned vectors;

  __device__ Run(const QuantizeArguments& arguments, long long first, unsigned count)
      : start(first),
        size(count),
        head(umin(-static_cast<unsigned>(first) % vector_size, count)),
        vectors(arguments.reads_vectors ? (count - head) / vector_size : 0) {}

  /// Over this thread's part of the seams.
  template <typename Source>
  [[nodiscard]] __device__ Range range_of_seams(const Source& source) const {
    const unsigned skipped = vectors * vector_size;
    Range range;
#pragma unroll 1
    for (unsigned at = threadIdx.x; at < size - skipped; at += blockDim.x) {
      range.add(source.element(start + at + (at < head ? 0 : skipped)));
    }
    return range;
  }
};

/// The whole vectors of a run that one thread holds.
template <typename Job, int Vectors>
class Share {
 public:
  __device__ Share(const Job::Source& source, const Run& run, Reuse reuse = Reuse::possible)
      : first_(static_cast<long long>((run.start + 0ULL + run.head) / vector_size)),
        vectors_(run.vectors) {
    for_each([&](int turn, long long index) { held_[turn] = source.vector(index, reuse); });
  }

  [[nodiscard]] __device__ Range range_with(const Range& others) const {
    typename Job::Source::Extremes extremes;
    for_each([&](int turn, long long) { extremes.add(held_[turn]); });
    const Range held = extremes.range();
    return {larger(others.above, held.above), larger(others.below, held.below)};
  }

  __device__ void encode(const QuantizeArguments& arguments, const Coder& coder) const {
    for_each([&](int turn, long long index) {
      Job::store(arguments, index, held_[turn].widened(), vector_size, [&](int) { return coder; });
    });
  }

 private:
  template <typename Visit>
  __device__ void for_each(const Visit& visit) const {
#pragma unroll
    for (int turn = 0; turn < Vectors; ++turn) {
      if (const unsigned at = turn * blockDim.x + threadIdx.x; at < vectors_) {
        visit(turn, first_ + at);
      }
    }
  }

  long long first_;
  unsigned vectors_;
  Job::Source::Held held_[Vectors];
};

}  // namespace opforge::quantizer

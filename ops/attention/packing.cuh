#pragma once

#include "ops/attention/sequence.cuh"

// The jobs of packed sequences are listed on the GPU, so that the host need not know the lengths.

namespace opforge::attention {

/// Calls `visit(job, count of jobs)` with each sequence, and the padding before and after them. A
/// start that is out of order or out of range counts as the nearest that is not.
template <typename Visit>
__device__ void for_each_sequence(const PackingArguments& arguments, bool by_keys, int layout_jobs,
                                  const Visit& visit) {
  const bool is_cached = arguments.key_starts == nullptr;
  const auto next = [&](const int* starts, int index, Span last, int total) {
    const int first = last.first + last.length;
    return Span{first,
                clamped(index > arguments.sequences ? total : starts[index], first, total) - first};
  };
  Span queries{};
  Span keys{};
#pragma unroll 4
  for (int index = 0; index < arguments.sequences + 2; ++index) {
    queries = next(arguments.query_starts, index, queries, arguments.queries);
    keys = is_cached ? keys : next(arguments.key_starts, index, keys, arguments.keys);
    const bool is_padding = index == 0 || index > arguments.sequences;
    PackedJob job{index, 0, queries, keys};
    const int rows = by_keys ? keys.length : queries.length;
    int& columns = by_keys ? job.queries.length : job.keys.length;
    columns = is_padding ? 0 : columns;
    const bool has_layout =
        layout_jobs > 0 && rows > 0 && (columns > 0 || (is_cached && !is_padding));
    visit(job, has_layout ? layout_jobs : (rows + job_rows - 1) / job_rows);
  }
}

/// A thread finds one job, and then its place: the longest come first, and a sequence's in order.
__global__ void __launch_bounds__(packing_threads)
    list_packed_jobs(const PackingArguments arguments) {
  const bool by_keys = blockIdx.y == 1;
  const PackingArguments::List list = by_keys ? arguments.lists[1] : arguments.lists[0];
  const auto index = static_cast<int>(blockIdx.x * packing_threads + threadIdx.x);
  if (index < counter_words && !by_keys) {
    arguments.counters[index] = 0;
  }
  if (index >= list.count) {
    return;
  }
  PackedJob own{0, -1, {}, {}};
  int own_count = 0;
  int left = index;
  for_each_sequence(arguments, by_keys, list.layout_jobs, [&](const PackedJob& job, int count) {
    if (left >= 0 && left < count) {
      own = {job.sequence, left, job.queries, job.keys};
      own_count = count;
    }
    left -= count;
  });
  int place = arguments.jobs_shorten ? 0 : own.rank;
  for_each_sequence(arguments, by_keys, list.layout_jobs, [&](const PackedJob& job, int count) {
    const int lead = count - own_count + (job.sequence < own.sequence ? 1 : 0);
    if (arguments.jobs_shorten) {
      place += max(lead + own.rank, 0);
    } else if (lead > 0) {
      place += count;
    }
  });
  list.jobs[own.rank < 0 ? index : place] = own;
}

}  // namespace opforge::attention

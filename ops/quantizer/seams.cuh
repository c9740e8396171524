#pragma once

#include "ops/device/early_start.cuh"
#include "ops/quantizer/exchange.cuh"

namespace opforge::quantizer {

/// Encodes the vectors that reach past the end of a group, with a thread for each group; or, if the
/// input cannot be read in vectors, all of them, with a thread for each.
template <typename Job>
__global__ void __launch_bounds__(block_threads) encode_seams(const QuantizeArguments arguments) {
  device::wait_for_earlier_work();
  const long long size = arguments.group_size.value;
  long long index = 1LL * blockIdx.x * block_threads + threadIdx.x;
  if (arguments.reads_vectors) {
    const long long end = (index + 1) * size;
    if (end % vector_size == 0 || end % vector_size > size) {
      return;  // There is no seam, or it starts in an earlier group.
    }
    index = end / vector_size;
  }
  const long long left = arguments.groups * size - index * vector_size;
  if (left <= 0) {
    return;
  }
  const auto count = static_cast<int>(min(left, 1LL * vector_size));
  Floats values;
  SortableRange ranges[vector_size];
#pragma unroll
  for (int at = 0; at < vector_size; ++at) {
    const long long element = index * vector_size + min(at, count - 1);
    const long long group = divide(element, arguments.group_size).quotient;
    values[at] = typename Job::Source(arguments, group).element(element);
    ranges[at] = {arguments.ranges[2 * group], arguments.ranges[2 * group + 1]};
  }
  // Apart from the loads, which would each wait for the branches of a division.
  Coder coders[vector_size];
#pragma unroll
  for (int at = 0; at < vector_size; ++at) {
    coders[at] = Job::coder_for(arguments, ranges[at].decoded());
  }
  Job::store(arguments, index, values, count, [&](int at) { return coders[at]; });
}

}  // namespace opforge::quantizer

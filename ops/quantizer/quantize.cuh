#pragma once

#include "ops/device/early_start.cuh"
#include "ops/quantizer/share.cuh"

namespace opforge::quantizer {

template <typename Job>
inline constexpr int most_team_threads =
    most_team_elements / vector_size / Job::Source::holding.alone;

/// As many as have room for what they hold. sm_75 runs only 1,024 threads at once.
template <typename Job>
inline constexpr int resident_threads =
    sizeof(typename Job::Source::Held) == 16 && OPFORGE_SM != 75 ? 1536 : 1024;

/// For groups that a team can hold in its registers, and so reads only once.
template <typename Job>
__global__ void __launch_bounds__(most_team_threads<Job>,
                                  resident_threads<Job> / most_team_threads<Job>)
    quantize(const QuantizeArguments arguments) {
  device::wait_for_earlier_work();
  const long long group = 1LL * blockIdx.x * blockDim.y + threadIdx.y;
  const int size = group < arguments.groups ? static_cast<int>(arguments.group_size.value) : 0;
  const typename Job::Source source(arguments, group);
  const Run run(arguments, group * size, size);
  const Range seams = arguments.has_seams ? run.range_of_seams(source) : Range{};
  const Share<Job, Job::Source::holding.alone> share(source, run);
  const SortableRange range = range_of_team(share.range_with(seams));
  const Coder coder = Job::coder_for(arguments, range.decoded());
  if (threadIdx.x == 0 && size > 0) {
    Job::describe(arguments, group, coder.grid);
    if (arguments.has_seams) {
      arguments.ranges[2 * group] = range.above;
      arguments.ranges[2 * group + 1] = range.below;
    }
  }
  share.encode(arguments, coder);
}

}  // namespace opforge::quantizer

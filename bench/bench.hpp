#pragma once

#include <algorithm>
#include <vector>

#include "builder/compile/nvrtc.hpp"
#include "builder/generate/op_source.hpp"
#include "support/json.hpp"

// The measurements that bench/run.py asks for. Each runs in a process of its own.

namespace opforge::internal {

Json measure_adam();
Json measure_launch(const Path& nvrtc, const Path& scale_op);
Json measure_tuned_launch(const Path& scale_op);
/// From an existing context to the end of fused_adam's first launch.
Json measure_first_launch();
/// From the settings to a variant's artifact for sm_90, with no GPU. An empty name means the first.
Json measure_resolve(const std::string& op, const std::string& variant);
/// The same with NVRTC and the driver alone. It compiles and saves `cubin` if that does not exist.
Json measure_bare_first_launch(const Path& nvrtc, const Path& cubin);
Json fill_cache(int entries);

/// What the peers give NVRTC: the very source and options that opforge does, for device 0.
NvrtcJob bare_job(const OpSource& op, const std::string& variant, const Path& nvrtc);

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace opforge::internal

#pragma once

#include <optional>

#include "builder/compile/artifact.hpp"
#include "builder/tune/subject.hpp"

namespace opforge::internal {

struct WrittenArray {
  std::string name;
  const std::byte* data;
  std::size_t bytes;
  Scalar scalar = Scalar::any;
  /// The only parameter through which a kernel can reach it, if there is one.
  std::optional<std::size_t> only_parameter;
  bool is_compared = false;
};

/// The memory that a launch may write to. Nothing if the kernel has no output that can be seen,
/// not even a null or an empty one. Throws if an output's extent is not known.
std::optional<std::vector<WrittenArray>> written_arrays(
    const Artifact& kernel, const detail::TuningSubject::Invocation& invocation,
    const Strings& scratch);

}  // namespace opforge::internal

#pragma once

#include <string>
#include <string_view>

#include "builder/probe/arch_list.hpp"

namespace opforge::internal {

class Resolver;

/// Turns the list's sets into their members.
void expand_sets(ArchList& list, Resolver& resolver);

struct TargetSelection {
  Targets targets;
  /// `--arch`, the name of a variable, or `the visible GPUs`.
  std::string origin;
  /// The list came from the environment, often a container's that names every GPU ever made. A
  /// target in it that cannot be built is then no failure.
  bool inherited = false;
};

/// The targets of a prebuild: `arch_flag`, else OPFORGE_ARCH_LIST, else TORCH_CUDA_ARCH_LIST, else
/// the visible GPUs. Throws if that leaves none.
TargetSelection select_targets(std::string_view arch_flag);

}  // namespace opforge::internal

#pragma once

#include <string_view>

#include "builder/probe/target.hpp"

namespace opforge::internal {

struct ArchList {
  /// In ascending order, each once.
  Targets targets;
  /// The list says `native`: the visible GPUs are wanted too.
  bool native = false;

  [[nodiscard]] bool empty() const { return targets.empty() && !native; }
};

/// Reads PyTorch's TORCH_CUDA_ARCH_LIST grammar, nvcc's and CMake's spellings (`sm_90`,
/// `compute_80`, `86-real`), and any case, separator or quoting. Errors name the token and
/// `origin`, which is the flag or variable that held the list.
ArchList parse_arch_list(std::string_view text, std::string_view origin);

/// Sorts, and drops repeats.
void normalize(Targets& targets);

}  // namespace opforge::internal

#pragma once

#include <string_view>

#include "builder/probe/target.hpp"

namespace opforge::internal {

/// A word for many architectures. Which they are depends on the compiler.
enum class ArchSet : std::uint8_t { all, all_major, common };

struct ArchList {
  /// In ascending order, each once.
  Targets targets;
  /// The list says `native`: the visible GPUs are wanted too.
  bool native = false;
  std::set<ArchSet> sets;

  [[nodiscard]] bool empty() const { return targets.empty() && !native && sets.empty(); }
};

/// Reads PyTorch's TORCH_CUDA_ARCH_LIST grammar, nvcc's and CMake's spellings (`sm_90`,
/// `compute_80`, `86-real`), and any case, separator or quoting. Errors name the token and
/// `origin`, which is the flag or variable that held the list.
ArchList parse_arch_list(std::string_view text, std::string_view origin);

/// The set's cubins among `sms`, which a compiler builds, and PTX for the newest major version.
Targets members_of(ArchSet set, const std::set<int>& sms);

/// Sorts, and drops repeats.
void normalize(Targets& targets);

}  // namespace opforge::internal

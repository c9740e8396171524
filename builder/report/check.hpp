#pragma once

#include "builder/generate/outline.hpp"
#include "builder/prebuild/prebuild.hpp"
#include "builder/report/causes.hpp"
#include "builder/report/kernel_usage.hpp"

namespace opforge::internal {

struct TargetCheck {
  std::string name;
  std::vector<Cause> problems;
  /// What builds, and should be known: lines that are emulated, kernels that are left out.
  std::vector<Cause> notes;
  /// The kernels and instances that were built, now or earlier.
  int built = 0;
  std::vector<KernelUsage> usage{};
};

struct CheckedKernel {
  /// Its `file` is the real path, and its `instances` are the variants' whole names.
  OutlineKernel outline;
  std::string declaration;
};

struct CheckResult {
  std::vector<CheckedKernel> kernels;
  std::vector<TargetCheck> targets;
  /// Whether `opforge build` succeeds, given the same.
  bool ok = false;
  /// It is a built extension.
  bool is_module = false;
};

/// Prebuilds one user's op into the cache, and explains how that went. So it cannot disagree with a
/// build, which afterwards finds its work done.
CheckResult check(Resolver& resolver, const Catalog& catalog, const PrebuildOptions& options,
                  const UsageOptions& usage);

}  // namespace opforge::internal

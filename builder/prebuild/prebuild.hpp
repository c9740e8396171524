#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "builder/generate/catalog.hpp"
#include "builder/prebuild/target_selection.hpp"
#include "builder/service/resolver.hpp"

namespace opforge::internal {

struct PrebuildOptions {
  /// Every built-in op that its DS_BUILD_<OP> does not switch off.
  bool all = false;
  /// Names of built-in ops, and paths of users' ops.
  Strings ops;
  /// Records, whose variants are built too.
  Paths records;
  std::string arch;
  SourceOptions source;
  /// Of users' ops, the kernels to build. If empty, those that each declares or instantiates.
  Strings kernels;
  /// 0 means MAX_JOBS, else every CPU.
  int jobs = 0;
  /// Whether the workers compile what this machine could too.
  bool remote = false;
  /// The bundle to write. It is written only if the whole prebuild succeeds.
  std::optional<Path> output;
  /// Called before the first variant and after each, by one thread at a time.
  std::function<void(std::size_t done, std::size_t total)> on_progress;
  /// Called likewise for each variant, with its artifact or its error.
  std::function<void(const Request&, const Artifact*, const Error*)> on_result;
};

struct PrebuildResult {
  struct Skip {
    std::string op;
    std::string target;
    std::string reason;
  };

  std::size_t compiled = 0;
  std::size_t cached = 0;
  std::size_t failed = 0;
  /// Of the compiled and the cached, those that came from the remote.
  std::size_t fetched = 0;
  /// The targets that something was built for.
  Targets targets;
  std::vector<Skip> skipped;
  /// Why the prebuild does not count as done. Empty if it does.
  Strings errors;
};

/// Builds every variant of the ops for every target. It needs no GPU, and does not start CUDA in
/// this process. It may be killed at any point: each finished variant is already safe in the cache.
PrebuildResult prebuild(Resolver& resolver, const Catalog& catalog, const PrebuildOptions& options);

}  // namespace opforge::internal

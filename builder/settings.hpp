#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "builder/probe/target.hpp"
#include "cache/cache.hpp"
#include "cache/remote/server.hpp"

namespace opforge::internal {

/// How a builder behaves. docs/configuration.md describes the variables.
struct Settings {
  CacheSettings cache;
  /// What is wrong with OPFORGE_CACHE_SIZE. A run warns and goes on; `cache prune` refuses.
  std::optional<std::string> cache_size_problem;
  /// OPFORGE_PREBUILT, then the install's own bundle if it has one.
  Paths bundles;
  /// OPFORGE_NVRTC.
  std::optional<Path> nvrtc;
  std::optional<RemoteSettings> remote;
  /// Why OPFORGE_REMOTE is set and not used.
  std::optional<std::string> remote_problem;
  /// OPFORGE_RECORD.
  std::optional<Path> record;
  bool jit = true;
  /// OPFORGE_LINE_INFO.
  bool line_info = false;
  /// How long the helper may take over one variant.
  std::chrono::milliseconds compile_limit = std::chrono::minutes(5);
  /// For tests: the one target to run, so that one GPU can run the code of older ones as PTX.
  std::optional<Target> forced_target;

  /// Never throws. A value that makes no sense warns, and leaves the default.
  static Settings from_environment();
};

}  // namespace opforge::internal

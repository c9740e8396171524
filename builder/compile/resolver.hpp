#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "builder/compile/toolchains.hpp"
#include "builder/generate/op_source.hpp"
#include "builder/probe/devices.hpp"
#include "builder/settings.hpp"
#include "cache/bundle.hpp"

namespace opforge::internal {

/// The label of a cache or bundle entry that holds an artifact.
inline constexpr const char* artifact_kind = "artifact";

Blob blob_of(const Request& request, const Artifact& artifact);

struct Resolved {
  enum class Origin : std::uint8_t { bundle, cache, compiler };

  Artifact artifact;
  Origin origin = Origin::compiler;
  /// False if no disk would take it.
  bool stored = true;
  /// Why a fallback target was taken, if one was.
  std::string fallback_reason;
};

/// Turns a variant into an artifact: from a bundle, else from the cache, else by compiling.
/// Threads may share it, each with a Compiler of its own.
class Resolver {
 public:
  explicit Resolver(Settings settings);

  /// The best code for `gpu` that can be had. A fallback target is taken only if no best one can.
  Resolved resolve(const OpSource& op, const Variant& variant, const Gpu& gpu, Compiler& compiler);

  /// The request's artifact, if a bundle holds one that `driver` loads.
  [[nodiscard]] std::optional<Resolved> from_bundles(
      const Request& request, const std::optional<CudaVersion>& driver) const;
  /// The variant for the first of `targets` that a bundle holds.
  [[nodiscard]] std::optional<Resolved> bundled_among(const Targets& targets, const OpSource& op,
                                                      const Variant& variant, const Gpu& gpu) const;
  /// The request's artifact as `nvrtc` makes it: from the cache, else compiled.
  Resolved from_nvrtc(const Request& request, const NvrtcInstall& nvrtc, Compiler& compiler);

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const std::vector<Bundle>& bundles() const { return bundles_; }
  /// Why each folder that was named as a bundle is not used.
  [[nodiscard]] const Strings& bundle_problems() const { return bundle_problems_; }
  [[nodiscard]] std::uint64_t compile_count() const { return compile_count_; }
  Cache& cache() { return cache_; }
  Toolchains& toolchains() { return toolchains_; }

 private:
  std::optional<Resolved> resolve_among(const Targets& targets, const OpSource& op,
                                        const Variant& variant, const Gpu& gpu, Compiler& compiler);
  std::optional<Resolved> from_cache(const Request& request, const NvrtcInstall& nvrtc);
  /// Why the GPU cannot have `request`, which is for its best target.
  Error shortfall(const Request& request, const Gpu& gpu, Compiler& compiler);

  Settings settings_;
  Cache cache_;
  Toolchains toolchains_;
  std::vector<Bundle> bundles_;
  Strings bundle_problems_;
  std::atomic<std::uint64_t> compile_count_ = 0;
};

}  // namespace opforge::internal

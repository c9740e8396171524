#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "builder/compile/outdated.hpp"
#include "builder/compile/toolchains.hpp"
#include "builder/generate/op_source.hpp"
#include "builder/probe/devices.hpp"
#include "builder/service/cluster.hpp"
#include "builder/settings.hpp"
#include "cache/bundle.hpp"

namespace opforge::internal {

/// For a bundle.
Blob blob_of(const Request& request, const Artifact& artifact);

struct Resolved {
  enum class Origin : std::uint8_t {
    bundle,
    cache,
    remote,
    compiler,
    /// One compiled it, at this call's asking.
    worker,
  };

  Artifact artifact;
  Origin origin = Origin::compiler;
  /// False if no disk would take it.
  bool stored = true;
  /// Why a fallback target was taken, if one was.
  std::string fallback_reason;
  /// It is of any toolchain that the driver can load, and not of this machine's.
  bool is_borrowed = false;
};

/// Turns a variant into an artifact: from a bundle, the cache or the remote, or else by compiling,
/// here or on a worker. Threads may share it, each with a Compiler of its own.
class Resolver {
 public:
  explicit Resolver(Settings settings);

  /// The best code for `gpu` that can be had. A fallback target is taken only if no best one can.
  Resolved resolve(const OpSource& op, const Variant& variant, const Gpu& gpu, Compiler& compiler);
  /// The same from the cache, the remote or a worker, even if this machine could compile it.
  std::optional<Resolved> from_workers(const OpSource& op, const Variant& variant, const Gpu& gpu,
                                       Compiler& compiler);
  /// For `cache why`, after `resolve` found no way to compile. A report's trials leave no note.
  void note_refusal(const OpSource& op, const Variant& variant, const Gpu& gpu, Compiler& compiler);

  /// The request's artifact, if a bundle holds one that `driver` loads.
  [[nodiscard]] std::optional<Resolved> from_bundles(
      const Request& request, const std::optional<CudaVersion>& driver) const;
  /// The variant for the first of `targets` that a bundle holds.
  [[nodiscard]] std::optional<Resolved> bundled_among(const Targets& targets, const OpSource& op,
                                                      const Variant& variant, const Gpu& gpu) const;
  /// The request's artifact as `nvrtc` makes it: from the cache or the remote, else compiled.
  Resolved from_nvrtc(const Request& request, const NvrtcInstall& nvrtc, Compiler& compiler);
  /// The same, and the remote is given what only the cache had.
  Resolved from_nvrtc_for_all(const Request& request, const NvrtcInstall& nvrtc,
                              Compiler& compiler);
  /// One of the requests as another machine makes it: from the cache, the remote or a worker.
  /// Nothing if none has or builds any. It is outdated only if no other can be had.
  std::optional<Resolved> borrow(const std::vector<Request>& requests,
                                 const std::optional<CudaVersion>& driver);
  /// Why no NVRTC, here or there, builds for the target.
  std::string explain(const Target& target, const std::optional<CudaVersion>& driver,
                      Compiler& compiler);

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const std::vector<Bundle>& bundles() const { return bundles_; }
  /// Call it before threads share this.
  void drop_outdated_bundles(const Catalog& catalog);
  /// Why each folder that was named as a bundle is not used.
  [[nodiscard]] const Strings& bundle_problems() const { return bundle_problems_; }
  [[nodiscard]] std::uint64_t compile_count() const { return compile_count_; }
  Cache& cache() { return cache_; }
  Toolchains& toolchains() { return toolchains_; }
  /// Null without a remote.
  Cluster* cluster() { return cluster_ ? &*cluster_ : nullptr; }
  /// Throws unless there is a remote that may be written, and compiling is allowed.
  Cluster& require_cluster(const char* user);

  /// The release that borrowed code must suit: the driver's, or that of an NVRTC that the user
  /// chose.
  [[nodiscard]] std::optional<CudaVersion> ceiling(const std::optional<CudaVersion>& driver,
                                                   const NvrtcInstall& nvrtc) const {
    return settings_.nvrtc ? nvrtc.abilities.version : driver;
  }

 private:
  [[nodiscard]] TargetChoices choices_for(const OpSource& op, const Gpu& gpu) const;
  Resolved resolve_patiently(const OpSource& op, const Variant& variant, const Gpu& gpu,
                             Compiler& compiler);
  Resolved resolve_once(const OpSource& op, const Variant& variant, const Gpu& gpu,
                        Compiler& compiler);
  std::optional<Resolved> resolve_among(const Targets& targets, const OpSource& op,
                                        const Variant& variant, const Gpu& gpu, Compiler& compiler);
  std::optional<Resolved> from_cache(const Request& request, const NvrtcInstall& nvrtc);
  std::optional<Resolved> borrowed_before(const std::vector<Request>& requests,
                                          const std::optional<CudaVersion>& driver) const;
  std::optional<Resolved> borrow_anew(const std::vector<Request>& requests,
                                      const std::optional<CudaVersion>& driver);
  /// Why the GPU cannot have `request`, which is for its best target.
  Error shortfall(const Request& request, const Gpu& gpu, Compiler& compiler);

  Settings settings_;
  Cache cache_;
  std::optional<Cluster> cluster_;
  Toolchains toolchains_;
  std::vector<Bundle> bundles_;
  Strings bundle_problems_;
  std::atomic<std::uint64_t> compile_count_ = 0;
};

}  // namespace opforge::internal

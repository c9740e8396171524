#include "builder/service/resolver.hpp"

#include <array>

#include "builder/service/misses.hpp"
#include "cache/location.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/stopwatch.hpp"

namespace opforge::internal {
namespace {

Digest cache_key(const Request& request, const Toolchain& toolchain) {
  return Digest::of_fields(
      {artifact_kind, artifact_format, request.key().hex(), toolchain.key().hex()});
}

Digest borrowed_key(const Request& request) {
  return Digest::of_fields({artifact_kind, artifact_format, request.key().hex(), "borrowed"});
}

bool loads(const std::optional<CudaVersion>& driver, const Artifact& artifact) {
  return driver_loads(driver, artifact.nvrtc_version, artifact.target);
}

Labels labels_of(const Request& request, const Artifact& artifact) {
  return {.kind = artifact_kind,
          .name = request.op,
          .variant = request.variant,
          .target = request.target.name(),
          .provenance = formatted("NVRTC {} ({})", artifact.nvrtc_version.text(),
                                  artifact.nvrtc_identity.substr(0, 8))};
}

/// The bytes stay as they are, with whatever a later release has added.
Blob blob_with(const Request& request, const std::string& artifact, bool is_copy) {
  return {labels_of(request, decode_artifact(artifact)), artifact, is_copy};
}

void log_hit(Resolved::Origin origin, const Request& request, const Stopwatch& watch) {
  constexpr std::array names = {"bundle hit", "cache hit", "remote hit", "", "a worker's compile"};
  if (origin != Resolved::Origin::compiler) {
    log_debug("{} for {} in {:.2f} ms", names[static_cast<std::size_t>(origin)],
              request.description(), watch.milliseconds());
  }
}

std::string jit_disabled_message(const std::string& variant) {
  return formatted(
      "{} is not prebuilt, and OPFORGE_JIT=0 forbids compiling it. Prebuild it with `opforge "
      "build`, "
      "or unset OPFORGE_JIT.",
      variant);
}

}  // namespace

Blob blob_of(const Request& request, const Artifact& artifact) {
  Blob blob{labels_of(request, artifact), encode_artifact(artifact)};
  if (request.from_user()) {
    label_preparation(blob.labels, artifact.preparation);
  }
  return blob;
}

Resolver::Resolver(Settings settings)
    : settings_(std::move(settings)),
      cache_(settings_.cache),
      toolchains_(settings_.nvrtc, cache_) {
  if (settings_.cache_size_problem) {
    warn_once("cache size", *settings_.cache_size_problem);
  }
  if (settings_.remote_problem) {
    warn_once("remote", *settings_.remote_problem);
  }
  if (settings_.remote) {
    cluster_.emplace(*settings_.remote);
  }
  for (const Path& folder : settings_.bundles) {
    try {
      auto reason = distrust(folder, /*check_owner=*/false);
      reason = reason ? reason : distrust(folder / "blobs", /*check_owner=*/false);
      if (reason && !settings_.cache.trust_shared) {
        fail(ErrorCode::io,
             "{}, and its code gets executed (chmod o-w it, or set OPFORGE_TRUST_SHARED=1)",
             *reason);
      }
      bundles_.emplace_back(folder);
    } catch (const Error& error) {
      bundle_problems_.push_back(
          formatted("ignoring a bundle: {}. Check OPFORGE_PREBUILT.", error.what()));
      warn_once(folder.native(), bundle_problems_.back());
    }
  }
}

Resolved Resolver::resolve(const OpSource& op, const Variant& variant, const Gpu& gpu,
                           Compiler& compiler) {
  try {
    if (settings_.line_info && op.kind() >= SourceKind::folder) {
      return resolve_patiently(op.with_line_info(), variant, gpu, compiler);
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::jit_disabled && error.code() != ErrorCode::no_compiler) {
      throw;
    }
    warn_once("line info", formatted("OPFORGE_LINE_INFO needs a compile, so {} has none: {}",
                                     variant.name, error.what()));
  }
  return resolve_patiently(op, variant, gpu, compiler);
}

std::optional<Resolved> Resolver::from_workers(const OpSource& op, const Variant& variant,
                                               const Gpu& gpu, Compiler& compiler) {
  const Targets best = choices_for(op, gpu).best;
  if (best.empty()) {
    return std::nullopt;
  }
  const Request request = op.request(variant, best.front());
  const auto nvrtc = toolchains_.choose(request.target, gpu.driver, compiler);
  if (auto cached = nvrtc ? from_cache(request, *nvrtc) : std::nullopt) {
    return cached;
  }
  try {
    return borrow({request}, nvrtc ? ceiling(gpu.driver, *nvrtc) : gpu.driver);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::no_compiler) {
      throw;
    }
    return std::nullopt;
  }
}

Resolved Resolver::resolve_patiently(const OpSource& op, const Variant& variant, const Gpu& gpu,
                                     Compiler& compiler) {
  Resolved resolved;
  const auto work = [&] { resolved = resolve_once(op, variant, gpu, compiler); };
  for (int tries_left = 3;; --tries_left) {
    try {
      cluster_ ? cluster_->patiently(work) : work();
      return resolved;
    } catch (const ToolchainChanged&) {
      if (tries_left == 0) {
        throw;
      }
    }
  }
}

void Resolver::drop_outdated_bundles(const Catalog& catalog) {
  std::erase_if(bundles_, [&](const Bundle& bundle) { return is_outdated(bundle, catalog); });
}

void Resolver::note_refusal(const OpSource& op, const Variant& variant, const Gpu& gpu,
                            Compiler& compiler) {
  const Request wanted = op.request(variant, choices_for(op, gpu).best.front());
  const auto nvrtc = toolchains_.choose(wanted.target, gpu.driver, compiler);
  const auto toolchain = nvrtc ? std::optional(toolchains_.complete(*nvrtc, wanted)) : std::nullopt;
  note_miss(cache_, wanted, toolchain ? &*toolchain : nullptr);
}

TargetChoices Resolver::choices_for(const OpSource& op, const Gpu& gpu) const {
  return settings_.forced_target ? TargetChoices{.best = {*settings_.forced_target}}
                                 : op.choices(gpu.sm);
}

Resolved Resolver::resolve_once(const OpSource& op, const Variant& variant, const Gpu& gpu,
                                Compiler& compiler) {
  const TargetChoices choices = choices_for(op, gpu);
  const auto refuse = [&](const Error& cause) {
    return Error(cause.code(),
                 formatted("cannot build {} for sm_{}{}: {}", op.name(), gpu.sm,
                           gpu.name.empty() ? "" : " (" + gpu.name + ")", cause.what()));
  };
  if (choices.best.empty()) {
    throw refuse(Error(ErrorCode::unsupported, op.obstacle({.sm = gpu.sm}).value_or("")));
  }
  try {
    if (auto best = resolve_among(choices.best, op, variant, gpu, compiler)) {
      return std::move(*best);
    }
  } catch (const Error& error) {
    // An NVRTC that cannot compile it, say for want of headers, must not break a bundle that works.
    auto bundled = bundled_among(choices.fallback, op, variant, gpu);
    if (!bundled) {
      throw;
    }
    bundled->fallback_reason = error.what();
    return std::move(*bundled);
  }
  auto fallback = resolve_among(choices.fallback, op, variant, gpu, compiler);
  const Error cause = shortfall(op.request(variant, choices.best.front()), gpu, compiler);
  if (!fallback) {
    throw refuse(cause);
  }
  fallback->fallback_reason = cause.what();
  return std::move(*fallback);
}

std::optional<Resolved> Resolver::resolve_among(const Targets& targets, const OpSource& op,
                                                const Variant& variant, const Gpu& gpu,
                                                Compiler& compiler) {
  if (auto bundled = bundled_among(targets, op, variant, gpu)) {
    return bundled;
  }
  std::vector<Request> requests;
  std::optional<std::pair<Request, NvrtcInstall>> to_compile;
  for (const Target& target : targets) {
    const Request& request = requests.emplace_back(op.request(variant, target));
    if (const auto nvrtc = toolchains_.choose(target, gpu.driver, compiler)) {
      if (auto cached = from_cache(request, *nvrtc)) {
        return cached;
      }
      if (!to_compile) {
        to_compile.emplace(request, *nvrtc);
      }
    }
  }
  if (!to_compile || !settings_.jit) {
    auto borrowed = borrow(requests, gpu.driver);
    if (borrowed) {
      warn_if_outdated(requests.front(), borrowed->artifact);
    }
    return borrowed;
  }
  if (auto borrowed = borrowed_before(requests, ceiling(gpu.driver, to_compile->second));
      borrowed && !is_outdated(requests.front(), borrowed->artifact)) {
    return borrowed;
  }
  return from_nvrtc(to_compile->first, to_compile->second, compiler);
}

std::optional<Resolved> Resolver::bundled_among(const Targets& targets, const OpSource& op,
                                                const Variant& variant, const Gpu& gpu) const {
  for (const Target& target : bundles_.empty() ? Targets{} : targets) {
    if (auto bundled = from_bundles(op.request(variant, target), gpu.driver)) {
      return bundled;
    }
  }
  return std::nullopt;
}

std::optional<Resolved> Resolver::from_bundles(const Request& request,
                                               const std::optional<CudaVersion>& driver) const {
  const Stopwatch watch;
  const Digest key = request.key();
  for (const Bundle& bundle : bundles_) {
    try {
      const auto blob = bundle.find(key);
      if (!blob) {
        continue;
      }
      Artifact artifact = decode_artifact(blob->payload);
      if (loads(driver, artifact)) {
        log_hit(Resolved::Origin::bundle, request, watch);
        if (request.from_user()) {
          warn_if_outdated(bundle, *blob);
        }
        return Resolved{.artifact = std::move(artifact), .origin = Resolved::Origin::bundle};
      }
      fail(ErrorCode::io,
           "it was built with NVRTC {}, and the driver supports only CUDA {}. Build it with an "
           "older NVRTC, or update the driver",
           artifact.nvrtc_version.text(), driver.value_or(CudaVersion{}).text());
    } catch (const Error& error) {
      warn_once(bundle.folder().native(),
                formatted("cannot use {} from the bundle {}: {}.", request.description(),
                          bundle.folder().native(), error.what()));
    }
  }
  return std::nullopt;
}

std::optional<Resolved> Resolver::from_cache(const Request& request, const NvrtcInstall& nvrtc) {
  const Stopwatch watch;
  const auto entry = cache_.find(cache_key(request, toolchains_.complete(nvrtc, request)));
  log_debug("cache {} for {} in {:.2f} ms", entry ? "hit" : "miss", request.description(),
            watch.milliseconds());
  if (!entry) {
    return std::nullopt;
  }
  return Resolved{decode_artifact(entry->payload), Resolved::Origin::cache, entry->stored};
}

Resolved Resolver::from_nvrtc(const Request& request, const NvrtcInstall& nvrtc,
                              Compiler& compiler) {
  const Stopwatch watch;
  const Toolchain toolchain = toolchains_.complete(nvrtc, request);
  auto origin = Resolved::Origin::cache;
  const auto compile = [&] {
    if (!settings_.jit) {
      throw Error(ErrorCode::jit_disabled, jit_disabled_message(request.description()));
    }
    // An upgrade may come at any time, and the key must name what made the code.
    toolchains_.check_unchanged(toolchain, request);
    const Artifact artifact = compiler.compile(request, toolchain, settings_.compile_limit);
    toolchains_.check_unchanged(toolchain, request);
    ++compile_count_;
    origin = Resolved::Origin::compiler;
    return encode_artifact(artifact);
  };
  const auto entry = cache_.find_or_make(cache_key(request, toolchain), [&] {
    note_miss(cache_, request, &toolchain);
    origin = Resolved::Origin::remote;
    const std::string artifact =
        cluster_ ? cluster_->cache().find_or_make(Cluster::key_of(request, toolchain),
                                                  settings_.cache.longest_wait, compile)
                 : compile();
    return blob_with(request, artifact, origin == Resolved::Origin::remote);
  });
  log_hit(origin, request, watch);
  return {decode_artifact(entry.payload), origin, entry.stored};
}

Resolved Resolver::from_nvrtc_for_all(const Request& request, const NvrtcInstall& nvrtc,
                                      Compiler& compiler) {
  Resolved resolved = from_nvrtc(request, nvrtc, compiler);
  if (cluster_ && resolved.origin == Resolved::Origin::cache) {
    cluster_->cache().offer(Cluster::key_of(request, toolchains_.complete(nvrtc, request)),
                            encode_artifact(resolved.artifact));
  }
  return resolved;
}

std::optional<Resolved> Resolver::borrowed_before(const std::vector<Request>& requests,
                                                  const std::optional<CudaVersion>& driver) const {
  const Stopwatch watch;
  std::optional<Resolved> found;
  for (const Request& request : requests) {
    if (const auto entry = cache_.find(borrowed_key(request))) {
      if (Artifact artifact = decode_artifact(entry->payload); loads(driver, artifact)) {
        log_hit(Resolved::Origin::cache, request, watch);
        found = Resolved{std::move(artifact), Resolved::Origin::cache, entry->stored, "", true};
        if (!is_outdated(request, found->artifact)) {
          break;
        }
      }
    }
  }
  return found;
}

std::optional<Resolved> Resolver::borrow(const std::vector<Request>& requests,
                                         const std::optional<CudaVersion>& driver) {
  auto before = borrowed_before(requests, driver);
  if (!cluster_ || (before && !is_outdated(requests.front(), before->artifact))) {
    return before;
  }
  try {
    auto fresh = borrow_anew(requests, driver);
    return fresh ? fresh : before;
  } catch (const Error& error) {
    if (!before || error.code() != ErrorCode::no_compiler) {
      throw;
    }
    return before;
  }
}

std::optional<Resolved> Resolver::borrow_anew(const std::vector<Request>& requests,
                                              const std::optional<CudaVersion>& driver) {
  const Stopwatch watch;
  const auto offer = cluster()->offer(requests, driver, settings_.jit);
  if (!offer) {
    return std::nullopt;
  }
  auto origin = Resolved::Origin::cache;
  const auto fetch = [&] {
    note_miss(cache_, offer->request, nullptr);
    const auto [artifact, compiled] = cluster()->fetch(*offer);
    origin = compiled ? Resolved::Origin::worker : Resolved::Origin::remote;
    return blob_with(offer->request, artifact, true);
  };
  // Nodes that share a folder may differ in their drivers. The oldest one's form serves them all.
  const auto serves = [&](const std::string& bytes) {
    const Artifact artifact = decode_artifact(bytes);
    return loads(driver, artifact) && !is_outdated(offer->request, artifact);
  };
  const auto entry = cache_.find_or_make(borrowed_key(offer->request), fetch, serves);
  log_hit(origin, offer->request, watch);
  return Resolved{decode_artifact(entry.payload), origin, entry.stored, "", true};
}

std::string Resolver::explain(const Target& target, const std::optional<CudaVersion>& driver,
                              Compiler& compiler) {
  return toolchains_.explain(target, driver, compiler) +
         (cluster_ ? " " + cluster_->explain() : "");
}

Cluster& Resolver::require_cluster(const char* user) {
  if (!cluster_) {
    throw Error(
        ErrorCode::invalid_argument,
        settings_.remote_problem.value_or(formatted(
            "{} needs OPFORGE_REMOTE, as in redis://host:6379, and OPFORGE_REMOTE_SECRET", user)));
  }
  if (!settings_.jit || cluster_->server().settings().read_only) {
    fail(ErrorCode::invalid_argument, "{} rules out {}",
         settings_.jit ? "OPFORGE_REMOTE_READ_ONLY" : "OPFORGE_JIT=0", user);
  }
  return *cluster_;
}

Error Resolver::shortfall(const Request& request, const Gpu& gpu, Compiler& compiler) {
  if (!settings_.jit) {
    return {ErrorCode::jit_disabled, jit_disabled_message(request.variant)};
  }
  return {ErrorCode::no_compiler, explain(request.target, gpu.driver, compiler)};
}

}  // namespace opforge::internal

#include "builder/compile/resolver.hpp"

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

std::string jit_disabled_message(const std::string& variant) {
  return formatted(
      "{} is not prebuilt, and OPFORGE_JIT=0 forbids compiling it. Prebuild it with `opforge "
      "build`, "
      "or unset OPFORGE_JIT.",
      variant);
}

}  // namespace

Blob blob_of(const Request& request, const Artifact& artifact) {
  return {.labels = {.kind = artifact_kind,
                     .name = request.op,
                     .variant = request.variant,
                     .target = request.target.name(),
                     .provenance = formatted("NVRTC {} ({})", artifact.nvrtc_version.text(),
                                             artifact.nvrtc_identity.substr(0, 8))},
          .payload = encode_artifact(artifact)};
}

Resolver::Resolver(Settings settings)
    : settings_(std::move(settings)),
      cache_(settings_.cache),
      toolchains_(settings_.nvrtc, cache_) {
  if (settings_.cache_size_problem) {
    warn_once("cache size", *settings_.cache_size_problem);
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
      bundle_problems_.push_back(formatted("ignoring a bundle: {}.", error.what()));
      warn_once(folder.native(), bundle_problems_.back());
    }
  }
}

Resolved Resolver::resolve(const OpSource& op, const Variant& variant, const Gpu& gpu,
                           Compiler& compiler) {
  const TargetChoices choices = settings_.forced_target
                                    ? TargetChoices{.best = {*settings_.forced_target}}
                                    : op.choices(gpu.sm);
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
  std::optional<std::pair<Request, NvrtcInstall>> to_compile;
  for (const Target& target : targets) {
    if (const auto nvrtc = toolchains_.choose(target, gpu.driver, compiler)) {
      const Request request = op.request(variant, target);
      if (auto cached = from_cache(request, *nvrtc)) {
        return cached;
      }
      if (!to_compile) {
        to_compile.emplace(request, *nvrtc);
      }
    }
  }
  if (!to_compile || !settings_.jit) {
    return std::nullopt;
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
      if (driver_loads(driver, artifact.nvrtc_version, artifact.target)) {
        log_debug("bundle hit for {} in {:.2f} ms", request.description(), watch.milliseconds());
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
  const auto entry = cache_.find_or_make(cache_key(request, toolchain), [&] {
    if (!settings_.jit) {
      throw Error(ErrorCode::jit_disabled, jit_disabled_message(request.description()));
    }
    const Artifact artifact = compiler.compile(request, toolchain, settings_.compile_limit);
    ++compile_count_;
    return blob_of(request, artifact);
  });
  if (!entry.made) {
    log_debug("cache hit for {} in {:.2f} ms", request.description(), watch.milliseconds());
  }
  return {decode_artifact(entry.payload),
          entry.made ? Resolved::Origin::compiler : Resolved::Origin::cache, entry.stored};
}

Error Resolver::shortfall(const Request& request, const Gpu& gpu, Compiler& compiler) {
  if (!settings_.jit) {
    return {ErrorCode::jit_disabled, jit_disabled_message(request.variant)};
  }
  return {ErrorCode::no_compiler, toolchains_.explain(request.target, gpu.driver, compiler)};
}

}  // namespace opforge::internal

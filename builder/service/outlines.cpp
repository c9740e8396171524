#include "builder/service/outlines.hpp"

#include <algorithm>

#include "builder/compile/compiler_log.hpp"
#include "builder/compile/jobs.hpp"
#include "builder/probe/driver.hpp"
#include "builder/service/misses.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

Digest bundle_key(const OpSource& op) {
  return Digest::of_fields({"outline 1", op.identity().hex()});
}

void merge(Outline& outline, const Outline& other) {
  for (const OutlineKernel& kernel : other.kernels) {
    const auto known = std::ranges::find_if(outline.kernels, [&](const OutlineKernel& each) {
      return each.name == kernel.name &&
             (each.overload == kernel.overload || each.overload.empty() || kernel.overload.empty());
    });
    if (known == outline.kernels.end()) {
      outline.kernels.push_back(kernel);
    }
  }
}

/// The list holds for all targets, so that loading need not know the GPU.
std::string inspect(const OpSource& op, const Toolchain& toolchain, bool with_instances,
                    Inspector& inspector) {
  const auto read_for = [&](const Target& target) {
    return Outline::decode(
        inspector.outline(inspection_of(op.request({}, target), toolchain), with_instances));
  };
  Outline outline = read_for({.sm = 90, .scope = Target::Scope::arch});
  if (outline.partial && op.mentions("__CUDA_ARCH")) {
    for (const int sm : {52, 60, 70, 75, 80, 89, 100, 120}) {
      merge(outline, read_for({.sm = sm,
                               .scope = sm < 100 ? Target::Scope::portable : Target::Scope::arch}));
    }
  }
  return outline.encode();
}

const Bundle* bundle_naming(const Resolver& resolver, const OpSource& op) {
  for (const Bundle& bundle : resolver.bundles()) {
    for (const auto& [key, labels] : bundle.contents()) {
      if (labels.name == op.name() && op.kind() == SourceKind::file &&
          is_users(bundle, key, labels)) {
        return &bundle;
      }
    }
  }
  return nullptr;
}

Outline inspected_outline(Resolver& resolver, const OpSource& op, bool with_instances) {
  Compiler compiler(Compiler::Isolation::users_sources);
  // A source may test CUDA's version, and a signature may name a type of its headers.
  Toolchain toolchain{.nvrtc = {.abilities = {.version = oldest_cuda}}};
  if (const auto nvrtc = resolver.toolchains().choose({.sm = 90}, std::nullopt, compiler)) {
    toolchain = resolver.toolchains().complete(*nvrtc, op.request({}, {.sm = 90}));
  } else if (resolver.cluster() != nullptr && op.mentions("_VER")) {
    const auto release = resolver.cluster()->release_for({.sm = 90}, installed_driver_version());
    toolchain.nvrtc.abilities.version = release.value_or(oldest_cuda);
    toolchain.nvrtc.identity = toolchain.nvrtc.abilities.version.text();
  }
  const auto key = Digest::of_fields({bundle_key(op).hex(), with_instances ? "instances" : "",
                                      toolchain.key().hex(), std::to_string(preparation_version)});
  const auto entry = resolver.cache().find_or_make(key, [&] {
    return Blob{{.kind = probe_kind, .name = op.name(), .variant = "outline"},
                inspect(op, toolchain, with_instances, compiler.inspector())};
  });
  return Outline::decode(entry.payload);
}

}  // namespace

Outline outline_of(Resolver& resolver, const OpSource& op, OutlineDepth depth) {
  for (const Bundle& bundle : resolver.bundles()) {
    if (const auto blob = bundle.find(bundle_key(op))) {
      warn_if_outdated(bundle, *blob);
      return Outline::decode(blob->payload);
    }
  }
  const std::string path = op.sources().paths.at(op.sources().root);
  Outline outline;
  try {
    outline = inspected_outline(resolver, op, depth == OutlineDepth::instances);
  } catch (const Error& error) {
    if (const Bundle* stale =
            error.code() == ErrorCode::no_compiler ? bundle_naming(resolver, op) : nullptr) {
      note_miss(resolver.cache(), op.request({}, {}), nullptr);
      fail(
          error.code(),
          "cannot read {}: the bundle {} has it from other sources or options (`opforge cache why` "
          "says which), and {}",
          path, stale->folder().native(), error.what());
    }
    const bool is_log = error.code() == ErrorCode::compile_failed;
    fail(error.code(), "cannot read {}:{}{}", path, is_log ? "\n" : " ",
         is_log ? readable_log(error.what(), op.sources()) : error.what());
  }
  if (outline.kernels.empty() && op.kind() == SourceKind::file) {
    fail(ErrorCode::invalid_op, "{} defines no __global__ function{}", path,
         outline.partial ? ", but in a branch that is not taken. It may need a define (-D)." : "");
  }
  return outline;
}

std::pair<Digest, Blob> bundled_outline(const OpSource& op, const Outline& outline) {
  return {bundle_key(op), {{.kind = "outline", .name = op.name()}, outline.encode()}};
}

}  // namespace opforge::internal

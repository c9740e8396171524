#include "builder/report/generated_sources.hpp"

#include "builder/compile/jobs.hpp"
#include "builder/extension/launched_instances.hpp"
#include "builder/generate/kernel_name.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

std::string sliced_source(Resolver& resolver, const Request& request, Compiler& compiler) {
  Toolchain toolchain{.nvrtc = {.abilities = {.version = oldest_cuda}}};
  if (const auto nvrtc = resolver.toolchains().choose(request.target, std::nullopt, compiler)) {
    toolchain = resolver.toolchains().complete(*nvrtc, request);
  }
  try {
    const NvrtcJob job =
        users_job(request, toolchain, slice_for(request, toolchain, compiler.inspector()));
    std::string text = job.source;
    for (const auto& [name, path] : request.headers->paths) {
      text += formatted("\n// ---- {}: {}\n{}", name, path.native(), job.headers.at(name));
    }
    return text;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) {
      throw;
    }
    return formatted("// {}: {}\n", request.description(), error.what());
  }
}

}  // namespace

Strings generated_sources(Resolver& resolver, const OpSource& op, const Strings& kernels,
                          const Targets& targets) {
  std::optional<Outline> outline;
  std::vector<Variant> variants = op.variants();
  if (!op.has_manifest()) {
    outline = outline_with_instances(resolver, op);
    variants = variants_in(op, *outline);
    if (!idle_templates(*outline).empty()) {
      variants.push_back(templates_variant());
    }
  }
  if (!kernels.empty()) {
    variants.clear();
  }
  for (const auto& kernel : kernels) {
    variants.push_back(choose_variant(op, outline, kernel));
  }
  Compiler compiler;
  Strings texts;
  for (const Target& target : targets) {
    for (const Variant& variant : variants) {
      const Request request = op.request(variant, op.preferred(target));
      texts.push_back(request.needs_slice() ? sliced_source(resolver, request, compiler)
                                            : request.source);
    }
  }
  return texts;
}

}  // namespace opforge::internal

#include "builder/report/kernel_usage.hpp"

#include <algorithm>

#include "builder/generate/module_contents.hpp"
#include "builder/probe/host.hpp"
#include "support/error.hpp"
#include "support/parallel.hpp"

namespace opforge::internal {
namespace {

std::string ptx_of(Resolver& resolver, Request request, Compiler& compiler) {
  request.target.format = Target::Format::ptx;
  if (const auto nvrtc = resolver.toolchains().choose(request.target, std::nullopt, compiler)) {
    return resolver.from_nvrtc(request, *nvrtc, compiler).artifact.image;
  }
  const auto borrowed = resolver.borrow({request}, std::nullopt);
  if (!borrowed) {
    fail(ErrorCode::no_compiler, "cannot show the PTX of {}: {}", request.variant,
         resolver.explain(request.target, std::nullopt, compiler));
  }
  return borrowed->artifact.image;
}

/// An earlier release stored none.
std::vector<Resources> resources_of(Resolver& resolver, const Request& request,
                                    const Artifact& artifact, Compiler& compiler) {
  if (!artifact.resources.empty() || request.target.is_ptx() || !resolver.settings().jit) {
    return artifact.resources;
  }
  const auto nvrtc = resolver.toolchains().choose(request.target, std::nullopt, compiler);
  return nvrtc ? compiler
                     .compile(request, resolver.toolchains().complete(*nvrtc, request),
                              resolver.settings().compile_limit)
                     .resources
               : artifact.resources;
}

std::vector<KernelUsage> usage_of(Resolver& resolver, const Request& request,
                                  const Artifact& artifact, const UsageOptions& options,
                                  Compiler& compiler) {
  constexpr int usual_block = 256;
  const Strings names =
      request.kind == SourceKind::extension ? names_in(request.entry) : Strings{request.variant};
  const std::vector<Resources> resources = resources_of(resolver, request, artifact, compiler);
  std::vector<KernelUsage> kernels;
  for (std::size_t index = 0; index < names.size(); ++index) {
    KernelUsage usage{.name = names[index].substr(names[index].starts_with("::") ? 2 : 0)};
    if (index < resources.size()) {
      const Resources& own = usage.resources.emplace(resources[index]);
      if (own.registers == 0) {
        continue;  // It is a variable.
      }
      usage.block_threads = own.max_threads > 0 ? own.max_threads : usual_block;
      usage.block_threads = options.block_threads > 0 ? options.block_threads : usage.block_threads;
      usage.occupancy =
          occupancy_of(own, request.target.sm, usage.block_threads, options.dynamic_shared_bytes);
    }
    if (options.with_ptx && kernels.empty()) {
      usage.ptx = request.target.is_ptx() ? artifact.image : ptx_of(resolver, request, compiler);
    }
    kernels.push_back(std::move(usage));
  }
  return kernels;
}

}  // namespace

std::vector<KernelUsage> usage_of(Resolver& resolver,
                                  const std::vector<std::pair<Request, Artifact>>& built,
                                  const UsageOptions& options) {
  std::vector<std::vector<KernelUsage>> parts(built.size());
  parallel_for<Compiler>(built.size(), job_count(0), [&](std::size_t index, Compiler& compiler) {
    parts[index] = usage_of(resolver, built[index].first, built[index].second, options, compiler);
  });
  std::vector<KernelUsage> all;
  for (auto& part : parts) {
    std::ranges::move(part, std::back_inserter(all));
  }
  std::ranges::sort(all, {}, &KernelUsage::name);
  return all;
}

}  // namespace opforge::internal

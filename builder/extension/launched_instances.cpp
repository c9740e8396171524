#include "builder/extension/launched_instances.hpp"

#include <algorithm>
#include <ranges>

#include "builder/extension/host_compiler.hpp"
#include "builder/extension/torch_headers.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace opforge::internal {

namespace {

bool includes_torch(const OpSource& op) {
  return std::ranges::any_of(op.sources().external, [](const std::string& name) {
    return name.starts_with("torch/") || name.starts_with("ATen/") || name.starts_with("c10/");
  });
}

/// As `HostResult::launched` has them.
Strings launched_by(Cache& cache, const OpSource& op) {
  const auto torch = find_torch();
  if (!missing_for_extensions(torch).empty() || !torch) {
    return {};
  }
  const SourceSet& sources = op.sources();
  Unit unit{.path = sources.paths.at(sources.root),
            .is_cuda = true,
            .flags = {.language = {"-std=c++20"},
                      .own_folders = sources.include_folders,
                      .system_folders = include_folders_of(*torch)},
            .source = std::make_shared<const OpSource>(op)};
  std::ranges::copy_if(op.options(), std::back_inserter(unit.flags.macros), [](const auto& each) {
    return each.starts_with("-D") || each.starts_with("-U");
  });
  const Kit kit = find_kit(cuda_of(*torch));
  Clang clang;
  try {
    return HostCompiler(cache, kit, "/", /*with_cuda=*/true, !calls_rare_headers(unit))
        .object_of(unit, clang)
        .launched;
  } catch (const Error& error) {
    log_debug("the host code of {} does not compile here: {}", op.name(), error.what());
    return {};
  }
}

}  // namespace

Outline outline_with_instances(Resolver& resolver, const OpSource& op) {
  Outline outline = outline_of(resolver, op, OutlineDepth::instances);
  const auto is_template = [](const auto& kernel) { return !kernel.template_parameters.empty(); };
  if (op.kind() != SourceKind::file || !resolver.settings().jit || !includes_torch(op) ||
      !(op.mentions("<<<") || op.mentions("cudaLaunch")) ||
      std::ranges::none_of(outline.kernels, is_template)) {
    return outline;
  }
  const Strings launched = launched_by(resolver.cache(), op);
  const bool is_dispatched = op.mentions("AT_DISPATCH");
  for (OutlineKernel& kernel : outline.kernels) {
    const auto is_its = [&](const std::string& each) { return template_of(each) == kernel.name; };
    // A name alone does not say which of several templates it means.
    if (kernel.overload.empty() && std::ranges::any_of(launched, is_its)) {
      // Those were read without the headers, and may be wrong.
      kernel.instances.clear();
      for (const std::string& each : launched | std::views::filter(is_its)) {
        kernel.add_instance(each.substr(kernel.name.size()), is_dispatched);
      }
    }
  }
  return outline;
}

}  // namespace opforge::internal

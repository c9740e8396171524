#include "builder/report/check.hpp"

#include <algorithm>

#include "builder/extension/launched_instances.hpp"
#include "builder/generate/kernel_name.hpp"
#include "builder/generate/module_contents.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

struct Outcome {
  Request request;
  /// Empty if there is an error.
  Artifact artifact;
  std::optional<Error> error;
};

/// They come by variant, whatever order they finish in.
PrebuildResult prebuild_into(std::vector<Outcome>& outcomes, Resolver& resolver,
                             const Catalog& catalog, PrebuildOptions options) {
  options.on_result = [&](const Request& request, const Artifact* artifact, const Error* error) {
    outcomes.push_back(artifact != nullptr ? Outcome{request, *artifact}
                                           : Outcome{.request = request, .error = *error});
  };
  PrebuildResult result = prebuild(resolver, catalog, options);
  std::ranges::sort(outcomes, {}, [](const Outcome& outcome) { return outcome.request.variant; });
  return result;
}

/// Those with this target, or with any if it is null.
std::vector<std::pair<Request, Artifact>> kernels_built(const std::vector<Outcome>& outcomes,
                                                        const Target* target) {
  std::vector<std::pair<Request, Artifact>> built;
  for (const auto& [request, artifact, error] : outcomes) {
    if (!error && request.entry != templates_entry &&
        (target == nullptr || request.target == *target)) {
      built.emplace_back(request, artifact);
    }
  }
  return built;
}

/// A diagnosis is of use on a machine with no GPU too.
std::string arch_list_for(const std::string& flag) {
  try {
    select_targets(flag);
    return flag;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::no_device || !trim(flag).empty()) {
      throw;
    }
    return "7.5 8.0 9.0";
  }
}

std::vector<CheckedKernel> kernels_of(const OpSource& op, const Outline& outline) {
  std::vector<CheckedKernel> kernels;
  for (OutlineKernel kernel : outline.kernels) {
    const std::vector<Variant> variants = variants_in(op, {.kernels = {kernel}});
    kernel.instances.clear();
    std::ranges::transform(variants, std::back_inserter(kernel.instances), &Variant::name);
    const auto path = op.sources().paths.find(kernel.file);
    kernel.file = path == op.sources().paths.end() ? kernel.file : path->second.native();
    kernels.push_back({kernel, declaration_of(kernel)});
  }
  return kernels;
}

/// An op.toml has no outline, so its variants are listed as they were compiled.
std::vector<CheckedKernel> kernels_of(const OpSource& op, const std::vector<Outcome>& outcomes) {
  std::vector<CheckedKernel> kernels;
  for (const Variant& variant : op.variants()) {
    const SourceSet& sources = *op.request(variant, {}).headers;
    OutlineKernel kernel{
        .name = variant.name, .file = sources.paths.at(sources.root), .instances = {variant.name}};
    const auto built = std::ranges::find_if(outcomes, [&](const Outcome& outcome) {
      return outcome.request.variant == variant.name && !outcome.error;
    });
    for (const Slot& parameter : built == outcomes.end() ? Slots{} : built->artifact.parameters) {
      kernel.parameters.push_back({.name = parameter.name, .type = parameter.type});
    }
    kernels.push_back({kernel, declaration_of(kernel)});
  }
  return kernels;
}

std::vector<Cause> emulation_notes(const std::vector<const Outcome*>& outcomes) {
  std::map<LogPlace, std::set<std::string>> operations;
  for (const Outcome* outcome : outcomes) {
    for (const auto& [file, line, operation] : outcome->artifact.emulated) {
      const auto& paths = outcome->request.headers->paths;
      operations[{paths.contains(file) ? paths.at(file).native() : file, line}].insert(operation);
    }
  }
  std::vector<Cause> notes;
  notes.reserve(operations.size());
  for (const auto& [place, names] : operations) {
    notes.push_back({place, "emulated through fp32: " + join({names.begin(), names.end()}, ", ")});
  }
  return notes;
}

TargetCheck check_target(const OpSource& op, const Target& target,
                         const std::vector<Outcome>& outcomes, const PrebuildOptions& options,
                         CauseFinder& finder) {
  std::vector<const Outcome*> own;
  for (const Outcome& outcome : outcomes) {
    if (outcome.request.target == target) {
      own.push_back(&outcome);
    }
  }
  TargetCheck result{.name = target.name(), .notes = emulation_notes(own)};
  for (const Outcome* outcome : own) {
    const SourceSet& sources = *outcome->request.headers;
    if (outcome->error && outcome->error->code() == ErrorCode::unsupported &&
        options.kernels.empty()) {
      result.notes.push_back(
          {{sources.paths.at(sources.root), 0},
           formatted("{} is left out for this target", outcome->request.variant)});
    } else if (outcome->error) {
      finder.add(op, outcome->request, outcome->error->what(), result.problems);
    } else if (outcome->request.entry != templates_entry) {
      ++result.built;
    }
  }
  std::ranges::stable_sort(result.problems, {}, &Cause::place);
  return result;
}

std::vector<CheckedKernel> kernels_of(const DeviceUnit& unit) {
  std::vector<CheckedKernel> kernels;
  std::map<std::string, std::size_t> by_place;
  for (const Instance& instance : unit.instances.list) {
    if (instance.is_variable) {
      continue;
    }
    const std::string name(template_of(instance.name));
    const auto [entry, is_new] = by_place.emplace(instance.place + name, kernels.size());
    if (is_new) {
      const std::size_t colon = instance.place.rfind(':');
      const auto line = parse_integer(instance.place.substr(colon + 1)).value_or(0);
      kernels.push_back(
          {{.name = name, .file = instance.place.substr(0, colon), .line = static_cast<int>(line)},
           formatted("{} ({}){}", name, instance.place,
                     instance.address.empty() ? ", built already as PTX" : "")});
    }
    kernels[entry->second].outline.instances.push_back(instance.name);
  }
  return kernels;
}

/// A module may have thousands of instances, so they are compiled only for targets that are named.
CheckResult check_module(const std::vector<DeviceUnit>& units, Resolver& resolver,
                         const Catalog& catalog, PrebuildOptions options,
                         const UsageOptions& usage) {
  CheckResult result{.ok = true, .is_module = true};
  for (const DeviceUnit& unit : units) {
    std::ranges::move(kernels_of(unit), std::back_inserter(result.kernels));
  }
  std::ranges::stable_sort(result.kernels, {}, [](const CheckedKernel& kernel) {
    return std::tie(kernel.outline.file, kernel.outline.line);
  });
  for (const Target& target :
       trim(options.arch).empty() ? Targets() : select_targets(options.arch).targets) {
    options.arch = target.name();
    std::vector<Outcome> outcomes;
    const PrebuildResult built = prebuild_into(outcomes, resolver, catalog, options);
    TargetCheck& checked = result.targets.emplace_back(target.name());
    checked.usage = usage_of(resolver, kernels_built(outcomes, nullptr), usage);
    checked.built = static_cast<int>(built.compiled + built.cached);
    for (const std::string& error : built.errors) {
      checked.problems.push_back({{options.ops.at(0), 0}, error});
    }
    result.ok &= built.errors.empty();
  }
  return result;
}

CheckResult check_source(Resolver& resolver, const Catalog& catalog, PrebuildOptions options,
                         const UsageOptions& usage) {
  const auto op = catalog.open(options.ops.at(0), options.source);
  options.arch = arch_list_for(options.arch);
  Targets targets;
  for (const Target& listed : select_targets(options.arch).targets) {
    if (const Target target = op->preferred(listed); std::ranges::count(targets, target) == 0) {
      targets.push_back(target);
    }
  }
  CheckResult result;
  try {
    if (!op->has_manifest()) {
      result.kernels = kernels_of(*op, outline_with_instances(resolver, *op));
    }
  } catch (const Error& error) {
    const auto problems = errors_in(error.what(), op->sources());
    if (error.code() != ErrorCode::compile_failed || problems.empty()) {
      throw;
    }
    for (const Target& target : targets) {
      result.targets.push_back({target.name(), problems});
    }
    return result;
  }

  std::vector<Outcome> outcomes;
  const PrebuildResult built = prebuild_into(outcomes, resolver, catalog, options);
  result.ok = built.errors.empty();
  if (op->has_manifest()) {
    result.kernels = kernels_of(*op, outcomes);
  }
  CauseFinder finder(resolver);
  for (const Target& target : targets) {
    TargetCheck& checked =
        result.targets.emplace_back(check_target(*op, target, outcomes, options, finder));
    checked.usage = usage_of(resolver, kernels_built(outcomes, &target), usage);
    for (const auto& [kernel, declaration] : result.kernels) {
      if (kernel.instances.empty() && options.kernels.empty()) {
        checked.notes.push_back(
            {{kernel.file, kernel.line},
             formatted("no instance of {} was found, so it was only parsed. Name one with --kernel",
                       kernel.name)});
      }
    }
    for (const auto& skip : built.skipped) {
      if (skip.target == checked.name) {
        checked.problems.push_back({{op->sources().paths.at(op->sources().root), 0}, skip.reason});
      }
    }
  }
  return result;
}

}  // namespace

CheckResult check(Resolver& resolver, const Catalog& catalog, const PrebuildOptions& options,
                  const UsageOptions& usage) {
  const std::string& name = options.ops.at(0);
  if (const auto units =
          catalog.meant_by(name) != nullptr ? std::nullopt : ModuleContents::units_in(name)) {
    return check_module(*units, resolver, catalog, options, usage);
  }
  return check_source(resolver, catalog, options, usage);
}

}  // namespace opforge::internal

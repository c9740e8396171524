#include "builder/extension/device_code.hpp"

#include <algorithm>

#include "builder/generate/outline.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace opforge::internal {

namespace {

using Group = std::vector<const Instance*>;

Strings names_of(const Instance& instance) {
  Strings words = split(instance.address, "<>(),&* ");
  std::erase_if(words, [](const std::string& word) {
    return word.find_first_of("-0123456789'") == 0 || word == "true" || word == "false";
  });
  return words;
}

Digest kind_of(const Unit& unit, const Instances& all) {
  std::set<std::string> marks(all.facts.begin(), all.facts.end());
  for (const Instance& instance : all.list) {
    const Strings names = names_of(instance);
    marks.insert(names.begin(), names.end());
    marks.insert({instance.place, instance.address.empty() ? instance.symbol : ""});
  }
  marks.insert(unit.source->options().begin(), unit.source->options().end());
  return Digest::of_fields({marks.begin(), marks.end()});
}

/// Few instances that, between them, have every name that any has.
Group samples_of(const Instances& all) {
  Group samples;
  std::set<std::string> seen;
  for (const Instance& instance : all.list) {
    const std::size_t known = seen.size();
    const Strings names = names_of(instance);
    seen.insert(names.begin(), names.end());
    if (seen.size() > known) {
      samples.push_back(&instance);
    }
  }
  return samples;
}

/// Their host code picks its launch settings by the architecture that one empty kernel reports. So
/// all of a file's must be built for the same.
bool is_cubs(const Instance& instance) {
  return instance.name.starts_with("cub::") || instance.name.starts_with("thrust::");
}

void compare_layouts(const Instances& on_host, const Instances& on_gpu) {
  for (const Instance& instance : on_host.list) {
    if (!instance.address.empty()) {
      continue;
    }
    const auto other = std::ranges::find(on_gpu.list, instance.symbol, &Instance::symbol);
    if (other == on_gpu.list.end()) {
      fail(ErrorCode::compile_failed, "{}: {} exists on the host, and not on the GPU",
           instance.place, instance.name);
    }
    if (other->sizes != instance.sizes) {
      fail(ErrorCode::compile_failed, "{}: {} takes {} bytes on the host, and {} on the GPU",
           instance.place, instance.name, instance.sizes, other->sizes);
    }
    for (const std::size_t fact : instance.facts) {
      if (std::ranges::count(on_gpu.facts, on_host.facts[fact]) == 0) {
        fail(ErrorCode::compile_failed, "{}: for {}, on the host, but not on the GPU, {}",
             instance.place, instance.name, on_host.facts[fact]);
      }
    }
  }
}

}  // namespace

std::optional<std::string> DeviceCode::trial(const DeviceUnit& unit, const Group& group,
                                             Compiler& compiler) const {
  Target target = unit.source->preferred({.sm = 90});
  target.format = Target::Format::ptx;
  const auto nvrtc = resolver_.toolchains().choose(target, std::nullopt, compiler);
  if (!nvrtc) {
    throw Error(ErrorCode::no_compiler, resolver_.explain(target, std::nullopt, compiler));
  }
  Variant variant = unit.variant_of(group);
  variant.name.insert(0, trial_prefix);
  try {
    resolver_.from_nvrtc(unit.source->request(variant, target), *nvrtc, compiler);
    return std::nullopt;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::compile_failed && error.code() != ErrorCode::unsupported) {
      throw;
    }
    log_debug("{}", error.what());
    return error.what();
  }
}

std::string DeviceCode::sort_out(DeviceUnit& unit, Compiler& compiler) const {
  auto& list = unit.instances.list;
  const bool is_whole = unit.instances.share_variables;
  std::string reason;
  if (const auto nameless = std::ranges::find(list, "", &Instance::address);
      nameless != list.end()) {
    reason = formatted("{}: NVRTC cannot name {}", nameless->place, nameless->name);
  }
  const Group samples = is_whole ? unit.group_of(list.front()) : samples_of(unit.instances);
  const auto failure = samples.empty() || (is_whole && !reason.empty())
                           ? std::nullopt
                           : trial(unit, samples, compiler);
  std::set<std::string_view> refused;
  if (failure) {
    reason = *failure;
    std::map<std::string_view, Group> by_template;
    for (const Instance* sample : samples) {
      by_template[template_of(sample->name)].push_back(sample);
    }
    for (const auto& [name, group] : by_template) {
      if (is_whole || by_template.size() == 1 || trial(unit, group, compiler)) {
        refused.insert(name);
      }
    }
  }
  const auto is_refused = [&](const Instance& each) {
    return each.address.empty() || refused.contains(template_of(each.name));
  };
  const bool with_cub = std::ranges::any_of(
      list, [&](const auto& each) { return is_cubs(each) && is_refused(each); });
  for (Instance& each : list) {
    if (is_refused(each) || (with_cub && is_cubs(each)) || (is_whole && !reason.empty())) {
      each.address.clear();
    }
  }
  return reason;
}

void DeviceCode::add_images(const Unit& unit, DeviceUnit& made, Clang& clang,
                            Inputs& inputs) const {
  if (!kit_.libdevice) {
    fail(ErrorCode::no_compiler, "it needs NVIDIA's libdevice. Run: {}",
         kit_install_command(kit_.cuda));
  }
  Strings symbols;
  for (const Instance& each : made.instances.list) {
    if (each.address.empty()) {
      symbols.push_back(each.symbol);
    }
  }
  // A later GPU runs an earlier one's PTX, so one image will do unless the source tells them apart.
  const bool tells_apart = unit.source->mentions("__CUDA_ARCH__") || unit.source->mentions("asm");
  for (const int sm : {75, 80, 90}) {
    if (!made.images.empty() && !tells_apart) {
      return;
    }
    try {
      HostResult result = host_.ptx_of(unit, sm, symbols, clang);
      compare_layouts(made.instances, result.instances);
      made.images[sm] = std::move(result.output);
      inputs.add(result.inputs);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::compile_failed || sm == 90 || !made.images.empty()) {
        throw;
      }
    }
  }
}

bool DeviceCode::is_first_of_its_kind(const Unit& unit, const Instances& instances) {
  return firsts_.insert(kind_of(unit, instances), unit.path) == unit.path;
}

DeviceUnit DeviceCode::unit_of(const Unit& unit, Instances instances, Tools& tools,
                               Inputs& inputs) {
  const Digest kind = kind_of(unit, instances);
  DeviceUnit made{.id = unit.id(), .source = unit.source, .instances = std::move(instances)};
  const std::string reason = proven_.find(kind) ? "" : sort_out(made, tools.nvrtc);
  if (std::ranges::count(made.instances.list, "", &Instance::address) == 0) {
    proven_.insert(kind, true);
    return made;
  }
  try {
    add_images(unit, made, tools.clang, inputs);
  } catch (const Error& error) {
    fail(error.code(), "{}\nClang cannot build it either:\n{}", reason, error.what());
  }
  return made;
}

}  // namespace opforge::internal

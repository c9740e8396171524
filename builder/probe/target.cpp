#include "builder/probe/target.hpp"

#include <algorithm>
#include <ranges>

#include "support/format.hpp"

namespace opforge::internal {
namespace {

constexpr int first_arch_specific_sm = 90;
constexpr int first_family_sm = 100;
/// NVIDIA does not support their cubins on other GPUs.
constexpr std::array tegra_sms = {53, 62, 72, 87, 101};

/// Thor is numbered 10.1 by CUDA 12, yet it is not of the 10.0 family.
bool same_family(int first, int second) {
  return first == second || (first / 10 == second / 10 && first != 101 && second != 101);
}

/// The targets of the GPU's own generation.
void add_generation(Targets& targets, int sm, Target::Format format) {
  if (sm >= first_arch_specific_sm) {
    targets.push_back({sm, Target::Scope::arch, format});
  }
  targets.push_back({sm, Target::Scope::portable, format});
  const auto exists = [&](int other) {
    return other == sm || std::ranges::count(known_sms, other) > 0;
  };
  for (int other = sm; other / 10 == sm / 10; --other) {
    if (other >= first_family_sm && exists(other) && same_family(sm, other)) {
      targets.push_back({other, Target::Scope::family, format});
    }
  }
  for (int other = sm; other / 10 == sm / 10; --other) {
    if (other != sm && exists(other) && std::ranges::count(tegra_sms, other) == 0) {
      targets.push_back({other, Target::Scope::portable, format});
    }
  }
}

}  // namespace

Strings feature_names(const Features& features) {
  Strings names;
  for (const FeatureInfo& info : all_features) {
    if (features.contains(info.feature)) {
      names.emplace_back(info.name);
    }
  }
  return names;
}

std::optional<Target> Target::from_name(std::string_view name) {
  Target target;
  if (name.starts_with("compute_")) {
    target.format = Format::ptx;
  } else if (!name.starts_with("sm_")) {
    return std::nullopt;
  }
  name.remove_prefix(name.find('_') + 1);
  int first_sm = 10;
  if (name.ends_with('a') || name.ends_with('f')) {
    target.scope = name.ends_with('a') ? Scope::arch : Scope::family;
    first_sm = name.ends_with('a') ? first_arch_specific_sm : first_family_sm;
    name.remove_suffix(1);
  }
  const auto sm = parse_integer(name);
  if (!sm || *sm < first_sm || *sm > 999) {
    return std::nullopt;
  }
  target.sm = static_cast<int>(*sm);
  return target;
}

std::string Target::name() const {
  constexpr std::array suffixes = {"", "f", "a"};
  return formatted("{}_{}{}", is_ptx() ? "compute" : "sm", sm, suffixes[static_cast<int>(scope)]);
}

bool Target::has(const FeatureInfo& info) const {
  return info.arch_specific ? sm == info.first_sm && scope == Scope::arch : sm >= info.first_sm;
}

Features Target::features() const {
  Features present;
  for (const FeatureInfo& info : all_features) {
    if (has(info)) {
      present.insert(info.feature);
    }
  }
  return present;
}

Strings target_names(const Targets& targets) {
  Strings names;
  for (const Target& target : targets) {
    names.push_back(target.name());
  }
  return names;
}

std::string capability_text(int sm) {
  return formatted("{}.{}", sm / 10, sm % 10);
}

Targets runnable_targets(int sm) {
  Targets targets;
  add_generation(targets, sm, Target::Format::cubin);
  add_generation(targets, sm, Target::Format::ptx);
  for (const int older : known_sms | std::views::reverse) {
    if (older / 10 < sm / 10) {
      targets.push_back({older, Target::Scope::portable, Target::Format::ptx});
    }
  }
  return targets;
}

}  // namespace opforge::internal

#include "builder/prebuild/target_selection.hpp"

#include <algorithm>
#include <utility>

#include "builder/probe/devices.hpp"
#include "builder/service/resolver.hpp"
#include "support/environment.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

Targets visible_targets() {
  const GpuList list = list_gpus();
  if (list.gpus.empty()) {
    fail(ErrorCode::no_device,
         "there is no GPU to build for. Name the targets with --arch (as in --arch '8.0 9.0+PTX') "
         "or "
         "OPFORGE_ARCH_LIST.\nNo GPU is visible because {}",
         list.problem);
  }
  Targets targets;
  for (const Gpu& gpu : list.gpus) {
    targets.push_back({.sm = gpu.sm});
  }
  normalize(targets);
  return targets;
}

/// What the NVRTCs here and the workers' build. With none, every one, so that each is explained.
std::set<int> buildable_sms(Resolver& resolver) {
  std::set<int> sms;
  Compiler compiler;
  for (const NvrtcCandidate& candidate : resolver.toolchains().all(compiler)) {
    if (const auto& nvrtc = candidate.install) {
      sms.insert(nvrtc->abilities.sms.begin(), nvrtc->abilities.sms.end());
    }
  }
  if (resolver.cluster() != nullptr) {
    for (const Worker& worker : resolver.cluster()->status().workers) {
      for (const auto& [release, text] : worker.abilities) {
        const auto theirs = NvrtcAbilities::decode(text).sms;
        sms.insert(theirs.begin(), theirs.end());
      }
    }
  }
  constexpr int oldest_sm = 50;
  return sms.empty() ? std::set<int>(std::ranges::find(known_sms, oldest_sm), known_sms.end())
                     : sms;
}

}  // namespace

void expand_sets(ArchList& list, Resolver& resolver) {
  for (const ArchSet set : std::exchange(list.sets, {})) {
    const Targets members = members_of(set, buildable_sms(resolver));
    list.targets.insert(list.targets.end(), members.begin(), members.end());
  }
  normalize(list.targets);
}

TargetSelection select_targets(std::string_view arch_flag) {
  TargetSelection selection{.origin = "--arch"};
  ArchList list = parse_arch_list(arch_flag, selection.origin);
  for (const char* variable : {"OPFORGE_ARCH_LIST", "TORCH_CUDA_ARCH_LIST"}) {
    if (list.empty()) {
      list = parse_arch_list(environment_text(variable).value_or(""), variable);
      selection = {.origin = variable, .inherited = true};
    }
  }
  if (list.empty()) {
    return {.targets = visible_targets(), .origin = "the visible GPUs"};
  }
  if (!list.sets.empty()) {
    Resolver resolver(Settings::from_environment());
    expand_sets(list, resolver);
  }
  selection.targets = list.targets;
  if (list.native) {
    // As in PyTorch, `native` adds PTX for the newest GPU.
    Targets visible = visible_targets();
    visible.push_back({.sm = visible.back().sm, .format = Target::Format::ptx});
    selection.targets.insert(selection.targets.end(), visible.begin(), visible.end());
    normalize(selection.targets);
  }
  return selection;
}

}  // namespace opforge::internal

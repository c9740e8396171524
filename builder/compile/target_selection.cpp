#include "builder/compile/target_selection.hpp"

#include "builder/probe/arch_list.hpp"
#include "builder/probe/devices.hpp"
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

}  // namespace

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

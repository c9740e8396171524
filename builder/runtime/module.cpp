#include "builder/runtime/module.hpp"

#include <algorithm>

#include "builder/extension/launched_instances.hpp"
#include "builder/generate/kernel_name.hpp"
#include "builder/runtime/placement.hpp"
#include "builder/service/record.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace opforge::internal {

Module::Module(std::shared_ptr<Resolver> resolver, std::shared_ptr<const OpSource> source)
    : resolver_(std::move(resolver)), source_(std::move(source)) {
  if (source_->kind() == SourceKind::file) {
    outline();
  }
}

const std::optional<Outline>& Module::outline() {
  return *outline_.get(true, [&] {
    const auto made = std::make_shared<std::optional<Outline>>();
    try {
      if (!source_->has_manifest()) {
        *made = outline_of(*resolver_, *source_, OutlineDepth::kernels);
      }
    } catch (const Error& error) {
      if (source_->kind() == SourceKind::file) {
        throw;
      }
      log_debug("{} has no outline: {}", source_->name(), error.what());
    }
    // A file may be loaded and never launched, and still needs its outline.
    if (const auto& record = resolver_->settings().record; record && *made) {
      add_to_record(*record, *source_, nullptr);
    }
    return made;
  });
}

std::vector<Variant> Module::variants() {
  return source_->has_manifest()
             ? source_->variants()
             : variants_in(*source_, outline_with_instances(*resolver_, *source_));
}

std::pair<std::shared_ptr<const OpSource>, Variant> Module::instance(std::string_view name,
                                                                     const Strings& defines) {
  return {defines.empty() ? source_ : std::make_shared<OpSource>(source_->with_defines(defines)),
          choose_variant(*source_, outline(), name)};
}

std::shared_ptr<LazyKernel> Module::kernel(std::string_view name, const Strings& defines) {
  const auto [source, variant] = instance(name, defines);
  const ForkBarrier barrier;
  const std::scoped_lock lock(mutex_);
  if (auto known = kernels_[{variant.name, defines}].lock()) {
    return known;
  }
  std::erase_if(kernels_, [](const auto& entry) { return entry.second.expired(); });
  // Not by make_shared, whose memory would last as long as the weak pointer.
  std::shared_ptr<LazyKernel> made =
      std::make_unique<LazyKernel>(resolver_, source, variant, variables_);
  kernels_[{variant.name, defines}] = made;
  if (source_->kind() != SourceKind::text) {
    kept_.push_back(made);
  }
  return made;
}

Slot Module::variable(std::string_view name) {
  const std::optional<Outline>& known = outline();
  const Strings parts = split(name, ":");
  if (!known && !parts.empty() && !source_->is_builtin() && source_->mentions(parts.back())) {
    return {.name = std::string(name)};
  }
  Slots found;
  Strings all;
  for (const Slot& slot : known.value_or(Outline{}).variables) {
    if (slot.name == name) {
      return slot;
    }
    if (slot.name.ends_with(formatted("::{}", name))) {
      found.push_back(slot);
    }
    all.push_back(slot.name);
  }
  if (found.size() != 1) {
    fail(ErrorCode::invalid_argument, "{} has {} __device__ or __constant__ variable {}.{}",
         source_->name(), found.empty() ? "no" : "more than one", quote(name),
         all.empty() ? "" : " It has " + join(all, ", ") + ".");
  }
  return found.front();
}

std::pair<std::string, int> Module::check_copy(std::string_view name, const void* memory,
                                               std::size_t bytes, int device) {
  const Slot slot = variable(name);
  if (memory == nullptr || bytes == 0) {
    fail(ErrorCode::invalid_argument, "there is nothing to copy for the variable '{}'", slot.name);
  }
  check_fits(slot.name, slot.size == 0 ? largest_blob : slot.size, bytes);
  Placement placement(device);
  placement.add(memory, {"the memory"});
  return {slot.name, placement.device(nullptr)};
}

void Module::write(std::string_view name, const void* source, std::size_t bytes, int device) {
  if (variable(name).is_const) {
    fail(ErrorCode::invalid_argument, "the variable {} is const, so its value may be compiled in",
         quote(name));
  }
  const auto [full_name, ordinal] = check_copy(name, source, bytes, device);
  variables_->write(full_name, ordinal, source, bytes);
}

void Module::read(std::string_view name, void* destination, std::size_t bytes, int device) {
  const auto [full_name, ordinal] = check_copy(name, destination, bytes, device);
  if (variables_->read(full_name, ordinal, destination, bytes)) {
    return;
  }
  // Its first value is in the image of each kernel that uses it.
  for (const Variant& variant :
       source_->has_manifest() || outline() ? variants() : std::vector<Variant>()) {
    kernel(variant.name)->on(ordinal);
    if (variables_->read(full_name, ordinal, destination, bytes)) {
      return;
    }
  }
  fail(ErrorCode::invalid_argument, "the variable '{}' has no value: no loaded kernel uses it",
       full_name);
}

}  // namespace opforge::internal

#include "api/access.hpp"

#include "builder/runtime/conversion.hpp"
#include "builder/runtime/module.hpp"
#include "builder/runtime/placement.hpp"
#include "builder/tune/tuner.hpp"
#include "ops/catalog.hpp"
#include "support/waiting.hpp"

namespace opforge::detail {

std::string Access::builtin_meant_by(const std::string& name_or_path) {
  const internal::BuiltinOp* op = internal::builtin_catalog().meant_by(name_or_path);
  return std::string(op == nullptr ? "" : op->name);
}

std::string Access::outline(const Op& op) {
  const auto& outline = op.module_->outline();
  return outline ? outline->encode() : "";
}

bool Access::is_file(const Op& op) {
  return op.module_->source().kind() == internal::SourceKind::file;
}

bool Access::has_manifest(const Op& op) {
  return op.module_->source().has_manifest();
}

Slot Access::variable(const Op& op, std::string_view name) {
  return op.module_->variable(name);
}

std::string Access::name(const Kernel& kernel) {
  return kernel.kernel_->name();
}

int Access::device_for(int device, Stream stream) {
  return internal::Placement(device).device(stream);
}

const std::vector<Slot>& Access::parameters(const Kernel& kernel, int device) {
  return kernel.kernel_->on(device).artifact().parameters;
}

void Access::launch(const Kernel& kernel, const Launch& config, Arguments arguments) {
  kernel.launch_erased(config, arguments);
}

std::shared_ptr<internal::Tuner> Access::tuner(const Op& op, TuningPlan plan) {
  return std::make_shared<internal::Tuner>(op.module_, std::move(plan));
}

const TuningSignature& Access::signature(internal::Tuner& tuner, int device) {
  return tuner.signature(device);
}

std::optional<std::size_t> Access::known(internal::Tuner& tuner, int device, const TuningKey& key) {
  return tuner.known(device, key);
}

std::size_t Access::choose(internal::Tuner& tuner, int device, Stream stream, const TuningKey& key,
                           TuningSubject& subject) {
  return tuner.choose(device, stream, key, subject);
}

Kernel Access::candidate(internal::Tuner& tuner, std::size_t number) {
  return Kernel(tuner.kernel(number));
}

void Access::set_interruption_check(void (*check)()) {
  internal::set_interruption_check(check);
}

Misfit Access::convert(const Slot& slot, const ArgumentType& given, const void* value,
                       void* destination) {
  return internal::convert(slot, given, value, destination);
}

bool Access::holds_elements_of(const Slot& slot, const ArgumentType& given) {
  return internal::holds_elements_of(slot, given);
}

std::string_view Access::name_of(Scalar scalar) {
  return internal::name_of(scalar);
}

}  // namespace opforge::detail

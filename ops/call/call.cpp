#include "ops/call/call.hpp"

#include <array>
#include <bit>

#include "builder/runtime/session.hpp"
#include "ops/call/rules.hpp"
#include "ops/catalog.hpp"

namespace opforge::internal {
namespace {

constexpr std::int64_t vector_bytes = 16;
/// In the order of Element.
constexpr std::array<std::int64_t, 7> element_bytes = {4, 2, 2, 8, 1, 1, 4};

bool is_tensor(const Argument& argument, Parameter::Access access) {
  return argument.parameter->kind == Parameter::Kind::tensor &&
         argument.parameter->access == access;
}

bool lies_as(const View& tensor, Memory memory) {
  const std::int64_t bytes = element_bytes.at(static_cast<std::size_t>(tensor.element));
  const auto address = std::bit_cast<std::int64_t>(tensor.data);
  if (tensor.is_lazy || address % bytes != 0) {
    return false;
  }
  const auto is_whole = [&](std::int64_t stride) {
    return stride > 0 && stride * bytes % vector_bytes == 0;
  };
  switch (memory) {
    case Memory::packed:
      return tensor.contiguous && address % vector_bytes == 0;
    case Memory::unaligned:
      return tensor.contiguous;
    case Memory::rows:
      return !tensor.strides.empty() && tensor.strides.back() == 1 && address % vector_bytes == 0 &&
             std::all_of(tensor.strides.begin(), tensor.strides.end() - 1, is_whole);
    case Memory::strided:
      break;
  }
  return true;
}

void check_writable(const Argument& written, std::span<const Argument> arguments) {
  const View& tensor = written.tensor;
  for (std::size_t axis = 0; !tensor.contiguous && axis < tensor.sizes.size(); ++axis) {
    if (tensor.strides[axis] == 0 && tensor.sizes[axis].value() > 1) {
      Call::refuse("{} is expanded: its elements share memory", written.parameter->name);
    }
  }
  for (const Argument& other : arguments) {
    if (&other != &written && tensor.data != nullptr && other.tensor.data == tensor.data) {
      Call::refuse("{} is {}, and must be a tensor of its own", written.parameter->name,
                   other.parameter->name);
    }
  }
}

Sizes kept(Sizes sizes, Framework& framework) {
  const std::span<Size> copy = room_for<Size>(sizes.size(), framework);
  std::ranges::copy(sizes, copy.begin());
  return copy;
}

}  // namespace

std::string text_of(Sizes sizes) {
  Strings texts(sizes.size());
  std::ranges::transform(sizes, texts.begin(), &Size::text);
  return "[" + join(texts, ", ") + "]";
}

void Call::make(const Declaration& function, Framework& framework, std::span<Argument> arguments) {
  Call call(function, framework, arguments);
  const RuleChecker rules(function, framework, arguments);
  call.lead_ = rules.lead();
  call.shared_type_ = rules.shared_type();
  if (!framework.is_dry()) {
    call.prepare();
  }
  for (Argument& result : arguments.subspan(function.argument_count)) {
    if (const TensorRule& rule = result.parameter->rule; rule.has_shape) {
      call.allocate(TensorMember(&result), rules.sizes_of(rule));
    }
  }
  function.run(call, arguments.data());
}

void Call::prepare() {
  const std::span<Argument> given = arguments_.first(function_.argument_count);
  for (const Argument& argument : given) {
    if (is_tensor(argument, Parameter::Access::in_out)) {
      check_writable(argument, given);
    }
  }
  for (Argument& argument : given) {
    View& tensor = argument.tensor;
    if (tensor.data != nullptr && !lies_as(tensor, argument.parameter->rule.memory)) {
      argument.original = tensor.handle;
      tensor = framework_.copy(tensor);
    }
  }
}

void Call::refuse_type(const std::string& message) const {
  framework_.refuse_type(message);
  std::terminate();  // GCC does not believe that a virtual function never returns.
}

void Call::require_shape(const TensorMember& tensor, Sizes sizes) {
  if (!std::ranges::equal(tensor.sizes(), sizes)) {
    refuse("{} is {}, and must be {}", tensor.name(), text_of(tensor.sizes()), text_of(sizes));
  }
}

void Call::broadcast(const TensorMember& tensor, std::initializer_list<Size> sizes) const {
  if (tensor.given()) {
    broadcast_to(tensor.argument(), kept({sizes.begin(), sizes.size()}, framework_), framework_);
  }
}

void Call::allocate(const TensorMember& result, Sizes sizes, const Allocation& how) const {
  const TensorRule& rule = result.argument().parameter->rule;
  const Element declared = rule.shares_type ? shared_type_ : rule.elements.front();
  result.view() = framework_.allocate(kept(sizes, framework_),
                                      how.dtype ? static_cast<Element>(*how.dtype) : declared,
                                      *lead_, how.zeroed);
  result.argument().given = true;
}

void* Call::workspace(Size bytes) const {
  if (is_dry() || bytes == 0) {
    return nullptr;
  }
  return framework_.allocate(kept({&bytes, 1}, framework_), Element::uint8, *lead_, false).data;
}

void Call::mark_written(const TensorMember& tensor) const {
  if (!is_dry()) {
    framework_.mark_written(tensor.view().handle);
  }
}

std::shared_ptr<Session> Call::new_session() {
  return std::make_shared<Session>(builtin_catalog(), Settings::from_environment());
}

void Call::run_erased(const std::function<void()>& work) {
  if (lead_ != nullptr) {
    stream_ = framework_.stream(device());
  }
  framework_.run(work);
  for (const Argument& argument : arguments_) {
    if (argument.given && is_tensor(argument, Parameter::Access::in_out)) {
      if (argument.original != nullptr) {
        framework_.copy_back(argument.original, argument.tensor);
      } else {
        framework_.mark_written(argument.tensor.handle);
      }
    }
  }
}

}  // namespace opforge::internal

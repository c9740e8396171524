#include "ops/call/rules.hpp"

#include <algorithm>

#include "ops/call/call.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

const std::string& name_of(const Argument& argument) {
  return argument.parameter->name;
}

}  // namespace

RuleChecker::RuleChecker(const Declaration& function, Framework& framework,
                         std::span<Argument> arguments)
    : function_(function),
      framework_(framework),
      sizes_(function.sizes.size(), &framework.memory()) {
  for (Argument& argument : arguments.first(function.argument_count)) {
    if (argument.given && argument.parameter->kind == Parameter::Kind::tensor) {
      check_type(argument);
      check_device(argument);
      check_shape(argument);
    }
  }
  // A tracing compiler may work with tensors that are on no device.
  const int lowest = framework.is_dry() ? View::elsewhere : 0;
  if (lead_ != nullptr && (lead()->device == View::on_host || lead()->device < lowest)) {
    Call::refuse("{} is on {}, and must be on a CUDA device", name_of(*lead_),
                 framework.device_of(*lead()));
  }
}

Sizes RuleChecker::sizes_of(const TensorRule& rule) const {
  const std::span<Size> sizes = room_for<Size>(rule.shape.size(), framework_);
  std::ranges::transform(rule.shape, sizes.begin(), [&](const Dimension& each) {
    return each.size == Dimension::unnamed ? each.factor : each.factor * sizes_[each.size].value;
  });
  return sizes;
}

void RuleChecker::check_type(const Argument& argument) {
  const TensorRule& rule = argument.parameter->rule;
  const View& tensor = argument.tensor;
  if (std::ranges::count(rule.elements, tensor.element) == 0) {
    std::string wanted = framework_.name_of(rule.elements.front());
    for (std::size_t index = 1; index < rule.elements.size(); ++index) {
      wanted += index + 1 < rule.elements.size() ? ", " : " or ";
      wanted += framework_.name_of(rule.elements[index]);
    }
    framework_.refuse_type(formatted("{} is {}, and must be {}", name_of(argument),
                                     framework_.dtype_of(tensor), wanted));
  }
  if (!rule.shares_type) {
    return;
  }
  if (first_of_type_ == nullptr) {
    first_of_type_ = &argument;
  } else if (tensor.element != shared_type()) {
    framework_.refuse_type(formatted("{} is {}, and {} is {}", name_of(argument),
                                     framework_.dtype_of(tensor), name_of(*first_of_type_),
                                     framework_.name_of(shared_type())));
  }
}

void RuleChecker::check_device(const Argument& argument) {
  const View& tensor = argument.tensor;
  if (argument.parameter->rule.on_host) {
    if (tensor.device != View::on_host) {
      Call::refuse("{} is on {}, and must be on the CPU", name_of(argument),
                   framework_.device_of(tensor));
    }
  } else if (lead_ == nullptr) {
    lead_ = &argument;
  } else if (tensor.device != lead()->device) {
    Call::refuse("{} is on {}, and {} is on {}", name_of(argument), framework_.device_of(tensor),
                 name_of(*lead_), framework_.device_of(*lead()));
  }
}

void RuleChecker::check_shape(Argument& argument) {
  const TensorRule& rule = argument.parameter->rule;
  const Sizes sizes = argument.tensor.sizes;
  if (!rule.has_shape) {
    return;
  }
  if (rule.broadcasts) {
    broadcast_to(argument, sizes_of(rule), framework_);
    return;
  }
  if (sizes.size() != rule.shape.size()) {
    refuse_shape(argument, Dimension::unnamed);
  }
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const auto [factor, size] = rule.shape[axis];
    if (size != Dimension::unnamed && sizes_[size].source == nullptr) {
      sizes_[size] = {sizes[axis], &argument};
    } else if (sizes[axis] != (size == Dimension::unnamed ? factor : factor * sizes_[size].value)) {
      refuse_shape(argument, size);
    }
  }
}

void RuleChecker::refuse_shape(const Argument& argument, int size) const {
  Strings wanted;
  for (const Dimension& each : argument.parameter->rule.shape) {
    const std::string factor = std::to_string(each.factor);
    wanted.push_back(each.size == Dimension::unnamed
                         ? factor
                         : (each.factor == 1 ? "" : factor + " * ") + function_.sizes[each.size]);
  }
  std::string reason;
  if (size != Dimension::unnamed) {
    const auto& [value, source] = sizes_[size];
    reason = formatted(", where {} is {} because {} is {}", function_.sizes[size], value.text(),
                       name_of(*source), text_of(source->tensor.sizes));
  }
  Call::refuse("{} is {}, and must be [{}]{}", name_of(argument), text_of(argument.tensor.sizes),
               join(wanted, ", "), reason);
}

void broadcast_to(Argument& argument, Sizes sizes, Framework& framework) {
  View& tensor = argument.tensor;
  const auto refuse = [&] {
    Call::refuse("{} is {}, and must broadcast to {}", name_of(argument), text_of(tensor.sizes),
                 text_of(sizes));
  };
  if (tensor.sizes.size() > sizes.size()) {
    refuse();
  }
  const bool is_dry = framework.is_dry();
  const std::span strides = room_for<std::int64_t>(is_dry ? 0 : sizes.size(), framework);
  const std::size_t added = sizes.size() - tensor.sizes.size();
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const Size given = axis < added ? 1 : tensor.sizes[axis - added];
    if (given != 1 && given != sizes[axis]) {
      refuse();
    }
    if (!is_dry) {
      const bool repeats = given != sizes[axis];
      tensor.contiguous &= !repeats;
      strides[axis] = repeats || axis < added ? 0 : tensor.strides[axis - added];
    }
  }
  tensor.sizes = sizes;
  tensor.strides = strides;
}

}  // namespace opforge::internal

#pragma once

#include <vector>

#include "ops/call/framework.hpp"

namespace opforge::internal {

/// Holds a call's tensors to their rules. Each error names the tensor, and the one it differs from.
class RuleChecker {
 public:
  /// Throws unless every tensor passes. Those that broadcast get their full sizes.
  RuleChecker(const Declaration& function, Framework& framework, std::span<Argument> arguments);

  /// The first tensor on a GPU, or null.
  [[nodiscard]] const View* lead() const { return lead_ == nullptr ? nullptr : &lead_->tensor; }
  [[nodiscard]] Element shared_type() const {
    return first_of_type_ == nullptr ? Element::other : first_of_type_->tensor.element;
  }
  /// The rule's shape, with each name's value.
  [[nodiscard]] Sizes sizes_of(const TensorRule& rule) const;

 private:
  struct NamedSize {
    Size value;
    const Argument* source = nullptr;
  };

  void check_type(const Argument& argument);
  void check_device(const Argument& argument);
  void check_shape(Argument& argument);
  [[noreturn]] void refuse_shape(const Argument& argument, int size) const;

  const Declaration& function_;
  Framework& framework_;
  const Argument* lead_ = nullptr;
  const Argument* first_of_type_ = nullptr;
  std::pmr::vector<NamedSize> sizes_;
};

/// Gives the tensor those sizes, with a stride of 0 where it repeats. Throws if it cannot.
void broadcast_to(Argument& argument, Sizes sizes, Framework& framework);

}  // namespace opforge::internal

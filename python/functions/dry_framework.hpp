#pragma once

#include <deque>

#include "python/functions/torch_framework.hpp"

namespace opforge::python {

/// For the fake tensors that torch.compile traces with. Their sizes may be `torch.SymInt`s.
class DryFramework final : public TorchFramework {
 public:
  View view_of(nb::handle tensor, const char* name) override;

  [[nodiscard]] bool is_dry() const override { return true; }
  View allocate(internal::Sizes sizes, Element element, const View& like, bool zeroed) override;

 private:
  struct SymInt final : internal::Symbol {
    SymInt(DryFramework& owner, nb::object object) : owner(&owner), object(std::move(object)) {}

    [[nodiscard]] internal::Size apply(Operation operation, internal::Size left,
                                       internal::Size right) const override;
    [[nodiscard]] std::int64_t fix() const override;
    [[nodiscard]] std::string text() const override { return nb::str(object).c_str(); }

    DryFramework* owner;
    nb::object object;
  };

  internal::Size size_of(nb::handle number);
  static nb::object number_of(internal::Size size);

  std::deque<SymInt> symbols_;
};

}  // namespace opforge::python

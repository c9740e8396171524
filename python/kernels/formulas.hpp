#pragma once

#include "python/kernels/call.hpp"

namespace opforge::python {

/// Works out the settings of one candidate's launches. `_Plan.formulas` describes them.
class Formulas {
 public:
  explicit Formulas(nb::handle described);

  /// Sets all but the stream and the device. Each function is called once.
  void apply(const KernelCall::Ordered& arguments, Launch& config) const;

 private:
  struct Formula {
    const SettingKeyword* setting;
    /// The plan owns it.
    nb::handle function;
    /// Each is a value; or if that is null, the index of a parameter.
    std::vector<std::pair<nb::object, std::size_t>> inputs{};
  };

  Launch fixed_;
  std::vector<Formula> formulas_;
};

}  // namespace opforge::python

#include "python/kernels/formulas.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>

namespace opforge::python {

Formulas::Formulas(nb::handle described) {
  LaunchSettings fixed;
  for (const nb::handle each : described) {
    const auto keywords = setting_keywords();
    const SettingKeyword& setting =
        *std::ranges::find(keywords, nb::cast<std::string>(each[0]), &SettingKeyword::name);
    const nb::object inputs = each[2];
    if (inputs.is_none()) {
      setting.read(nb::object(each[1]), fixed);
      continue;
    }
    Formula& formula = formulas_.emplace_back(&setting, nb::object(each[1]));
    for (const nb::handle input : inputs) {
      const bool is_value = nb::isinstance<nb::tuple>(input);
      formula.inputs.emplace_back(is_value ? nb::object(input[0]) : nb::object(),
                                  is_value ? 0 : nb::cast<std::size_t>(input));
    }
  }
  fixed_ = fixed.config;
}

void Formulas::apply(const KernelCall::Ordered& arguments, Launch& config) const {
  LaunchSettings settings{.config = fixed_};
  for (const auto& [setting, function, inputs] : formulas_) {
    KernelCall::List<PyObject*> given(arguments.get_allocator());
    given.reserve(inputs.size());
    for (const auto& [value, index] : inputs) {
      given.push_back(value.is_valid() ? value.ptr() : arguments[index]->value.ptr());
    }
    const nb::object result =
        nb::steal(PyObject_Vectorcall(function.ptr(), given.data(), given.size(), nullptr));
    if (!result.is_valid()) {
      throw nb::python_error();
    }
    setting->read(result, settings);
  }
  settings.config.stream = config.stream;
  settings.config.device = config.device;
  config = settings.config;
}

}  // namespace opforge::python

#include "python/kernels/launcher.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "python/kernels/call.hpp"

namespace opforge::python {
namespace {

/// A kernel's name in Python. Each mix of dtypes and template arguments is resolved once, by a
/// Python function; from then on a launch runs no Python.
class Launcher {
 public:
  /// Tests reserve fewer keywords, to see how a later one is treated.
  Launcher(nb::object choose, Strings template_names, std::size_t reserved = reserved_keywords)
      : dispatch_(std::move(choose)),
        template_names_(std::move(template_names)),
        reserved_(setting_keywords().first(std::min(reserved, reserved_keywords))) {}

  void call(PyObject* positional, PyObject* keywords) {
    KernelCall call(positional, keywords, reserved_, template_names_);
    if (!call.has_grid_and_block()) {
      throw nb::type_error("a launch needs the keywords grid and block");
    }
    KnownKernel& known =
        dispatch_.of(call, [](nb::handle kernel) { return KnownKernel{nb::cast<Kernel>(kernel)}; });
    const auto later = setting_keywords().subspan(reserved_.size());
    try {
      for (bool is_queued = false; !is_queued;) {
        const int device = call.device();
        is_queued = call.launch(known, call.in_order(known.parameters_on(device), later), device);
      }
    } catch (const nb::builtin_exception& error) {
      refuse_launch(detail::Access::name(known.kernel), error);
    }
  }

 private:
  Dispatch<KnownKernel> dispatch_;
  Strings template_names_;
  std::span<const SettingKeyword> reserved_;
};

}  // namespace

void bind_launcher(nb::module_& module) {
  nb::class_<Launcher>(module, "Launcher", call_slot<Launcher>())
      .def(nb::init<nb::object, Strings>())
      .def(nb::init<nb::object, Strings, std::size_t>());
}

}  // namespace opforge::python

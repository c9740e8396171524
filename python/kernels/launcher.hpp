#pragma once

#include <nanobind/nanobind.h>

namespace opforge::python {

/// Users' ops and their variables.
void bind_op(nanobind::module_& module);
/// Their kernels' launches.
void bind_launcher(nanobind::module_& module);
void bind_tuned_launcher(nanobind::module_& module);

}  // namespace opforge::python

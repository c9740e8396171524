#pragma once

#include <nanobind/nanobind.h>

namespace opforge::python {

/// Gives the module every function that an op declares, and what `torch.library` needs of them.
void bind_functions(nanobind::module_& module);

}  // namespace opforge::python

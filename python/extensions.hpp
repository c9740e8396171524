#pragma once

#include <nanobind/nanobind.h>

namespace opforge::python {

void bind_extensions(nanobind::module_& module);

}  // namespace opforge::python

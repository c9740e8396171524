#pragma once

#include <nanobind/nanobind.h>

namespace opforge::python {

/// opforge::Decoder for `opforge/transformers`, which checks the tensors and gives their addresses.
void bind_decoder(nanobind::module_& module);

}  // namespace opforge::python

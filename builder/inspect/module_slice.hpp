#pragma once

#include "builder/generate/inspection.hpp"

namespace opforge::internal {

/// For a file of an extension. Its host code has said what to compile, so nothing is parsed here.
Slice make_module_slice(const Inspection& inspection);

}  // namespace opforge::internal

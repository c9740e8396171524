#pragma once

#include "support/file.hpp"

namespace opforge::internal {

/// `<libdir>/opforge`, which holds the helper program and the install's own bundle. It is found
/// from where this code was loaded, so an install can be moved.
const Path& installation_folder();

}  // namespace opforge::internal

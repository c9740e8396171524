#pragma once

#include "opforge/export.hpp"
#include "ops/call/framework.hpp"

namespace opforge::detail {

/// The functions that the ops declare, for the Python module's one binding.
struct OPFORGE_API Functions {
  static std::span<const internal::Declaration> all();
  /// `arguments` has one for each parameter, and gets the results.
  static void call(const internal::Declaration& function, internal::Framework& framework,
                   std::span<internal::Argument> arguments);
};

}  // namespace opforge::detail

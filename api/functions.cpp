#include "api/functions.hpp"

#include "ops/call/call.hpp"
#include "ops/catalog.hpp"

namespace opforge::detail {

std::span<const internal::Declaration> Functions::all() {
  return internal::builtin_functions();
}

void Functions::call(const internal::Declaration& function, internal::Framework& framework,
                     std::span<internal::Argument> arguments) {
  internal::Call::make(function, framework, arguments);
}

}  // namespace opforge::detail

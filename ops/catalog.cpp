#include "ops/catalog.hpp"

#include <array>

#include "ops/fused_adam/launcher.hpp"

namespace opforge::internal {

Catalog builtin_catalog() {
  static constexpr std::array ops = {
      BuiltinOp{"fused_adam", "DS_BUILD_FUSED_ADAM", check_fused_adam},
  };
  return {.ops = ops, .files = embedded_files()};
}

}  // namespace opforge::internal

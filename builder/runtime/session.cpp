#include "builder/runtime/session.hpp"

namespace opforge::internal {

std::shared_ptr<LazyKernel> Session::kernel(const std::shared_ptr<const OpSource>& op,
                                            std::string_view variant) {
  const Variant& chosen = op->variant(variant);
  return kernels_.get(op->identity(chosen),
                      [&] { return std::make_shared<LazyKernel>(resolver_, op, chosen); });
}

}  // namespace opforge::internal

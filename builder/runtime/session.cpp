#include "builder/runtime/session.hpp"

namespace opforge::internal {

std::shared_ptr<Module> Session::module(const std::shared_ptr<const OpSource>& op) {
  const auto make = [&] { return std::make_shared<Module>(resolver_, op); };
  // A program may generate strings without end, so nothing here holds on to one.
  return op->kind() == SourceKind::text ? make() : modules_.get(op->identity(), make);
}

}  // namespace opforge::internal

#include "builder/report/quick_check.hpp"

#include <algorithm>

#include "builder/probe/cublaslt_search.hpp"
#include "builder/report/op_status.hpp"

namespace opforge::internal {

std::optional<std::string> quick_check(const Session& session, const std::string& op) {
  const Catalog& catalog = session.catalog();
  const BuiltinOp* builtin = catalog.meant_by(op);
  const auto parts = catalog.open_parts(op, {});
  if (parts.empty()) {
    return std::nullopt;
  }
  if (auto problem = driver_problem()) {
    return problem;
  }
  if (const Gpu any{.driver = installed_driver_version()};
      builtin != nullptr && builtin->needs_cublaslt && !find_cublaslt(any)) {
    return cublaslt_problem(any);
  }
  std::string no_nvrtc = session.resolver().toolchains().search_problem();
  // A bundle from a record has only what its run needs, and a remote is too slow to ask here.
  const auto is_bundled = [&](const auto& part) {
    return bundles_hold_some(session.resolver(), *part);
  };
  if (no_nvrtc.empty() || session.resolver().cluster() != nullptr ||
      std::ranges::all_of(parts, is_bundled)) {
    return std::nullopt;
  }
  return no_nvrtc;
}

}  // namespace opforge::internal

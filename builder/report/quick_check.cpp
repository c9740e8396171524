#include "builder/report/quick_check.hpp"

#include "builder/report/op_status.hpp"

namespace opforge::internal {

std::optional<std::string> quick_check(const Session& session, const std::string& op) {
  if (session.catalog().runs_on_host(op)) {
    return std::nullopt;
  }
  const auto source = session.catalog().open(op);
  if (auto problem = driver_problem()) {
    return problem;
  }
  std::string no_nvrtc = session.resolver().toolchains().search_problem();
  if (no_nvrtc.empty() || sum_up(session.resolver(), *source, {}, "").installed) {
    return std::nullopt;
  }
  return no_nvrtc;
}

}  // namespace opforge::internal

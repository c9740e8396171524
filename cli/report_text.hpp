#pragma once

#include "builder/report/report.hpp"

namespace opforge::internal {

/// Prints in ds_report's layout, so that eyes and scripts used to that one can read it.
void print_report(const Report& report, bool show_warnings);

}  // namespace opforge::internal

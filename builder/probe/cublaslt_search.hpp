#pragma once

#include <optional>
#include <string>

#include "builder/probe/devices.hpp"
#include "support/file.hpp"

namespace opforge::internal {

struct CublasLt {
  Path path;
  std::string version;
};

/// The best that suits the driver and, unless its `sm` is 0, the GPU. It goes by name alone: the
/// library is some 500 MB, too much to load for a report.
std::optional<CublasLt> find_cublaslt(const Gpu& gpu);

/// The cause and the remedy, for when there is none.
std::string cublaslt_problem(const Gpu& gpu);

}  // namespace opforge::internal

#pragma once

#include <optional>
#include <string>

#include "support/file.hpp"

namespace opforge::internal {

/// The folders that the Python in use takes packages from, best first, found without running it.
Paths site_folders();

struct PythonPackage {
  Path path;
  std::string version;
  /// The CUDA and the HIP that PyTorch was built for; "" if none.
  std::string cuda_version;
  std::string hip_version;
};

/// Read from their files, since importing either takes seconds.
std::optional<PythonPackage> find_torch();
std::optional<PythonPackage> find_deepspeed();

}  // namespace opforge::internal

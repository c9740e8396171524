#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "builder/probe/target.hpp"
#include "support/file.hpp"

namespace opforge::internal {

inline constexpr std::size_t largest_manifest = 65536;
inline constexpr std::size_t most_variants = 4096;

struct AxisValue {
  /// What a variant's name calls it.
  std::string label;
  /// The C++ that stands for it.
  std::string code;
};

struct Axis {
  std::string name;
  std::vector<AxisValue> values;
};

struct KernelSpec {
  std::string name;
  std::string source;
  int source_line = 0;
  /// The C++ name of the `__global__` function, with `{axis}` where each axis's value goes.
  std::string entry;
  int entry_line = 0;
  /// Its own and the shared ones that it uses, in the order of their first appearance in `entry`.
  std::vector<Axis> axes;
};

/// What an op.toml says. docs/ops.md describes the format.
struct Manifest {
  std::string name;
  /// A target without these cannot build the op.
  Features required;
  /// The sources have a faster path where a target has these.
  Features used;
  Strings options;
  Strings defines;
  /// In the order of the file.
  std::vector<KernelSpec> kernels;
};

/// Errors begin with `path` and the line.
Manifest parse_manifest(std::string_view text, const Path& path);

}  // namespace opforge::internal

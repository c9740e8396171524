#pragma once

#include "builder/prebuild/prebuild.hpp"
#include "builder/service/outlines.hpp"

namespace opforge::internal {

struct OpToBuild {
  std::shared_ptr<const OpSource> source;
  std::vector<Variant> variants;
  /// Of a file or a string.
  std::optional<Outline> outline;
};

/// The ops of a prebuild that have something to compile.
std::vector<OpToBuild> select_ops(Resolver& resolver, const Catalog& catalog,
                                  const PrebuildOptions& options);

}  // namespace opforge::internal

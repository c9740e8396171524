#pragma once

#include "builder/generate/outline.hpp"
#include "builder/service/resolver.hpp"

namespace opforge::internal {

enum class OutlineDepth : std::uint8_t {
  kernels,
  /// The instances of templates too, for which the host code is read.
  instances,
};

/// The outline of a file or a string: from a bundle, else from the cache, else from the inspector.
/// Throws for a file that has no kernel.
Outline outline_of(Resolver& resolver, const OpSource& op, OutlineDepth depth);

/// What a bundle needs beside the artifacts, so that the file loads with no inspector.
std::pair<Digest, Blob> bundled_outline(const OpSource& op, const Outline& outline);

}  // namespace opforge::internal

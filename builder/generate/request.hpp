#pragma once

#include <memory>
#include <string>

#include "builder/generate/source_set.hpp"
#include "builder/probe/target.hpp"
#include "support/hash.hpp"

namespace opforge::internal {

/// All that the user decides about one compile. What its key covers holds no absolute path, and
/// takes no NVRTC or CUDA header to work out, so a bare machine finds its bundle.
struct Request {
  std::string op;
  std::string variant;
  Target target;
  /// The generated file that the compile starts from.
  std::string source;
  /// The C++ name of the kernel.
  std::string entry;
  /// NVRTC's options, defines among them.
  Strings options;
  std::shared_ptr<const SourceSet> headers;

  /// Where `entry` was written, as `path(line)`, for the compiler's messages. Not in the key.
  std::string entry_origin;
  /// Whether a user wrote it, so that it may crash the compiler or never finish. Not in the key.
  bool from_user = true;

  /// Users' bundles are found by this, so the same request must keep its key in every release.
  [[nodiscard]] Digest key() const;
  /// `fused_adam step<fp32> for sm_90`.
  [[nodiscard]] std::string description() const;
};

}  // namespace opforge::internal

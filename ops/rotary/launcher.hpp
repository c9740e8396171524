#pragma once

#include "builder/runtime/session.hpp"
#include "opforge/rotary.hpp"
#include "ops/host/typed_kernel.hpp"

namespace opforge::internal {

/// See opforge::RotaryEmbedding.
class RotaryLauncher {
 public:
  explicit RotaryLauncher(Session& session)
      : RotaryLauncher(*session.module(session.catalog().open_builtin("rotary"))) {}

  void rotate(const RotarySettings& settings, const RotaryTables& tables, const RotaryHeads& q,
              const RotaryHeads& k, bool is_backward) const;

 private:
  explicit RotaryLauncher(Module& module)
      : halves_(module, "rotate", ", halves"), interleaved_(module, "rotate", ", interleaved") {}

  RowKernel halves_;
  RowKernel interleaved_;
};

void check_rotary(Session& session, int device);

}  // namespace opforge::internal

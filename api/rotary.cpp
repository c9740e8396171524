#include "opforge/rotary.hpp"

#include "ops/rotary/launcher.hpp"

namespace opforge {

RotaryEmbedding::RotaryEmbedding(const Builder& builder)
    : launcher_(std::make_shared<const internal::RotaryLauncher>(*builder.session_)) {}

void RotaryEmbedding::forward(const RotarySettings& settings, const RotaryTables& tables,
                              const RotaryHeads& q, const RotaryHeads& k) const {
  launcher_->rotate(settings, tables, q, k, false);
}

void RotaryEmbedding::backward(const RotarySettings& settings, const RotaryTables& tables,
                               const RotaryHeads& q, const RotaryHeads& k) const {
  launcher_->rotate(settings, tables, q, k, true);
}

}  // namespace opforge

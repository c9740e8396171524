#pragma once

#include "ops/attention/layout_keys.hpp"
#include "ops/call/parameters.hpp"

// From a declared function's members to attention's arguments.

namespace opforge::internal {

inline HeadTensor head_tensor(const TensorMember& tensor) {
  return {tensor.data(), tensor.stride(0), tensor.stride(1), tensor.stride(2)};
}

inline ScoreTerm score_term(const TensorMember& tensor) {
  return {tensor.data(), tensor.stride(0), tensor.stride(1), tensor.stride(2), tensor.stride(3)};
}

/// Nothing if no key is given. With a `length`, the layout's top left part for that length.
inline std::optional<Layout> layout_for(const TextMember& key, std::optional<Size> length) {
  if (!key.given()) {
    return std::nullopt;
  }
  const std::shared_ptr<BlockLayout> whole = layout_with(key)->layout;
  return BlockLayout::wrap(length ? whole->corner(length->value()) : whole);
}

}  // namespace opforge::internal

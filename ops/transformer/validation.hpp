#pragma once

#include <array>

#include "opforge/transformer.hpp"

namespace opforge::internal {

template <typename Pointer>
struct NamedWeight {
  const char* name;
  Pointer data;
  std::int64_t count;
};

/// In the order of the struct.
template <typename Pointer>
std::array<NamedWeight<Pointer>, 12> parameters_of(const LayerShape& shape,
                                                   const LayerWeights<Pointer>& weights) {
  const std::int64_t hidden = shape.hidden;
  return {{{"attn_qkvw", weights.attn_qkvw, 3 * hidden * hidden},
           {"attn_qkvb", weights.attn_qkvb, 3 * hidden},
           {"attn_ow", weights.attn_ow, hidden * hidden},
           {"attn_ob", weights.attn_ob, hidden},
           {"attn_nw", weights.attn_nw, hidden},
           {"attn_nb", weights.attn_nb, hidden},
           {"inter_w", weights.inter_w, shape.intermediate * hidden},
           {"inter_b", weights.inter_b, shape.intermediate},
           {"output_w", weights.output_w, hidden * shape.intermediate},
           {"output_b", weights.output_b, hidden},
           {"norm_w", weights.norm_w, hidden},
           {"norm_b", weights.norm_b, hidden}}};
}

void check_shape(const LayerShape& shape);

/// Both return the device.
int check_call(const LayerShape& shape, const LayerTensors& tensors, const void* output,
               const LayerOptions& options);
int check_call(const LayerShape& shape, const LayerTensors& tensors,
               const LayerGradients& gradients, const LayerOptions& options);

}  // namespace opforge::internal

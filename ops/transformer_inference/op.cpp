#include "ops/folder.hpp"
#include "ops/transformer_inference/launcher.hpp"

namespace opforge::internal {

OpFolder transformer_inference_folder() {
  static constexpr std::array<std::string_view, 3> parts = {"transformer_inference", "sparse_attn",
                                                            "quantizer"};
  return {.ops = {{.name = "transformer_inference",
                   .build_variable = "DS_BUILD_TRANSFORMER_INFERENCE",
                   .self_check = check_decoder,
                   .parts = parts,
                   .needs_cublaslt = true}}};
}

}  // namespace opforge::internal

#include "ops/catalog.hpp"

#include <array>

#include "ops/async_io/queue.hpp"
#include "ops/attention/launcher.hpp"
#include "ops/cpu_optimizers/launcher.hpp"
#include "ops/fused_adam/launcher.hpp"
#include "ops/fused_lamb/launcher.hpp"
#include "ops/quantizer/launcher.hpp"
#include "ops/transformer/launcher.hpp"
#include "ops/utils/concatenate.hpp"

namespace opforge::internal {

Catalog builtin_catalog() {
  static constexpr std::array<std::string_view, 2> of_layer = {"transformer", "sparse_attn"};
  static constexpr std::array ops = {
      BuiltinOp{"async_io", "DS_BUILD_AIO", check_async_io, /*on_host=*/true},
      BuiltinOp{"cpu_adagrad", "DS_BUILD_CPU_ADAGRAD", check_cpu_adagrad, /*on_host=*/true},
      BuiltinOp{"cpu_adam", "DS_BUILD_CPU_ADAM", check_cpu_adam, /*on_host=*/true},
      BuiltinOp{"fused_adam", "DS_BUILD_FUSED_ADAM", check_fused_adam},
      BuiltinOp{"fused_lamb", "DS_BUILD_FUSED_LAMB", check_fused_lamb},
      BuiltinOp{"quantizer", "DS_BUILD_QUANTIZER", check_quantizer},
      BuiltinOp{"sparse_attn", "DS_BUILD_SPARSE_ATTN", check_sparse_attn},
      BuiltinOp{.name = "stochastic_transformer",
                .build_variable = "DS_BUILD_STOCHASTIC_TRANSFORMER",
                .self_check = check_transformer,
                .parts = of_layer,
                .needs_cublaslt = true},
      BuiltinOp{.name = "transformer",
                .build_variable = "DS_BUILD_TRANSFORMER",
                .self_check = check_transformer,
                .parts = of_layer,
                .needs_cublaslt = true},
      BuiltinOp{"utils", "DS_BUILD_UTILS", check_utils, /*on_host=*/true},
  };
  return {.ops = ops, .files = embedded_files()};
}

}  // namespace opforge::internal

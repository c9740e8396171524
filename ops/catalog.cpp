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
      BuiltinOp{.name = "async_io",
                .build_variable = "DS_BUILD_AIO",
                .self_check = check_async_io,
                .on_host = true,
                .reserves_name = true},
      BuiltinOp{.name = "cpu_adagrad",
                .build_variable = "DS_BUILD_CPU_ADAGRAD",
                .self_check = check_cpu_adagrad,
                .on_host = true,
                .reserves_name = true},
      BuiltinOp{.name = "cpu_adam",
                .build_variable = "DS_BUILD_CPU_ADAM",
                .self_check = check_cpu_adam,
                .on_host = true,
                .reserves_name = true},
      BuiltinOp{.name = "fused_adam",
                .build_variable = "DS_BUILD_FUSED_ADAM",
                .self_check = check_fused_adam,
                .reserves_name = true},
      BuiltinOp{.name = "fused_lamb",
                .build_variable = "DS_BUILD_FUSED_LAMB",
                .self_check = check_fused_lamb,
                .reserves_name = true},
      BuiltinOp{.name = "quantizer",
                .build_variable = "DS_BUILD_QUANTIZER",
                .self_check = check_quantizer,
                .reserves_name = true},
      BuiltinOp{.name = "sparse_attn",
                .build_variable = "DS_BUILD_SPARSE_ATTN",
                .self_check = check_sparse_attn,
                .reserves_name = true},
      BuiltinOp{.name = "stochastic_transformer",
                .build_variable = "DS_BUILD_STOCHASTIC_TRANSFORMER",
                .self_check = check_transformer,
                .parts = of_layer,
                .needs_cublaslt = true,
                .reserves_name = true},
      BuiltinOp{.name = "transformer",
                .build_variable = "DS_BUILD_TRANSFORMER",
                .self_check = check_transformer,
                .parts = of_layer,
                .needs_cublaslt = true,
                .reserves_name = true},
      BuiltinOp{.name = "utils",
                .build_variable = "DS_BUILD_UTILS",
                .self_check = check_utils,
                .on_host = true,
                .reserves_name = true},
  };
  return {.ops = ops, .files = embedded_files()};
}

}  // namespace opforge::internal

#include "builder/extension/torch_headers.hpp"

#include <algorithm>

namespace opforge::internal {

std::optional<std::string> heavy_header_of(const OpSource& source) {
  for (const auto& [included, header] : {std::pair{"torch/extension.h", "torch/extension.h"},
                                         {"torch/python.h", "torch/extension.h"},
                                         {"torch/torch.h", "torch/all.h"},
                                         {"torch/all.h", "torch/all.h"},
                                         {"torch/script.h", "torch/script.h"},
                                         {"torch/types.h", "torch/types.h"},
                                         {"ATen/ATen.h", "ATen/ATen.h"}}) {
    if (source.sources().external.contains(included)) {
      return header;
    }
  }
  return std::nullopt;
}

Strings rarely_called_headers() {
  Strings parts;
  for (const auto& [folder, names] : {
           std::pair{"api/include/torch/", "nn/ optim/ data/ serialize"},
           {"include/torch/", "library.h custom_class"},
           {"torch/csrc/", "jit/ dynamo/ profiler/"},
           {"torch/csrc/autograd/", "custom_function function graph_task input_ forward_grad"},
           {"ATen/", "record_function.h"},
           {"ATen/core/",
            "boxing/ dispatch/ op_registration/ ivalue jit_type.h function_schema class_type "
            "dynamic_type builtin_function Dict stack.h alias_info"},
       }) {
    for (const std::string& name : split(names, " ")) {
      parts.push_back(folder + name);
    }
  }
  return parts;
}

bool calls_rare_headers(const OpSource& source) {
  return std::ranges::any_of(
      split("TORCH_LIBRARY RegisterOperators IValue autograd:: ::autograd jit:: nn:: optim:: "
            "torch::data .index( .index_put c10::List c10::Dict c10d RECORD_FUNCTION",
            " "),
      [&](const std::string& sign) { return source.mentions(sign); });
}

}  // namespace opforge::internal

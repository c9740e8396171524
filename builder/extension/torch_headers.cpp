#include "builder/extension/torch_headers.hpp"

#include <algorithm>

#include "support/format.hpp"

namespace opforge::internal {

namespace {

constexpr std::string_view common_ops =
    " add arange argsort bmm broadcast_to cat cumsum div empty empty_like empty_strided from_blob "
    "full full_like gather index_select matmul max mean min mm mul numel ones ones_like rand randn "
    "reshape scalar_tensor sort squeeze stack sub sum tensor transpose unsqueeze where zeros "
    "zeros_like ";

/// The header of `at::name`, if that is one of PyTorch's operators.
std::string header_of(std::string_view op) {
  return formatted("ATen/ops/{}.h", op);
}

/// The names that follow `at::` or `torch::`, without the suffixes of an operator's other forms.
std::set<std::string> ops_named_in(const OpSource& source) {
  std::set<std::string> names;
  for (const auto& [file, text] : source.sources().files) {
    for (const std::string_view scope : {"at::", "torch::"}) {
      for (auto at = text.find(scope); at != std::string::npos; at = text.find(scope, at)) {
        const std::size_t start = at += scope.size();
        while (at < text.size() && is_identifier_character(text[at])) {
          ++at;
        }
        std::string_view name = std::string_view(text).substr(start, at - start);
        for (const std::string_view suffix : {"_out", "_outf", "_symint", "_"}) {
          name.remove_suffix(name.ends_with(suffix) ? suffix.size() : 0);
        }
        names.emplace(name);
      }
    }
  }
  return names;
}

}  // namespace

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
           std::pair{"api/include/torch/", "nn/ optim/ data/ serialize fft.h special.h nested.h"},
           {"include/torch/", "library.h custom_class"},
           {"torch/csrc/", "jit/ dynamo/ profiler/"},
           {"torch/csrc/autograd/", "custom_function function graph_task input_ forward_grad"},
           {"ATen/", "ops/ record_function.h"},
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

Strings headers_of_common_ops() {
  Strings headers;
  std::ranges::transform(split(common_ops, " "), std::back_inserter(headers), header_of);
  return headers;
}

bool calls_rare_headers(const Unit& unit) {
  const auto is_rare_op = [&](const std::string& name) {
    return !is_among(name, common_ops) &&
           std::ranges::any_of(unit.flags.system_folders, [&](const Path& folder) {
             return is_file(folder / header_of(name));
           });
  };
  const Strings signs = split(
      "TORCH_LIBRARY RegisterOperators IValue autograd:: ::autograd jit:: nn:: optim:: fft:: "
      "special:: torch::data .index( .index_put c10::List c10::Dict c10d RECORD_FUNCTION",
      " ");
  return std::ranges::any_of(signs,
                             [&](const auto& sign) { return unit.source->mentions(sign); }) ||
         std::ranges::any_of(ops_named_in(*unit.source), is_rare_op);
}

}  // namespace opforge::internal

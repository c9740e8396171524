#include "builder/generate/outline.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "support/error.hpp"

namespace opforge::internal {

// NOLINTBEGIN(misc-use-internal-linkage): the library finds these by their arguments' namespace.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutlineParameter, name, type, scalar, pointer, deduces)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TemplateParameter, name, type, fallback)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutlineKernel, name, file, line, parameters, template_parameters,
                                   overload, torch_types, instances)
// NOLINTEND(misc-use-internal-linkage)

void OutlineKernel::add_instance(std::string arguments, bool is_dispatched) {
  if (is_dispatched && !torch_types) {
    arguments = replace_all(replace_all(arguments, "c10::Half", "__half"), "c10::BFloat16",
                            "__nv_bfloat16");
  }
  if (std::ranges::count(instances, arguments) == 0) {
    instances.push_back(std::move(arguments));
  }
}

std::string_view template_of(std::string_view instance) {
  return trim(instance.substr(0, instance.find('<')), ": ");
}

std::string Outline::encode() const {
  const nlohmann::json outline = {{"format", 1},
                                  {"kernels", kernels},
                                  {"variables", encode_slots(variables)},
                                  {"partial", partial}};
  return outline.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Outline Outline::decode(std::string_view text) {
  try {
    const auto outline = nlohmann::json::parse(text);
    if (outline.at("format") != 1) {
      fail(ErrorCode::io, "the outline is not of format 1, which this opforge reads");
    }
    return {.kernels = outline.at("kernels"),
            .variables = decode_slots(outline.at("variables")),
            .partial = outline.at("partial")};
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorCode::io, "the outline is malformed: {}", error.what());
  }
}

}  // namespace opforge::internal

#include "python/functions/signatures.hpp"

#include <array>
#include <stdexcept>

namespace opforge::python {
namespace {

using internal::Parameter;

struct TypeNames {
  const char* python;
  /// Null if a schema has no such type.
  const char* schema;
};

TypeNames names_of(const Parameter& parameter) {
  // In the order of Parameter::Kind.
  static constexpr std::array<TypeNames, 9> names = {{
      {"torch.Tensor", "Tensor"},
      {"int", "int"},
      {"collections.abc.Sequence[int]", "int[]"},
      {"float", "float"},
      {"bool", "bool"},
      {"str | bytes", "str"},
      {"torch.dtype", "ScalarType"},
      {"Handle", nullptr},
      {"object", nullptr},
  }};
  if (parameter.kind == Parameter::Kind::text && parameter.is_result()) {
    return {"str", nullptr};
  }
  return names.at(static_cast<std::size_t>(parameter.kind));
}

void add_item(std::string& list, const std::string& item) {
  list += (list.empty() ? "" : ", ") + item;
}

}  // namespace

std::string python_signature(const internal::Declaration& function) {
  std::string arguments;
  std::string results;
  for (const Parameter& parameter : function.parameters) {
    const std::string type =
        std::string(names_of(parameter).python) + (parameter.optional ? " | None" : "");
    if (parameter.is_result()) {
      add_item(results, type);
    } else {
      add_item(arguments, parameter.name + ": " + type);
    }
  }
  if (!arguments.empty()) {
    add_item(arguments, "/");
  }
  if (function.parameters.size() > function.argument_count + 1) {
    results = "tuple[" + results + "]";
  }
  return "def " + function.name + "(" + arguments + ") -> " + (results.empty() ? "None" : results);
}

std::string torch_schema(const internal::Declaration& function) {
  std::string arguments;
  std::string results;
  char alias = 'a';
  for (const Parameter& parameter : function.parameters) {
    if (names_of(parameter).schema == nullptr) {
      throw std::invalid_argument("a graph cannot hold " + parameter.name + " of " + function.name);
    }
    std::string type = names_of(parameter).schema;
    if (parameter.access == Parameter::Access::in_out) {
      type += {'(', alias++, '!', ')'};
    }
    if (parameter.is_result()) {
      add_item(results, type);
    } else {
      add_item(arguments, type + (parameter.optional ? "? " : " ") + parameter.name);
    }
  }
  return function.name + "(" + arguments + ") -> (" + results + ")";
}

}  // namespace opforge::python

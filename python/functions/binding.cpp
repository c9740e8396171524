#include "python/functions/binding.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>

#include "api/functions.hpp"
#include "python/functions/dry_framework.hpp"
#include "python/functions/signatures.hpp"
#include "python/functions/values.hpp"

namespace opforge::python {
namespace {

using detail::Functions;
using internal::Argument;
using internal::Declaration;

/// Returns None, the one result, or a tuple of them.
template <typename Framework>
nb::object call(const Declaration& function, const nb::args& given) {
  const std::size_t count = function.argument_count;
  if (given.size() != count) {
    const nb::str message = nb::str("{} takes {} arguments, and was given {}")
                                .format(function.name, count, given.size());
    throw nb::type_error(message.c_str());
  }
  Framework framework;
  std::pmr::vector<Argument> arguments(function.parameters.size(), &framework.memory());
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    arguments[index].parameter = &function.parameters[index];
    if (index < count) {
      read_argument(given[index], arguments[index], framework);
    }
  }
  Functions::call(function, framework, arguments);

  const std::span results = std::span(arguments).subspan(count);
  if (results.size() <= 1) {
    return results.empty() ? nb::none() : result_object(results.front(), given);
  }
  return tuple_of(results, [&](Argument& result) { return result_object(result, given); });
}

const Declaration& named(const std::string& name) {
  const auto functions = Functions::all();
  const auto found = std::ranges::find(functions, name, &Declaration::name);
  if (found == functions.end()) {
    throw nb::value_error(("no op declares a function " + name).c_str());
  }
  return *found;
}

}  // namespace

void bind_functions(nb::module_& module) {
  const nb::class_<Handle> handle(module, "Handle");
  for (const Declaration& function : Functions::all()) {
    module.def(
        function.name.c_str(),
        [&function](const nb::args& given) { return call<TorchFramework>(function, given); },
        nb::sig(python_signature(function).c_str()));
  }
  module.def("schema_of", [](const std::string& name) { return torch_schema(named(name)); });
  module.def("dry_call", [](const std::string& name, const nb::args& given) {
    return call<DryFramework>(named(name), given);
  });
}

}  // namespace opforge::python

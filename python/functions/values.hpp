#pragma once

#include <typeinfo>

#include "python/functions/torch_framework.hpp"

// Between Python's objects and a declared function's arguments.

namespace opforge::python {

/// A C++ object that a function has made. It is destroyed before the arguments of that call are.
struct Handle {
  nb::object arguments;
  const std::type_info* type = nullptr;
  std::shared_ptr<void> object;
};

/// Sets the argument from `value`. Raises TypeError or ValueError, with the parameter's name.
void read_argument(nb::handle value, internal::Argument& argument, TorchFramework& framework);

/// `given` is the tuple of the call's arguments.
nb::object result_object(internal::Argument& result, nb::handle given);

}  // namespace opforge::python

#pragma once

#include <string>

#include "ops/call/declaration.hpp"

namespace opforge::python {

/// Such as `def norm(x: torch.Tensor, epsilon: float, /) -> torch.Tensor`, for the stub and `help`.
std::string python_signature(const internal::Declaration& function);

/// Such as `norm(Tensor x, float epsilon) -> (Tensor)`, for `torch.library`. Raises ValueError if
/// the function takes or gives something that a graph cannot hold.
std::string torch_schema(const internal::Declaration& function);

}  // namespace opforge::python

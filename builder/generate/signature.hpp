#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string_view>
#include <vector>

#include "builder/generate/slot.hpp"

namespace opforge::internal {

using detail::Scalar;
using detail::Slot;
using Slots = std::vector<Slot>;

/// As PyTorch and NumPy call it: `float32`. Stored formats use these names.
std::string_view name_of(Scalar scalar);
/// 0 for `any` and `record`.
std::uint32_t size_of(Scalar scalar);

/// The scalar that a type is, by its name with every alias resolved; `record` if it is none.
Scalar scalar_named(std::string_view type);
/// The same, but a vector type such as `float4` gives the scalar that it is made of.
Scalar element_named(std::string_view type);

/// A compiler's spelling of a type as people write it: `const float*` for `float const *`.
std::string tidy_type(std::string_view type);

nlohmann::json encode_slots(const Slots& slots);
/// Throws nlohmann's exceptions.
Slots decode_slots(const nlohmann::json& slots);

}  // namespace opforge::internal

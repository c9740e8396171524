#pragma once

#include <string>

#include "builder/generate/signature.hpp"

namespace opforge::internal {

using detail::ArgumentType;
using detail::Misfit;

/// Whether memory that holds `given` may stand for the elements of a pointer or an array.
bool holds_elements_of(const Slot& slot, const ArgumentType& given);

/// Checks a value against a slot, and writes `slot.size` bytes to `destination` if it suits.
/// Numbers convert as in C++, unless that would wrap, overflow or drop a fraction. For a slot of
/// over 8 bytes, which is never converted, `destination` may be null.
Misfit convert(const Slot& slot, const ArgumentType& given, const void* value, void* destination);

/// `'count'`, or `argument 3` where the name is not known.
std::string parameter_text(const Slots& parameters, std::size_t index);

/// `(const float* x, int count)`.
std::string parameters_text(const Slots& parameters);

}  // namespace opforge::internal

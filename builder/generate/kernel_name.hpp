#pragma once

#include <optional>
#include <vector>

#include "builder/generate/op_source.hpp"
#include "builder/generate/outline.hpp"

// The variants of a source that has no manifest, which users name as they would in C++.

namespace opforge::internal {

inline constexpr std::size_t longest_kernel_name = 4096;

/// Splits at the commas that are outside all brackets.
Strings split_arguments(std::string_view list);

/// The variant that `name` means: `scale`, `ns::scale<float, 4>` or `add(float*, int)`. Spellings
/// that differ only in spaces, common aliases or trailing defaults give one variant. Throws if the
/// op has none such. A string needs no outline.
Variant choose_variant(const OpSource& op, const std::optional<Outline>& outline,
                       std::string_view name);

/// Each plain kernel, and each instance that the source itself uses.
std::vector<Variant> variants_in(const OpSource& op, const Outline& outline);

/// The names of the templates that have no instance.
Strings idle_templates(const Outline& outline);
/// A variant that has NVRTC parse every template, and that launches nothing.
Variant templates_variant();

/// `template <typename T> scale(T* values, int count)`.
std::string declaration_of(const OutlineKernel& kernel);

}  // namespace opforge::internal

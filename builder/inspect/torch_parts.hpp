#pragma once

#include <string_view>

// Knows the names in prelude/torch/, so that a kernel gets only the parts that it uses.

namespace opforge::internal {

struct HeaderPlan;
struct Reached;
struct TokenStream;

/// `at`, `c10` or `torch`.
bool is_torch_root(std::string_view name);
/// Whether the prelude has a namespace of this name within those.
bool is_torch_namespace(std::string_view name);
/// Whether the prelude declares it in one of those namespaces.
bool prelude_has_torch(std::string_view name);
/// Whether it is a macro or a function of PyTorch's that the prelude declares globally.
bool prelude_has_torch_global(std::string_view name);

/// For the `at` of `at::cuda::detail::TensorInfo`, the token of `TensorInfo`: the first name that
/// is not one of the prelude's namespaces, or else the last one.
std::size_t torch_member_at(const TokenStream& stream, std::size_t root);

void plan_torch(const TokenStream& stream, const Reached& reached, HeaderPlan& plan);

}  // namespace opforge::internal

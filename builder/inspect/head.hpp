#pragma once

#include "builder/inspect/declarations.hpp"

namespace opforge::internal {

/// Reads the one declaration that starts at `begin`, up to `limit` at most: what it declares, and
/// where it ends. Only the brackets of `declarations` are used.
Declaration read_declaration(const TokenStream& stream, const Declarations& declarations,
                             std::size_t begin, std::size_t limit);

bool is_enum(const TokenStream& stream, const Declaration& declaration);

/// Capitals, digits and underscores, and too long for a template parameter such as `T2`.
bool looks_like_macro(std::string_view name);

}  // namespace opforge::internal

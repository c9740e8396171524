#pragma once

#include <fmt/core.h>

#include <string>

namespace opforge::internal {

/// The type-erased half of `formatted`, so that fmt's implementation is compiled only once.
std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

template <typename... Args>
std::string formatted(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  // fmt 9 has only the conversion, and fmt 12 deprecates it.
  if constexpr (requires { pattern.get(); }) {
    return format_erased(pattern.get(), fmt::make_format_args(arguments...));
  } else {
    return format_erased(pattern, fmt::make_format_args(arguments...));
  }
}

}  // namespace opforge::internal

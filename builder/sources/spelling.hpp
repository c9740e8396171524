#pragma once

#include <string>
#include <string_view>

// A SourceSet's texts are part of request keys, and so never change their form. These make one fit
// for a compiler, with every line where it was.

namespace opforge::internal {

/// What stands before the directive's name in an `#include MACRO(...)` or an `#include_next`.
inline constexpr std::string_view unfollowed_mark =
    "error opforge cannot tell which file this reads: ";

/// Takes that mark off each `#include MACRO(...)`.
std::string with_macro_includes(std::string_view text);

/// NVRTC takes a name with a letter outside ASCII only as `\u03bb`, and it takes the byte 0xFF for
/// the end of the file. So those are escaped. Every other byte is passed through.
std::string spelled_for_nvrtc(std::string_view text);

}  // namespace opforge::internal

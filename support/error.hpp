#pragma once

#include <cerrno>
#include <string_view>
#include <system_error>

#include "opforge/error.hpp"
#include "support/format.hpp"

namespace opforge::internal {

template <typename... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<const Args&...> pattern,
                       const Args&... arguments) {
  throw Error(code, formatted<Args...>(pattern, arguments...));
}

/// Throws "cannot <action> <subject>: <the system's reason>".
[[noreturn]] inline void fail_io(std::string_view action, std::string_view subject,
                                 int reason = errno) {
  fail(ErrorCode::io, "cannot {} {}: {}", action, subject, std::generic_category().message(reason));
}

}  // namespace opforge::internal

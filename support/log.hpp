#pragma once

#include <string>
#include <string_view>

#include "support/format.hpp"

namespace opforge::internal {

/// Whether OPFORGE_LOG is `debug` or 1.
bool debug_enabled();

/// Writes a line to stderr in one call, so that lines of different ranks do not mix. What
/// would command a terminal is spelled out.
void write_log(std::string_view level, std::string_view message);

template <typename... Args>
void log_debug(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  if (debug_enabled()) {
    write_log("debug", formatted<Args...>(pattern, arguments...));
  }
}

/// Shows a topic's first warning. Later ones appear only in the debug log.
void warn_once(const std::string& topic, std::string_view message);

/// The same for what is no fault. The message is its own topic.
void note_once(const std::string& message);

void hide_warnings();

}  // namespace opforge::internal

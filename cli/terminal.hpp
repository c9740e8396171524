#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "support/text.hpp"

namespace opforge::internal {

enum class Colour : int { red = 31, green = 32, yellow = 33 };

/// For `print_line`. Coloured only if stdout is a terminal and NO_COLOR is not set.
std::string painted(std::string_view text, Colour colour);

/// Writes a line to stdout. Escape codes are spelled out, except for those of `painted`.
void print_line(std::string_view line);
/// Writes rows to stdout in aligned columns.
void print_table(const std::vector<Strings>& rows);
void print_error(std::string_view message);

/// Redraws a bar on stderr if that is a terminal, and erases it once all is done.
void show_progress(std::size_t done, std::size_t total);

}  // namespace opforge::internal

#include "cli/terminal.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "opforge/detail/printable.hpp"
#include "support/environment.hpp"
#include "support/format.hpp"
#include "support/hash.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

bool is_terminal(int descriptor) {
  return ::isatty(descriptor) != 0 && environment_text("TERM") != "dumb";
}

/// Stands for the escape character of our own colours until they are printed. No source can hold
/// it.
const std::string& own_escape() {
  static const std::string mark = random_name();
  return mark;
}

}  // namespace

std::string painted(std::string_view text, Colour colour) {
  if (!is_terminal(STDOUT_FILENO) || environment_text("NO_COLOR")) {
    return std::string(text);
  }
  return formatted("{0}[{1}m{2}{0}[0m", own_escape(), static_cast<int>(colour), text);
}

void print_line(std::string_view line) {
  const std::string shown = replace_all(detail::printable(line), own_escape(), "\033");
  std::fwrite(shown.data(), 1, shown.size(), stdout);
  std::fputc('\n', stdout);
}

void print_table(const std::vector<Strings>& rows) {
  std::vector<std::size_t> widths;
  for (const Strings& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  for (const Strings& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      line += formatted("{:{}}  ", row[column], std::max<std::size_t>(widths[column], 1));
    }
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

void print_error(std::string_view message) {
  std::fflush(stdout);
  write_log("error", message);
}

void show_progress(std::size_t done, std::size_t total) {
  if (!is_terminal(STDERR_FILENO) || debug_enabled() || total == 0) {
    return;
  }
  constexpr std::size_t width = 40;
  const std::string bar =
      formatted("[{:{}}] {}/{}", std::string(width * done / total, '#'), width, done, total);
  // The cursor goes back to the start, so that a warning overwrites the bar and does not trail it.
  const std::string line = (done < total ? bar : std::string(bar.size(), ' ')) + "\r";
  std::fputs(line.c_str(), stderr);
}

}  // namespace opforge::internal

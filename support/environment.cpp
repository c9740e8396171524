#include "support/environment.hpp"

#include <cstdlib>

#include "support/format.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

Path expand(const std::string& text) {
  const auto home = environment_text("HOME");
  const Path path = home && (text == "~" || text.starts_with("~/")) ? *home + text.substr(1) : text;
  std::error_code error;
  Path absolute = std::filesystem::absolute(path, error);
  return error ? path : absolute;
}

}  // namespace

std::optional<std::string> environment_text(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || trim(value).empty()) {
    return std::nullopt;
  }
  return value;
}

bool environment_flag(const char* name, bool fallback) {
  const auto text = environment_text(name);
  if (!text) {
    return fallback;
  }
  const std::string word = to_lower(trim(*text, " \t\r\n\"'"));
  if (word == "1" || word == "true" || word == "on" || word == "yes") {
    return true;
  }
  if (word == "0" || word == "false" || word == "off" || word == "no") {
    return false;
  }
  warn_once(name, formatted("ignoring {}={}: use 1 or 0.", name, quote(*text)));
  return fallback;
}

std::optional<Path> environment_path(const char* name) {
  const auto text = environment_text(name);
  return text ? std::optional(expand(*text)) : std::nullopt;
}

Paths environment_paths(const char* name) {
  Paths paths;
  for (const auto& text : split(environment_text(name).value_or(""), ":")) {
    paths.push_back(expand(text));
  }
  return paths;
}

std::optional<Path> prefix_on_path(const char* program) {
  for (const Path& folder : environment_paths("PATH")) {
    if (is_file(folder / program)) {
      return (folder / program).parent_path().parent_path();
    }
  }
  return std::nullopt;
}

Path system_root() {
  return environment_path("OPFORGE_TEST_SYSROOT").value_or("/");
}

}  // namespace opforge::internal

#include "support/environment.hpp"

#include <pwd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "support/format.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

constexpr auto npos = std::string_view::npos;

/// The last two are what a word processor or a web page makes of the first two.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> quotes = {
    {{"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}}};

/// Drops the blanks around the text, and a quote at its start together with its partner.
std::string unquoted(std::string_view text) {
  text = trim(text);
  for (const auto& [opening, closing] : quotes) {
    if (text.starts_with(opening)) {
      std::string rest(text.substr(opening.size()));
      if (const auto end = rest.find(closing); end != npos) {
        rest.erase(end, closing.size());
      }
      return unquoted(rest);
    }
  }
  return std::string(text);
}

/// The value of `~` or `~user`.
std::optional<std::string> home_of(const std::string& user) {
  if (user.empty()) {
    return environment_text("HOME");
  }
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> room{};
  ::getpwnam_r(user.c_str(), &entry, room.data(), room.size(), &found);
  return found == nullptr ? std::nullopt : std::optional<std::string>(entry.pw_dir);
}

/// The `$NAME` or `${NAME}` at the start of the text; just the `$` if it is neither.
std::string_view reference_at(std::string_view text) {
  if (text.starts_with("${")) {
    return text.substr(0, std::min(text.find('}'), text.size()) + 1);
  }
  return {text.begin(), std::find_if_not(text.begin() + 1, text.end(), is_identifier_character)};
}

struct Expansion {
  std::string text;
  /// The first part that has no value, and so stays as it is.
  std::string unknown;
};

Expansion expand(std::string_view rest) {
  Expansion result;
  const auto replace = [&](std::string_view part, const std::optional<std::string>& value) {
    result.text += value.value_or(std::string(part));
    if (!value && result.unknown.empty()) {
      result.unknown = part == "$" ? rest : part;
    }
    rest.remove_prefix(part.size());
  };
  if (rest.starts_with('~')) {
    const std::string_view part = rest.substr(0, rest.find('/'));
    replace(part, home_of(std::string(part.substr(1))));
  }
  for (auto at = rest.find('$'); at != npos; at = rest.find('$')) {
    result.text += rest.substr(0, at);
    rest.remove_prefix(at);
    const std::string_view part = reference_at(rest);
    replace(part, environment_text(std::string(trim(part, "${}")).c_str()));
  }
  result.text += rest;
  return result;
}

std::optional<Path> path_in(const char* name, const std::string& written, bool warns) {
  const auto [text, unknown] = expand(unquoted(written));
  if ((text != written || !unknown.empty()) && written.starts_with('/') && status_of(written)) {
    return written;
  }
  const bool has_no_start = !unknown.empty() && text.starts_with(unknown);
  if (warns && !unknown.empty()) {
    warn_once(name, formatted("{} has {}, which was not expanded and has no value here. {}.", name,
                              quote(unknown),
                              has_no_start ? "That path is ignored" : "It is taken as written"));
  }
  if (text.empty() || has_no_start) {
    return std::nullopt;
  }
  std::error_code error;
  Path absolute = std::filesystem::absolute(text, error);
  return error ? Path(text) : absolute;
}

std::string as_written(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

std::optional<std::string> environment_text(const char* name) {
  std::string text = unquoted(as_written(name));
  return text.empty() ? std::nullopt : std::optional(std::move(text));
}

std::optional<std::string> environment_secret(const char* name) {
  if (!environment_text(name)) {
    return std::nullopt;
  }
  // A file that a secret is read from often ends in a line break.
  std::string secret(trim(as_written(name)));
  const bool is_quoted = secret != unquoted(secret);
  if (is_quoted || secret.starts_with('$')) {
    warn_once(name, formatted("{} begins with a {}, which no shell has taken away. It counts as "
                              "part of the secret.",
                              name, is_quoted ? "quote" : "$"));
  }
  return secret;
}

std::optional<bool> parse_flag(std::string_view text) {
  const std::string word = to_lower(text);
  const auto is_among = [&](std::string_view words) {
    return std::ranges::count(split(words, " "), word) > 0;
  };
  if (is_among("1 true t on yes y")) {
    return true;
  }
  return is_among("0 false f off no n") ? std::optional(false) : std::nullopt;
}

bool environment_flag(const char* name, bool fallback) {
  const auto text = environment_text(name);
  const auto flag = text ? parse_flag(*text) : fallback;
  if (text && !flag) {
    warn_once(name, formatted("ignoring {}={}: use 1 or 0.", name, quote(*text)));
  }
  return flag.value_or(fallback);
}

std::optional<Path> environment_path(const char* name) {
  return path_in(name, as_written(name), /*warns=*/true);
}

Paths environment_paths(const char* name) {
  // Other programs' lists have words of their own, such as the loader's $ORIGIN.
  const bool is_ours = std::string_view(name).starts_with("OPFORGE_");
  Paths paths;
  for (const auto& text : split(environment_text(name).value_or(""), ":")) {
    if (auto path = path_in(name, text, is_ours)) {
      paths.push_back(std::move(*path));
    }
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

#include "builder/generate/feature_macros.hpp"

#include <algorithm>
#include <ranges>

namespace opforge::internal {
namespace {

constexpr std::string_view stem = "OPFORGE_HAS_";

static_assert(std::ranges::all_of(all_features, [](const FeatureInfo& info) {
  return info.macro.starts_with(stem);
}));

bool has_word(std::string_view text, std::string_view word) {
  for (auto at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    const std::size_t end = at + word.size();
    if ((at == 0 || !is_identifier_character(text[at - 1])) &&
        (end == text.size() || !is_identifier_character(text[end]))) {
      return true;
    }
  }
  return false;
}

bool is_named(std::string_view macro, const MacroUsers& users) {
  std::vector<std::string_view> texts = {users.entry};
  std::ranges::copy(users.files | std::views::values, std::back_inserter(texts));
  for (const std::string_view option : users.options) {
    if (option.starts_with("-D")) {
      texts.push_back(option.substr(option.find('=') + 1));
    }
  }
  const auto occurs = [&](std::string_view word) {
    return std::ranges::any_of(texts, [&](std::string_view text) { return has_word(text, word); });
  };
  const auto pastes = [](std::string_view text) {
    return text.find("##") != std::string_view::npos;
  };
  return occurs(macro) ||
         (occurs(stem) && occurs(macro.substr(stem.size())) && std::ranges::any_of(texts, pastes));
}

bool is_set_by_caller(std::string_view macro, const Strings& options) {
  return std::ranges::any_of(options, [&](std::string_view option) {
    return (option.starts_with("-D") || option.starts_with("-U")) &&
           option.substr(0, option.find('=')).substr(2) == macro;
  });
}

}  // namespace

std::vector<FeatureMacro> feature_macros(const Target& target, const MacroUsers& users,
                                         std::span<const FeatureInfo> features) {
  std::vector<FeatureMacro> macros;
  for (std::size_t index = 0; index < features.size(); ++index) {
    const FeatureInfo& info = features[index];
    if (index < universal_features ||
        (is_named(info.macro, users) && !is_set_by_caller(info.macro, users.options))) {
      macros.push_back({info.macro, target.has(info)});
    }
  }
  return macros;
}

}  // namespace opforge::internal

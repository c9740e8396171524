#include "builder/sources/macro_expansion.hpp"

#include <algorithm>
#include <map>
#include <optional>

namespace opforge::internal {
namespace {

using Tokens = Strings;
using Choices = std::vector<Tokens>;

/// Any run of blanks is one token, a space.
Tokens tokens_of(std::string_view text) {
  Tokens tokens;
  for (text = trim(text); !text.empty();) {
    std::size_t size = std::ranges::find_if_not(text, is_identifier_character) - text.begin();
    if (text.starts_with('"')) {
      size = std::min(text.find('"', 1), text.size() - 1) + 1;
    } else if (size == 0) {
      size = text.starts_with("##") ? 2 : 1;
    }
    if (!trim(text.substr(0, size)).empty()) {
      tokens.emplace_back(text.substr(0, size));
    } else if (tokens.back() != " ") {
      tokens.emplace_back(" ");
    }
    text.remove_prefix(size);
  }
  return tokens;
}

struct Call {
  Strings arguments;
  std::size_t end = 0;
};

/// The arguments in the parentheses that start at `open`, if there are any.
std::optional<Call> call_at(const Tokens& tokens, std::size_t open) {
  if (open >= tokens.size() || tokens[open] != "(") {
    return std::nullopt;
  }
  Call call{.arguments = {""}};
  int depth = 0;
  for (std::size_t at = open + 1; at < tokens.size(); ++at) {
    depth += tokens[at] == "(" ? 1 : 0;
    if (tokens[at] == ")" && depth-- == 0) {
      std::ranges::transform(call.arguments, call.arguments.begin(),
                             [](const std::string& each) { return std::string(trim(each)); });
      call.end = at + 1;
      return call;
    }
    if (tokens[at] == "," && depth == 0) {
      call.arguments.emplace_back();
    } else {
      call.arguments.back() += tokens[at];
    }
  }
  return std::nullopt;
}

class Expander {
 public:
  explicit Expander(const Strings& definitions) {
    for (const std::string_view definition : definitions) {
      const auto* name_end = std::ranges::find_if_not(definition, is_identifier_character);
      macros_.emplace(std::string_view(definition.begin(), name_end), definition);
    }
  }

  /// The tokens before `from` are final.
  Choices expand(const Tokens& tokens, std::size_t from, int depth) {
    while (from < tokens.size() && !macros_.contains(tokens[from])) {
      ++from;
    }
    if (from == tokens.size() || depth > deepest || tokens.size() > longest) {
      return {tokens};
    }
    Choices choices;
    const auto [first, last] = macros_.equal_range(tokens[from]);
    for (auto macro = first; macro != last && steps_++ < most_steps; ++macro) {
      for (const Tokens& replaced : replace(tokens, from, tokens_of(macro->second), depth)) {
        std::ranges::move(expand(replaced, from, depth + 1), std::back_inserter(choices));
      }
    }
    // It may be no macro at all, in the branches that a compile takes.
    if (steps_++ < most_steps) {
      std::ranges::move(expand(tokens, from + 1, depth + 1), std::back_inserter(choices));
    }
    return choices;
  }

 private:
  static constexpr int deepest = 32;
  static constexpr std::size_t longest = 256;
  static constexpr int most_steps = 4096;

  /// Each way to replace the use of a macro that starts at `use`.
  Choices replace(const Tokens& tokens, std::size_t use, const Tokens& macro, int depth) {
    const auto parameters = call_at(macro, 1);
    const bool spaced = use + 1 < tokens.size() && tokens[use + 1] == " ";
    const auto call = parameters ? call_at(tokens, use + (spaced ? 2 : 1)) : Call{.end = use + 1};
    const Strings names = parameters.value_or(Call{}).arguments;
    if (!call || call->arguments.size() != names.size()) {
      return {};
    }
    const auto body_start = static_cast<std::ptrdiff_t>(parameters ? parameters->end : 1);
    const Tokens body = tokens_of(join({macro.begin() + body_start, macro.end()}, ""));
    Choices choices;
    for (const std::string& text : substitute(body, names, call->arguments, depth)) {
      Tokens& whole = choices.emplace_back(tokens.begin(), tokens.begin() + use);
      std::ranges::move(tokens_of(text), std::back_inserter(whole));
      whole.insert(whole.end(), tokens.begin() + call->end, tokens.end());
    }
    return choices;
  }

  Strings substitute(Tokens body, const Strings& names, const Strings& arguments, int depth) {
    const auto is_operator = [&](std::size_t at) {
      return at < body.size() && body[at].starts_with('#');
    };
    for (std::size_t at = body.size(); at-- > 0;) {
      if (body[at] == " " &&
          (is_operator(at - 1) || (is_operator(at + 1) && body[at + 1] != "#"))) {
        body.erase(body.begin() + at);
      }
    }
    Strings texts = {""};
    for (std::size_t at = 0; at < body.size(); ++at) {
      const auto name = std::ranges::find(names, body[at]);
      std::string word = name == names.end() ? body[at] : arguments[name - names.begin()];
      if (name == names.end() && word == "__VA_ARGS__" && !arguments.empty()) {
        word = arguments.back();
      }
      Strings forms = {is_operator(at) ? "" : word};
      if (at > 0 && body[at - 1] == "#") {
        forms = {'"' + word + '"'};
      } else if (word != body[at] && !is_operator(at - 1) && !is_operator(at + 1)) {
        forms.clear();
        for (const Tokens& form : expand(tokens_of(word), 0, depth + 1)) {
          forms.push_back(join(form, ""));
        }
      }
      texts = continued(texts, forms);
    }
    return texts;
  }

  static Strings continued(const Strings& starts, const Strings& ends) {
    constexpr std::size_t most_texts = 64;
    constexpr std::size_t longest_text = 4096;
    Strings texts;
    for (const std::string& start : starts) {
      for (const std::string& end : ends) {
        if (texts.size() < most_texts && start.size() + end.size() <= longest_text) {
          texts.push_back(start + end);
        }
      }
    }
    return texts;
  }

  std::multimap<std::string_view, std::string_view> macros_;
  int steps_ = 0;
};

}  // namespace

std::set<std::string> expansions_of(std::string_view text, const Strings& definitions) {
  std::set<std::string> texts;
  for (const Tokens& tokens : Expander(definitions).expand(tokens_of(text), 0, 0)) {
    texts.emplace(trim(join(tokens, "")));
  }
  return texts;
}

}  // namespace opforge::internal

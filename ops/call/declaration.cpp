#include "ops/call/declaration.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "support/error.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

// In the order of their enums.
constexpr std::array<std::string_view, 7> element_names = {"fp32", "fp16",  "bf16", "int64",
                                                           "int8", "uint8", "int32"};
constexpr std::array<std::string_view, 4> memory_names = {"packed", "unaligned", "rows", "strided"};

/// Reads `T[batch 3*width] rows`.
class RuleReader {
 public:
  RuleReader(Declaration& function, Parameter& parameter)
      : function_(function), parameter_(parameter), rule_(parameter.rule) {}

  void read(std::string_view text) {
    const std::size_t open = text.find('[');
    const std::size_t close = text.find(']');
    if (open == std::string_view::npos || close == std::string_view::npos || close < open) {
      refuse("has no shape in brackets");
    }
    read_type(trim(text.substr(0, open)));
    for (const std::string& word : split(text.substr(close + 1), " ")) {
      read_option(word);
    }
    const std::string_view shape = text.substr(open + 1, close - open - 1);
    rule_.has_shape = shape != "...";
    for (const std::string& word : split(rule_.has_shape ? shape : "", " ")) {
      rule_.shape.push_back(dimension(word));
    }
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const {
    fail(ErrorCode::invalid_op, "the parameter {} of {} {}", parameter_.name, function_.name,
         reason);
  }

  void read_type(std::string_view text) {
    rule_.shares_type = text == "T";
    const bool is_float = rule_.shares_type || text == "float";
    for (const std::string& name : split(is_float ? "fp32|fp16|bf16" : text, "|")) {
      const auto* found = std::ranges::find(element_names, name);
      if (found == element_names.end()) {
        refuse("has the unknown type " + name);
      }
      rule_.elements.push_back(static_cast<Element>(found - element_names.begin()));
    }
    if (rule_.elements.empty()) {
      refuse("has no type");
    }
  }

  void read_option(const std::string& word) {
    if (const auto* found = std::ranges::find(memory_names, word); found != memory_names.end()) {
      rule_.memory = static_cast<Memory>(found - memory_names.begin());
    } else if (word == "broadcast") {
      rule_.broadcasts = true;
    } else if (word == "host") {
      rule_.on_host = true;
    } else {
      refuse("has the unknown option " + word);
    }
  }

  Dimension dimension(std::string_view word) {
    Dimension found;
    const char* rest = std::from_chars(word.begin(), word.end(), found.factor).ptr;
    if (rest == word.end()) {
      return found;
    }
    const std::string name(rest + (*rest == '*' ? 1 : 0), word.end());
    Strings& sizes = function_.sizes;
    found.size = static_cast<int>(std::ranges::find(sizes, name) - sizes.begin());
    if (found.size == std::ssize(sizes)) {
      // Its first tensor gives a size its value.
      if (parameter_.is_result() || parameter_.optional || rule_.broadcasts || found.factor != 1) {
        refuse("uses the size " + name + ", which no earlier argument gives");
      }
      sizes.push_back(name);
    }
    return found;
  }

  Declaration& function_;
  const Parameter& parameter_;
  TensorRule& rule_;
};

}  // namespace

void Declaration::add(Parameter parameter, std::string_view text) {
  const std::size_t colon = std::min(text.find(':'), text.size());
  parameter.optional = text.substr(0, colon).ends_with('?');
  parameter.name = text.substr(0, colon - (parameter.optional ? 1 : 0));
  if (parameter.kind == Parameter::Kind::tensor) {
    RuleReader(*this, parameter).read(text.substr(std::min(colon + 1, text.size())));
  }
  if (!parameter.is_result() && argument_count++ != parameters.size()) {
    fail(ErrorCode::invalid_op, "the argument {} of {} follows a result", parameter.name, name);
  }
  parameters.push_back(std::move(parameter));
}

}  // namespace opforge::internal

#include "builder/inspect/head.hpp"

#include <algorithm>

namespace opforge::internal {
namespace {

using Kind = Declaration::Kind;

/// Words whose parentheses are not a function's.
constexpr std::string_view attributes =
    " __attribute__ __declspec __align__ __builtin_align__ alignas decltype __typeof__ typeof "
    "noexcept requires explicit sizeof asm __asm__ __launch_bounds__ __cluster_dims__ __maxnreg__ "
    "__block_size__ ";

class HeadReader {
 public:
  HeadReader(const TokenStream& stream, const Declarations& all, std::size_t begin)
      : stream_(stream), all_(all), result_{.begin = begin}, at_(begin) {}

  Declaration read(std::size_t limit) {
    while (at_ < limit && !ended_) {
      step();
    }
    result_.end = std::min(at_, limit);
    result_.body = std::min(result_.body, result_.end);
    result_.parameters = parameters_;
    classify();
    return std::move(result_);
  }

 private:
  [[nodiscard]] std::string_view text(std::size_t index) const { return stream_.text(index); }
  [[nodiscard]] std::size_t after(std::size_t bracket) const { return all_.partner[bracket] + 1; }
  /// Whether what is being declared is still to be named.
  [[nodiscard]] bool in_head() const { return !assigned_ && parameters_ == nowhere; }

  void step() {
    const std::string_view word = text(at_);
    if (word == "(") {
      read_parentheses();
    } else if (word == "{") {
      read_braces();
    } else if (word == "[") {
      at_ = after(at_);
    } else if (word == "template" && in_head()) {
      read_template();
    } else if (word == "operator" && in_head()) {
      read_operator();
    } else if (stream_.is_identifier(at_)) {
      note_specifier(word);
      read_name();
    } else {
      note_specifier(word);
      note_punctuation(word);
      ++at_;
    }
  }

  void note_specifier(std::string_view word) {
    if (!in_head()) {
      result_.is_defaulted |= is_among(word, " default delete ") && text(at_ - 1) == "=";
      result_.is_virtual |= word == "override";
      return;
    }
    result_.is_kernel |= word == "__global__";
    result_.on_device |= is_among(
        word, " __device__ __constant__ __managed__ __shared__ C10_DEVICE C10_HOST_DEVICE ");
    result_.is_shared |= word == "__shared__";
    result_.is_constexpr |= is_among(word, " constexpr consteval ");
    result_.is_const = word == "const" || (result_.is_const && word != "*");
    result_.is_static |= word == "static";
    result_.is_friend |= word == "friend";
    result_.is_virtual |= word == "virtual";
    is_alias_ |= is_among(word, " typedef using namespace concept ");
    if (is_among(word, " struct class union enum ") && class_key_ == nowhere) {
      class_key_ = at_;
    }
  }

  void note_punctuation(std::string_view word) {
    if (word == ";") {
      ended_ = true;
    } else if (word == "=") {
      assigned_ = true;
    } else if (word == "," && parameters_ == nowhere) {
      assigned_ = false;
    } else if (word == ":" && in_class_head()) {
      in_bases_ = true;
    } else if (word == ":" && parameters_ != nowhere) {
      in_initializers_ = true;
    }
  }

  [[nodiscard]] bool in_class_head() const {
    return class_key_ != nowhere && result_.body == nowhere && in_head();
  }

  void read_template() {
    if (text(at_ + 1) != "<") {
      is_instantiation_ |= text(at_ - 1) != "::";
      ++at_;
      return;
    }
    result_.is_template = true;
    result_.is_specialization = text(at_ + 2) == ">";
    std::size_t next = after_angles(stream_, all_, at_ + 1);
    // As in `template <int N, bool Small = N < 4>`, where the second `<` opens nothing.
    for (std::size_t at = at_; next == nowhere && !is_among(text(at), " ; { "); ++at) {
      next = text(at) == ">" || text(at).empty() ? at + 1 : nowhere;
    }
    at_ = next == nowhere ? at_ + 2 : next;
  }

  void read_operator() {
    result_.is_special = true;
    name_it(at_);
    at_ += text(at_ + 1) == "(" ? 3 : 1;
    while (!text(at_).empty() && !is_among(text(at_), " ( ; ")) {
      ++at_;
    }
    if (text(at_) == "(") {
      parameters_ = at_;
      at_ = after(at_);
    }
  }

  void read_name() {
    const std::size_t name = at_++;
    const std::size_t next = text(at_) == "<" ? after_angles(stream_, all_, at_) : nowhere;
    at_ = next == nowhere ? at_ : next;
    if (!in_head() || in_bases_ || text(name) == "final") {
      return;
    }
    if (text(at_) == "::") {
      qualifier_ = name;
      return;
    }
    last_name_ = name;
    const bool then_attribute = is_among(text(at_), " __attribute__ __align__ alignas final ");
    if (is_among(text(at_), " , ; = [ { : ") || (then_attribute && !text(name).starts_with("__"))) {
      result_.is_specialization |= next != nowhere && result_.is_template;
      name_it(name);
    }
  }

  void name_it(std::size_t name) {
    result_.names.push_back(text(name));
    result_.has_storage |= result_.body != nowhere && !is_alias_;
    if (result_.name_at != nowhere) {
      return;
    }
    result_.name_at = name;
    const bool destructor = text(name - 1) == "~";
    if (text(destructor ? name - 2 : name - 1) == "::" && qualifier_ != nowhere) {
      result_.owner = text(qualifier_);
    }
    result_.is_special |= destructor || result_.owner == text(name);
  }

  void read_parentheses() {
    const std::size_t open = std::exchange(at_, after(at_));
    if (in_head() && text(open - 1) == "__attribute__") {
      result_.is_kernel |= text(open + 2) == "global";
      result_.on_device |= text(open + 2) == "device";
    }
    if (!in_head() || in_bases_ || is_among(text(open - 1), attributes)) {
      return;
    }
    const bool named = stream_.is_identifier(at_ - 2) || text(at_ - 2) == "]";
    if (named && is_among(text(at_), " ( [ ") && is_among(text(open + 1), " * & ")) {
      // As in `float (*name)(float)`.
      std::size_t name = open;
      while (name < at_ && (!stream_.is_identifier(name) || text(name) == "__restrict__")) {
        ++name;
      }
      name_it(name);
      assigned_ = true;
      return;
    }
    if (at_ == open + 3 && stream_.is_identifier(open + 1) && text(at_) == "(" &&
        !looks_like_macro(text(open - 1))) {
      // As in `int (max)(int, int)`.
      name_it(open + 1);
      parameters_ = at_;
      return;
    }
    if (last_name_ == nowhere || (last_name_ != open - 1 && !text(open - 1).starts_with('>'))) {
      return;
    }
    // As in `SOME_ATTRIBUTE(4) void name()`.
    const bool more_follows = !text(at_).empty() && is_identifier(text(at_)) &&
                              !is_among(text(at_), " const noexcept override try requires ");
    if (more_follows && looks_like_macro(text(last_name_))) {
      return;
    }
    result_.names.clear();
    result_.name_at = nowhere;
    name_it(last_name_);
    if (stream_.tokens[open + 1].kind == Token::Kind::literal || text(open + 1) == "-") {
      assigned_ = true;  // As in `const int size(4)`.
    } else {
      parameters_ = open;
    }
  }

  void read_braces() {
    const std::size_t open = at_;
    const bool requirement =
        text(open - 1) == "requires" ||
        (text(open - 1) == ")" && text(all_.partner[open - 1] - 1) == "requires" &&
         text(all_.partner[open - 1] - 2) == "requires");
    const bool initializer = in_initializers_ && !is_among(text(open - 1), " ) } ... ");
    // `struct Point p{}` has two names after the key, and is a variable.
    const std::size_t name = result_.name_at;
    const bool has_two_names =
        name != nowhere && name > class_key_ + 1 && stream_.is_identifier(name - 1) &&
        !looks_like_macro(text(name - 1)) && !text(name - 1).starts_with("__");
    const bool defines_class = in_class_head() && !has_two_names;
    at_ = after(open);
    if (defines_class) {
      result_.body = open;
      in_bases_ = false;
    } else if (!assigned_ && !requirement && !initializer &&
               (parameters_ != nowhere || text(open - 1) == ")")) {
      result_.body = std::min(result_.body, open);
      has_code_ = true;
      ended_ = text(at_) != "catch";
    }
  }

  void classify() {
    const std::size_t begin = result_.begin;
    if (text(begin) == "static_assert") {
      result_.kind = Kind::assertion;
    } else if (text(begin) == "using" && text(begin + 1) == "namespace") {
      result_.kind = Kind::using_directive;
    } else if (is_instantiation_) {
      result_.kind = Kind::instantiation;
    } else if (class_key_ != nowhere && !has_code_ &&
               (result_.body < result_.end || is_forward_declaration())) {
      result_.kind = Kind::type;
      add_enumerators();
      return;
    } else if (is_alias_) {
      result_.kind = Kind::alias;
      result_.owner = {};
      return;
    } else if (!result_.names.empty()) {
      result_.kind = parameters_ != nowhere ? Kind::function : Kind::variable;
      return;
    } else {
      result_.kind = Kind::unknown;
    }
    result_.names.clear();
  }

  [[nodiscard]] bool is_forward_declaration() const {
    return parameters_ == nowhere && !is_alias_ && result_.name_at != nowhere &&
           is_among(text(result_.name_at - 1), " struct class union enum ");
  }

  void add_enumerators() {
    result_.has_storage |= result_.names.empty();
    if (text(class_key_) != "enum" || result_.body == result_.end) {
      return;
    }
    for (std::size_t at = result_.body + 1; at < all_.partner[result_.body]; ++at) {
      if (stream_.is_identifier(at) && is_among(text(at - 1), " { , ")) {
        result_.names.push_back(text(at));
      }
    }
  }

  const TokenStream& stream_;
  const Declarations& all_;
  Declaration result_;
  std::size_t at_;
  /// Tokens met so far: `struct` or its like, a function's `(`, a name, and a name before `::`.
  std::size_t class_key_ = nowhere;
  std::size_t parameters_ = nowhere;
  std::size_t last_name_ = nowhere;
  std::size_t qualifier_ = nowhere;
  bool assigned_ = false;
  bool in_bases_ = false;
  bool in_initializers_ = false;
  bool is_alias_ = false;
  bool is_instantiation_ = false;
  bool has_code_ = false;
  bool ended_ = false;
};

}  // namespace

Declaration read_declaration(const TokenStream& stream, const Declarations& declarations,
                             std::size_t begin, std::size_t limit) {
  return HeadReader(stream, declarations, begin).read(limit);
}

bool is_enum(const TokenStream& stream, const Declaration& declaration) {
  return std::any_of(stream.tokens.begin() + declaration.begin,
                     stream.tokens.begin() + declaration.body,
                     [](const Token& token) { return token.text == "enum"; });
}

bool looks_like_macro(std::string_view name) {
  return name.size() > 2 && is_identifier(name) &&
         std::ranges::none_of(name, [](char letter) { return letter >= 'a' && letter <= 'z'; });
}

}  // namespace opforge::internal

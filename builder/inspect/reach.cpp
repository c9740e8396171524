// Program::reach: the rules for what a kernel needs.

#include <algorithm>

#include "builder/inspect/headers.hpp"
#include "builder/inspect/program.hpp"
#include "builder/inspect/torch_parts.hpp"

namespace opforge::internal {
namespace {

using Kind = Declaration::Kind;

/// Members that a library may use, where the source does not name them.
constexpr std::string_view protocol_members =
    " type value value_type difference_type pointer reference iterator_category begin end get ";

}  // namespace

class Program::Walk {
 public:
  Walk(const Program& program, Depth depth)
      : program_(program),
        stream_(program.stream_),
        list_(program.declarations_.list),
        depth_(depth),
        result_{.kept = std::vector<bool>(list_.size())} {}

  Reached run(const std::vector<std::size_t>& roots, std::string_view expression) {
    mention_words(expression);
    for (const std::size_t root : roots) {
      keep(root);
    }
    // What is used mostly comes earlier, so a pass from the end finds nearly all of it.
    for (bool grew = true; grew;) {
      grew = false;
      for (std::size_t index = list_.size(); index-- > 0;) {
        if (!result_.kept[index] && is_needed(list_[index])) {
          keep(index);
          grew = true;
        }
      }
    }
    for (const std::string_view name : plain_) {
      if (!program_.by_name_.contains(name)) {
        result_.undeclared.insert(name);
      }
    }
    if (uses_std_) {
      result_.of_std.insert(plain_.begin(), plain_.end());
    }
    if (unpacks_ && result_.of_std.contains("array")) {
      result_.of_std.insert("tuple_size");
    }
    if (uses_torch_) {
      result_.of_torch.insert(result_.undeclared.begin(), result_.undeclared.end());
    }
    result_.named = std::move(plain_);
    return std::move(result_);
  }

 private:
  void mention_words(std::string_view text) {
    std::string_view before;
    for (std::size_t at = 0; at < text.size(); ++at) {
      const std::size_t begin = at;
      while (at < text.size() && is_identifier_character(text[at])) {
        ++at;
      }
      if (at > begin) {
        const std::string_view word = text.substr(begin, at - begin);
        const bool qualifies = text.substr(at).starts_with("::");
        mention(word, before, qualifies);
        if (!is_torch_root(before) || !is_torch_namespace(word)) {
          before = word;
        }
        before = qualifies ? before : "";
      }
    }
  }

  void mention(std::string_view name, std::string_view qualifier, bool qualifies) {
    plain_.insert(name);
    if (is_torch_root(qualifier)) {
      result_.of_torch.insert(name);
      if (is_torch_namespace(name)) {
        return;  // `at::cuda` is not CCCL's namespace.
      }
    }
    (qualifies ? result_.qualifiers : as_value_).insert(name);
    if (qualifier == "std") {
      result_.of_std.insert(name);
    }
  }

  void keep(std::size_t index) {
    const Declaration& declaration = list_[index];
    result_.kept[index] = true;
    uses_torch_ |= is_torch_root(outermost_of(declaration.scope));
    const bool head_only = depth_ == Depth::signatures && declaration.kind == Kind::function &&
                           !declaration.is_constexpr;
    for (std::size_t at = declaration.begin; at < (head_only ? declaration.body : declaration.end);
         ++at) {
      // Clang works out the default arguments that it can, for launches that leave them out.
      const bool is_read = depth_ == Depth::signatures || !stream_.tokens[at].is_for_host;
      if (program_.declarations_.of_token[at] == index && stream_.is_identifier(at) && is_read) {
        mention_token(declaration, at);
      }
      unpacks_ |= stream_.text(at) == "auto" && program_.declarations_.of_token[at] == index &&
                  starts_binding(at);
    }
  }

  /// As in `auto const& [first, second]`.
  [[nodiscard]] bool starts_binding(std::size_t at) const {
    while (is_among(stream_.text(at), " auto const & && ")) {
      ++at;
    }
    return stream_.text(at) == "[";
  }

  void mention_token(const Declaration& declaration, std::size_t at) {
    const std::string_view name = stream_.text(at);
    const std::string_view before = stream_.text(at - 1);
    if (before == "." || before == "->") {
      members_.insert(name);
      // The arrow may be that of a return type.
      if (before == "." || stream_.text(at - 2) != ")") {
        return;
      }
    }
    const bool is_opened = before == "namespace" && stream_.text(at - 2) == "using";
    if (is_opened) {
      result_.opened.insert(name);
    }
    if (at == declaration.name_at && declaration.kind != Kind::using_directive &&
        (declaration.kind != Kind::alias || before != "::")) {
      (declaration.parent == nowhere ? plain_ : members_).insert(name);
      return;
    }
    mention(name, qualifier_of(at),
            stream_.text(at + 1) == "::" || (before == "=" && stream_.text(at - 3) == "namespace"));
    uses_std_ |= before == "namespace" && name == "std";
    uses_torch_ |= is_opened && is_torch_root(name);
    // As in `using namespace ::at` and `namespace cuda = at::cuda`.
    uses_torch_ |= is_torch_root(name) && stream_.text(torch_member_at(stream_, at) + 1) == ";" &&
                   (stream_.text(at - 2) == "namespace" || stream_.text(at - 3) == "namespace");
  }

  /// `std`, or PyTorch's outermost namespace, if the name is written as a member of that.
  [[nodiscard]] std::string_view qualifier_of(std::size_t at) const {
    if (stream_.text(at - 1) != "::") {
      return "";
    }
    if (stream_.text(at - 2) == "std") {
      return stream_.text(at - 3) == "::" && stream_.text(at - 4) == "cuda" ? "" : "std";
    }
    std::size_t outer = at - 2;
    while (is_torch_namespace(stream_.text(outer)) && stream_.text(outer - 1) == "::") {
      outer -= 2;
    }
    return is_torch_root(stream_.text(outer)) ? stream_.text(outer) : "";
  }

  static std::string_view outermost_of(std::string_view scope) {
    return scope.substr(0, scope.find(':'));
  }

  [[nodiscard]] bool is_mentioned(const Declaration& declaration) const {
    const bool is_member =
        declaration.parent != nowhere || program_.classes_.contains(declaration.owner);
    return std::ranges::any_of(declaration.names, [&](std::string_view name) {
      return plain_.contains(name) ||
             (is_member && (members_.contains(name) || is_among(name, protocol_members))) ||
             (declaration.kind == Kind::function && is_among(name, " begin end ") &&
              concerns_reached(declaration));
    });
  }

  /// Whether its head names no class of the source, or one that is reached.
  [[nodiscard]] bool concerns_reached(const Declaration& declaration) const {
    bool names_class = false;
    for (std::size_t at = declaration.begin; at < declaration.body; ++at) {
      if (at != declaration.name_at && program_.classes_.contains(stream_.text(at))) {
        names_class = true;
        if (plain_.contains(stream_.text(at))) {
          return true;
        }
      }
    }
    return !names_class;
  }

  [[nodiscard]] bool has_foreign_head(const Declaration& declaration) const {
    return program_.is_foreign(declaration.begin, declaration.body);
  }

  [[nodiscard]] bool is_needed(const Declaration& declaration) const {
    if ((declaration.is_kernel && !declaration.is_friend) ||
        (declaration.parent != nowhere && !result_.kept[declaration.parent]) ||
        (program_.classes_.contains(declaration.owner) && !plain_.contains(declaration.owner))) {
      return false;
    }
    switch (declaration.kind) {
      case Kind::function:
        return is_function_needed(declaration);
      case Kind::variable:
        return is_variable_needed(declaration);
      case Kind::type:
        return is_type_needed(declaration);
      case Kind::alias:
        return is_alias_needed(declaration);
      case Kind::using_directive:
        return is_known_namespace(declaration);
      case Kind::assertion:
        return is_assertion_needed(declaration);
      case Kind::unknown:
        // Such as `int : 24;`. Whatever it is, the class's layout may depend on it.
        return declaration.parent != nowhere && stream_.text(declaration.end - 1) == ";";
      default:
        return false;
    }
  }

  [[nodiscard]] bool is_function_needed(const Declaration& declaration) const {
    // A function with no body may serve `decltype` and `sizeof`.
    const bool is_only_declared =
        declaration.body == declaration.end &&
        (declaration.is_template ||
         program_.unevaluated_.contains(stream_.text(declaration.name_at)));
    const bool usable = declaration.on_device || declaration.is_kernel ||
                        declaration.is_constexpr || declaration.is_defaulted || is_only_declared;
    if (!usable) {
      return false;
    }
    const bool unnamed_use = declaration.parent != nowhere
                                 ? declaration.is_special || declaration.is_virtual ||
                                       (depth_ == Depth::classes && declaration.on_device) ||
                                       extends_library(list_[declaration.parent])
                                 : declaration.is_special && concerns_reached(declaration);
    return (unnamed_use || (!declaration.is_special && is_mentioned(declaration))) &&
           !has_foreign_head(declaration);
  }

  [[nodiscard]] bool is_variable_needed(const Declaration& declaration) const {
    if (Program::is_data_member(declaration)) {
      // A class for the host may still lend its constants and types to a kernel.
      const std::string_view owner = stream_.text(list_[declaration.parent].name_at);
      return !program_.host_classes_.contains(declaration.parent) || as_value_.contains(owner);
    }
    const bool named = is_mentioned(declaration) || (declaration.parent != nowhere &&
                                                     extends_library(list_[declaration.parent]));
    return named &&
           (declaration.on_device || (declaration.is_constexpr && !has_foreign_head(declaration)) ||
            (declaration.is_const &&
             (declaration.parent != nowhere ? !has_foreign_head(declaration)
                                            : program_.is_constant(declaration))));
  }

  [[nodiscard]] bool is_type_needed(const Declaration& declaration) const {
    if (declaration.parent != nowhere && declaration.has_storage) {
      return true;
    }
    // Of two classes with one name, a kernel means the one that it can use.
    if (program_.host_classes_.contains(&declaration - list_.data()) &&
        !program_.is_host_class(stream_.text(declaration.name_at))) {
      return false;
    }
    if (!declaration.is_specialization) {
      return is_mentioned(declaration) && !(declaration.is_friend && has_foreign_head(declaration));
    }
    if (has_foreign_head(declaration)) {
      return false;
    }
    if (!extends_library(declaration)) {
      return is_mentioned(declaration);
    }
    const std::string_view library =
        declaration.owner.empty() ? outermost_of(declaration.scope) : declaration.owner;
    return concerns_reached(declaration) && plain_.contains(library) &&
           (library == "std" ? prelude_has_std(stream_.text(declaration.name_at))
                             : is_device_namespace(library));
  }

  /// Whether it specializes a template that is not the source's own.
  [[nodiscard]] bool extends_library(const Declaration& declaration) const {
    if (!declaration.is_specialization || declaration.parent != nowhere) {
      return false;
    }
    const auto [first, last] = program_.by_name_.equal_range(stream_.text(declaration.name_at));
    return first == last;
  }

  [[nodiscard]] bool is_alias_needed(const Declaration& declaration) const {
    const bool imports =
        stream_.text(declaration.begin) == "using" && stream_.text(declaration.name_at + 1) != "=";
    if (imports && declaration.parent != nowhere) {
      const std::string_view name = stream_.text(declaration.name_at);
      return declaration.is_special || name == stream_.text(declaration.name_at - 2) ||
             is_mentioned(declaration);
    }
    if (declaration.parent != nowhere && extends_library(list_[declaration.parent])) {
      return !has_foreign_head(declaration);
    }
    const bool named_outright = std::ranges::any_of(
        declaration.names, [&](std::string_view name) { return plain_.contains(name); });
    // A foreign type is kept if it is named, so that NVRTC says what is missing.
    return is_mentioned(declaration) &&
           ((named_outright && !imports) || !has_foreign_head(declaration));
  }

  [[nodiscard]] bool is_known_namespace(const Declaration& declaration) const {
    const std::size_t first =
        declaration.begin + (stream_.text(declaration.begin + 2) == "::" ? 3 : 2);
    const std::string_view outer = stream_.text(first);
    const std::string_view inner = stream_.text(declaration.end - 2);
    if (is_torch_root(outer) && !program_.namespaces_.contains(outer)) {
      return (outer == inner || is_torch_namespace(inner) || prelude_has_torch(inner)) &&
             (prelude_has_torch(inner) || std::ranges::any_of(plain_, [&](std::string_view name) {
                return prelude_has_torch(name) && !program_.by_name_.contains(name);
              }));
    }
    return program_.namespaces_.contains(inner) || program_.by_name_.contains(inner) ||
           inner == "std" || (is_device_namespace(outer) && (outer == inner || outer != "thrust"));
  }

  [[nodiscard]] bool is_assertion_needed(const Declaration& declaration) const {
    if (declaration.parent != nowhere) {
      return !has_foreign_head(declaration);
    }
    for (std::size_t at = declaration.begin; at < declaration.end; ++at) {
      if (program_.by_name_.contains(stream_.text(at)) && !plain_.contains(stream_.text(at))) {
        return false;
      }
    }
    return program_.is_constant(declaration);
  }

  const Program& program_;
  const TokenStream& stream_;
  const std::vector<Declaration>& list_;
  Depth depth_;
  Reached result_;
  /// The names met: not after a dot or an arrow; of those, not before `::`; and after one.
  Names plain_;
  Names as_value_;
  Names members_;
  bool unpacks_ = false;
  bool uses_std_ = false;
  bool uses_torch_ = false;
};

Reached Program::reach(const std::vector<std::size_t>& roots, Depth depth,
                       std::string_view expression) const {
  return Walk(*this, depth).run(roots, expression);
}

}  // namespace opforge::internal

#include "builder/inspect/program.hpp"

#include <algorithm>

#include "builder/inspect/headers.hpp"

namespace opforge::internal {

using Kind = Declaration::Kind;

Program::Program(const Inspection& inspection)
    : stream_(preprocess(inspection)),
      declarations_(split_declarations(stream_)),
      namespaces_(declarations_.namespaces.begin(), declarations_.namespaces.end()) {
  for (std::size_t at = 0; at < stream_.tokens.size(); ++at) {
    if (stream_.is_identifier(at) && stream_.text(at + 1) != "::" &&
        !is_among(stream_.text(at - 1), " namespace . -> ")) {
      unqualified_.insert(stream_.text(at));
    }
  }
  for (std::size_t index = 0; index < declarations_.list.size(); ++index) {
    const Declaration& declaration = declarations_.list[index];
    const bool imports =
        declaration.kind == Kind::alias && stream_.text(declaration.name_at - 1) == "::";
    const bool introduces = declaration.parent == nowhere && declaration.owner.empty() &&
                            !imports &&
                            !(declaration.is_specialization && declaration.kind == Kind::type);
    for (const std::string_view name :
         introduces ? declaration.names : decltype(declaration.names)()) {
      by_name_.emplace(name, index);
    }
    if (stream_.text(declaration.begin) == "namespace" &&
        !is_foreign_namespace(stream_.text(
            declaration.name_at + (stream_.text(declaration.name_at + 2) == "::" ? 3 : 2)))) {
      namespaces_.insert(stream_.text(declaration.name_at));
    }
    if (declaration.kind == Kind::type && declaration.name_at != nowhere &&
        !declaration.is_specialization) {
      classes_.insert(stream_.text(declaration.name_at));
    }
  }
  for (const Declaration& declaration : declarations_.list) {
    const bool is_member = is_data_member(declaration);
    const Declaration& whole = is_member ? declarations_.list[declaration.parent] : declaration;
    if (whole.kind == Kind::type && !whole.is_specialization && whole.name_at != nowhere &&
        is_foreign(declaration.begin, declaration.body)) {
      host_classes_.insert(stream_.text(whole.name_at));
    }
    if (declaration.kind == Kind::variable && declaration.is_const && is_constant(declaration)) {
      constants_.insert(&declaration - declarations_.list.data());
    }
  }
}

std::vector<std::size_t> Program::kernels() const {
  std::vector<std::size_t> found;
  for (std::size_t index = 0; index < declarations_.list.size(); ++index) {
    const Declaration& declaration = declarations_.list[index];
    if (declaration.is_kernel && declaration.kind == Kind::function &&
        declaration.parent == nowhere) {
      found.push_back(index);
    }
  }
  return found;
}

std::vector<std::size_t> Program::device_variables() const {
  std::vector<std::size_t> found;
  for (std::size_t index = 0; index < declarations_.list.size(); ++index) {
    const Declaration& declaration = declarations_.list[index];
    const bool has_storage = declaration.kind == Kind::variable ||
                             (declaration.kind == Kind::type && declaration.has_storage);
    if (has_storage && declaration.on_device && !declaration.is_shared &&
        declaration.parent == nowhere) {
      found.push_back(index);
    }
  }
  return found;
}

std::string Program::qualified_name(std::size_t index) const {
  const Declaration& declaration = declarations_.list[index];
  const std::string owner = declaration.owner.empty() ? "" : std::string(declaration.owner) + "::";
  return declaration.scope + owner + std::string(stream_.text(declaration.name_at));
}

bool Program::is_foreign(std::size_t begin, std::size_t end) const {
  for (std::size_t at = begin; at < end; ++at) {
    if (stream_.is_identifier(at) && stream_.text(at - 1) != "::" && is_foreign_name(at)) {
      return true;
    }
  }
  return false;
}

bool Program::is_foreign_name(std::size_t at) const {
  const std::string_view name = stream_.text(at);
  if (stream_.text(at + 1) != "::") {
    const Declaration& within = declarations_.list[declarations_.of_token[at]];
    const bool is_own =
        within.parent != nowhere && name == stream_.text(declarations_.list[within.parent].name_at);
    return host_classes_.contains(name) && at != within.name_at && !is_own;
  }
  const std::string_view member = stream_.text(at + 2);
  if (name == "std") {
    // An overload that tests a trait must not go, or another would be chosen without a word.
    return !prelude_has_std(member) && !member.starts_with("is_");
  }
  if (is_among(name, " at c10 torch ")) {
    return !prelude_has_torch(member) && !by_name_.contains(member) &&
           !namespaces_.contains(member);
  }
  if (name == "thrust") {
    return member.ends_with("_vector") || member == "device_ptr";
  }
  return is_foreign_namespace(name) && !unqualified_.contains(name) && !name.starts_with("__");
}

bool Program::is_foreign_namespace(std::string_view name) const {
  return name != "std" && !is_device_namespace(name) && !namespaces_.contains(name);
}

bool Program::shares_name(std::size_t kernel) const {
  const std::string_view name = stream_.text(declarations_.list[kernel].name_at);
  const auto [first, last] = by_name_.equal_range(name);
  return is_builtin_function(name) || std::any_of(first, last, [&](const auto& entry) {
           const Declaration& other = declarations_.list[entry.second];
           return other.kind == Kind::function && !other.is_kernel &&
                  (other.on_device || other.is_constexpr || other.is_template);
         });
}

void Program::rename(std::size_t index, std::string_view suffix) {
  Token& name = stream_.tokens[declarations_.list[index].name_at];
  name.text = *stream_.spellings.insert(std::string(name.text).append(suffix)).first;
  name.is_renamed = true;
}

bool Program::is_constant(const Declaration& declaration) const {
  const auto is_usable = [&](const auto& entry) {
    const Declaration& other = declarations_.list[entry.second];
    return other.kind == Kind::type || other.kind == Kind::alias || other.is_constexpr ||
           (other.kind == Kind::variable && other.is_const &&
            (other.begin >= declaration.begin || constants_.contains(entry.second)));
  };
  for (std::size_t at = declaration.begin; at < declaration.end; ++at) {
    const std::string_view name = stream_.text(at);
    if (!stream_.is_identifier(at) || stream_.text(at + 1) == "::" ||
        is_among(stream_.text(at - 1), " :: . ")) {
      continue;
    }
    const auto [first, last] = by_name_.equal_range(name);
    if (first == last ? !is_builtin(name) : std::none_of(first, last, is_usable)) {
      return false;
    }
  }
  return !is_foreign(declaration.begin, declaration.end);
}

bool Program::is_data_member(const Declaration& declaration) {
  return declaration.parent != nowhere && declaration.kind == Kind::variable &&
         !declaration.is_static;
}

}  // namespace opforge::internal

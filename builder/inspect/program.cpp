#include "builder/inspect/program.hpp"

#include <algorithm>

#include "builder/inspect/headers.hpp"
#include "builder/inspect/torch_parts.hpp"

namespace opforge::internal {

using Kind = Declaration::Kind;

Program::Program(const Inspection& inspection, const Paths& folders)
    : stream_(preprocess(inspection, folders)),
      declarations_(split_declarations(stream_)),
      namespaces_(declarations_.namespaces.begin(), declarations_.namespaces.end()) {
  index_uses();
  for (std::size_t index = 0; index < declarations_.list.size(); ++index) {
    const Declaration& declaration = declarations_.list[index];
    const bool imports =
        declaration.kind == Kind::alias && stream_.text(declaration.name_at - 1) == "::";
    const bool introduces = declaration.parent == nowhere && declaration.owner.empty() &&
                            !imports &&
                            (!declaration.is_specialization || declaration.kind != Kind::type);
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
  for (std::size_t index = 0; index < declarations_.list.size(); ++index) {
    correct(index);
    classify(index);
  }
  for (std::size_t index = 0; index < declarations_.list.size(); ++index) {
    const Declaration& declaration = declarations_.list[index];
    if (declaration.kind == Kind::function && (declaration.on_device || declaration.is_kernel)) {
      leave_defaults_to_host(declaration);
      keep_statics(index);
      allow_missing_body(declaration);
    }
  }
  respell_gnu_attributes();
  respell_gnu_keywords();
}

void Program::index_uses() {
  for (std::size_t at = 0, unevaluated_end = 0; at < stream_.tokens.size(); ++at) {
    if (stream_.text(at) == "(" && is_among(stream_.text(at - 1), " decltype sizeof ")) {
      unevaluated_end = std::max(unevaluated_end, declarations_.partner[at]);
    } else if (stream_.text(at) == "(" && at < unevaluated_end) {
      unevaluated_.insert(stream_.text(at - 1));
    }
    if (stream_.is_identifier(at) && stream_.text(at + 1) != "::" &&
        !is_among(stream_.text(at - 1), " namespace . -> ")) {
      unqualified_.insert(stream_.text(at));
    }
  }
}

void Program::classify(std::size_t index) {
  const Declaration& declaration = declarations_.list[index];
  const std::size_t whole = is_data_member(declaration) ? declaration.parent : index;
  const Declaration& type = declarations_.list[whole];
  if (type.kind == Kind::type && !type.is_specialization && type.name_at != nowhere &&
      type.body < type.end) {
    const std::string_view name = stream_.text(type.name_at);
    if (whole == index) {
      definitions_.emplace(name, index);
    }
    if (is_foreign(declaration.begin, declaration.body)) {
      host_classes_.insert(whole);
    }
  }
  if (declaration.kind == Kind::variable && declaration.is_const && is_constant(declaration)) {
    constants_.insert(index);
  }
}

void Program::correct(std::size_t index) {
  Declaration& declaration = declarations_.list[index];
  if (declaration.kind == Kind::type && declaration.body < declaration.end) {
    move_attributes(declaration);
  }
  if (declaration.kind != Kind::function) {
    return;
  }
  // As in `const int threads(tile);`.
  const auto [first, last] = by_name_.equal_range(stream_.text(declaration.name_at + 2));
  if (declaration.body == declaration.end && first != last &&
      declarations_.list[first->second].kind == Kind::variable) {
    declaration.kind = Kind::variable;
  } else if (declaration.body == declaration.end && declaration.parent == nowhere &&
             classes_.contains(stream_.text(declaration.name_at)) && !declaration.is_special) {
    declaration.is_constexpr = true;  // A deduction guide, which holds on both sides.
  } else if (!declaration.on_device &&
             (declaration.is_specialization || !declaration.owner.empty())) {
    declaration.on_device = was_declared_for_device(index);
  }
}

bool Program::was_declared_for_device(std::size_t index) const {
  const Declaration& declaration = declarations_.list[index];
  bool found = false;
  for (std::size_t earlier = 0; earlier < index; ++earlier) {
    const Declaration& other = declarations_.list[earlier];
    const bool same_place =
        other.parent == nowhere
            ? !classes_.contains(declaration.owner) && other.is_template && !other.is_specialization
            : stream_.text(declarations_.list[other.parent].name_at) == declaration.owner;
    if (other.kind == Kind::function && same_place && other.owner.empty() &&
        stream_.text(other.name_at) == stream_.text(declaration.name_at)) {
      if (!other.on_device) {
        return false;
      }
      found = true;
    }
  }
  return found;
}

bool Program::is_host_class(std::string_view name) const {
  const auto [first, last] = definitions_.equal_range(name);
  return first != last && std::all_of(first, last, [&](const auto& entry) {
           return host_classes_.contains(entry.second);
         });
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
    return is_host_class(name) && at != within.name_at && !is_own;
  }
  const std::string_view member = stream_.text(at + 2);
  if (name == "std") {
    // An overload that tests a trait must not go, or another would be chosen without a word.
    const bool is_trait = member.starts_with("is_") || member.starts_with("has_") ||
                          member.starts_with("add_") || member.starts_with("remove_") ||
                          member.ends_with("_v") || member.ends_with("_t") ||
                          is_among(member, " result_of tuple_size tuple_element ");
    return !prelude_has_std(member) && !is_trait;
  }
  if (is_torch_root(name)) {
    const std::string_view inner = stream_.text(torch_member_at(stream_, at));
    return !prelude_has_torch(inner) && !by_name_.contains(member) &&
           !(namespaces_.contains(inner) && namespaces_.contains(name));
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
  const std::size_t name = declarations_.list[index].name_at;
  respell(name, std::string(stream_.text(name)).append(suffix));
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

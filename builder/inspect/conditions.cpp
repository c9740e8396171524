#include "builder/inspect/conditions.hpp"

#include <algorithm>

#include "builder/inspect/headers.hpp"
#include "builder/inspect/host_macros.hpp"
#include "support/format.hpp"

namespace opforge::internal {
namespace {

std::string advice_on(const std::string& macro) {
  return formatted("say what the macro is, with -D {0}=VALUE or -U {0}", macro);
}

bool has_other_branch(const SourceFile& file, std::size_t condition) {
  int depth = 0;
  for (std::size_t at = condition + 1; at < file.directives.size() && depth >= 0; ++at) {
    const std::string& name = file.directives[at].name;
    if (depth == 0 && name.starts_with("el")) {
      return true;
    }
    depth += static_cast<int>(name.starts_with("if")) - static_cast<int>(name == "endif");
  }
  return false;
}

}  // namespace

void Conditions::note_include(const std::string& header, const Place& place) {
  if (Directive& directive = at(place); directive.subject.empty()) {
    directive.subject = header;
  }
  stream_.included.insert(header);
  const bool is_known = is_known_header(header);
  if (!is_known && inspection_.is_file) {
    stream_.gaps.push_back({header, stream_.tokens.size(), place.file, place.line});
  }
  Strings& list = is_known ? known_ : missing_;
  if (std::ranges::count(list, header) == 0) {
    list.push_back(header);
  }
}

void Conditions::note_undefined(const std::string& macro, const Place& place) {
  const bool guards = is_guard(macro, place);
  // NVRTC and the prelude have macros that nvcc has not.
  at(place).is_pinned |=
      inspection_.is_file && (prelude_has_global(macro) || (macro.starts_with('_') && !guards));
  if (std::string cause = guards ? "" : source_of(macro); !cause.empty()) {
    add_doubt(macro, std::move(cause), /*of_value=*/false, place);
  }
}

void Conditions::note_valueless(const std::string& name, const Place& place) {
  at(place).is_pinned |= inspection_.is_file && (prelude_has_global(name) || name.starts_with('_'));
  if (std::string cause = source_of(name); !cause.empty()) {
    add_doubt(name, std::move(cause), /*of_value=*/true, place);
  }
}

void Conditions::note_call(const std::string& macro, const Place& place) {
  at(place).is_pinned = true;
  add_doubt(macro,
            formatted("the macro {}(...), whose definition opforge has not read.{} Define it in "
                      "the source, or test something else",
                      macro,
                      missing_.empty()
                          ? ""
                          : formatted(" These headers were not found: {}.", join(missing_, ", "))),
            /*of_value=*/true, place);
}

void Conditions::note_has_include(const std::string& header, const Place& place) {
  at(place).is_pinned |= inspection_.is_file;
  if (is_optional_header(header)) {
    add_doubt(header,
              formatted("whether nvcc would find {}, which opforge does not read. Test a macro "
                        "of your own instead",
                        header),
              /*of_value=*/true, place);
  }
}

void Conditions::note_outcome(bool is_true, const Place& place) {
  Directive& directive = at(place);
  (is_true ? directive.was_true : directive.was_false) = true;
}

/// `#ifndef NAME` and then `#define NAME` only keep text from being read twice.
bool Conditions::is_guard(const std::string& macro, const Place& place) const {
  const SourceFile& file = stream_.files[place.file];
  if (place.directive + 1 == file.directives.size()) {
    return false;
  }
  const Directive& next = file.directives[place.directive + 1];
  const std::string_view text = file.text.substr(next.span.begin, next.span.end - next.span.begin);
  const bool names_file = macro.find("_H") != std::string::npos ||
                          macro.find("_CUH") != std::string::npos ||
                          macro.find("_INCLUDED") != std::string::npos;
  return next.name == "define" && next.subject == macro &&
         !has_other_branch(file, place.directive) &&
         (text.ends_with(macro) || (place.directive == 0 && names_file && text.ends_with('1')));
}

std::string Conditions::source_of(const std::string& macro) const {
  if (settled_.contains(macro) || std::ranges::count(inspection_.options, "-U" + macro) > 0 ||
      is_of_later_standard(macro, inspection_)) {
    return "";
  }
  if (!missing_.empty() && !no_header_defines(macro)) {
    return formatted(
        "{}, which a header that was not found may define: {}. Add that header's folder with -I; "
        "or {}",
        macro, join(missing_, ", "), advice_on(macro));
  }
  const auto header = std::ranges::find_if(
      known_, [&](const std::string& each) { return may_define(each, macro); });
  if (header == known_.end() && !nvcc_may_define(macro, inspection_)) {
    return "";
  }
  return formatted("{}, which {} may define and opforge does not read. To build it, {}", macro,
                   header == known_.end() ? "the host's compiler and headers" : *header,
                   advice_on(macro));
}

void Conditions::add_doubt(const std::string& macro, std::string cause, bool of_value,
                           const Place& place) {
  if (inspection_.is_file) {
    stream_.doubts.push_back({.macro = macro,
                              .cause = std::move(cause),
                              .of_value = of_value,
                              .file = place.file,
                              .directive = place.directive,
                              .line = place.line});
  }
}

}  // namespace opforge::internal

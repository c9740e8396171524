#pragma once

#include <set>

#include "builder/inspect/tokens.hpp"

namespace opforge::internal {

/// Follows a file's conditions as the preprocessor meets them. It finds those that NVRTC would
/// decide otherwise than nvcc, and those whose outcome under nvcc is in doubt.
class Conditions {
 public:
  /// A directive of one of the user's files.
  struct Place {
    std::uint32_t file = 0;
    std::size_t directive = 0;
    std::uint32_t line = 0;
  };

  Conditions(const Inspection& inspection, TokenStream& stream)
      : inspection_(inspection), stream_(stream) {}

  /// The header is not one of the user's files.
  void note_include(const std::string& header, const Place& place);
  void note_undef(const std::string& macro) { settled_.insert(macro); }

  /// The condition asks whether a macro is defined, and it is not.
  void note_undefined(const std::string& macro, const Place& place);
  /// The condition uses a name as a number, and so takes it for 0.
  void note_valueless(const std::string& name, const Place& place);
  /// The condition calls a macro that has no known definition, and so counts as false.
  void note_call(const std::string& macro, const Place& place);
  void note_has_include(const std::string& header, const Place& place);
  /// The condition uses a macro of `host_macros.txt`.
  void note_host_macro(const Place& place) { at(place).is_pinned = inspection_.is_file; }
  void note_outcome(bool is_true, const Place& place);

 private:
  [[nodiscard]] Directive& at(const Place& place) const {
    return stream_.files[place.file].directives[place.directive];
  }
  [[nodiscard]] bool is_guard(const std::string& macro, const Place& place) const;
  /// The words for a header that may define it; empty if there is none.
  [[nodiscard]] std::string source_of(const std::string& macro) const;
  void add_doubt(const std::string& macro, std::string cause, bool of_value, const Place& place);

  const Inspection& inspection_;
  TokenStream& stream_;
  /// The headers that were included so far: those whose macros are listed, and the others.
  Strings known_;
  Strings missing_;
  /// The source has had an `#undef` of these.
  std::set<std::string> settled_;
};

}  // namespace opforge::internal

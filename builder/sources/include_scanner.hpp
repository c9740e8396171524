#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "support/text.hpp"

namespace opforge::internal {

/// A file's name as it stands in a source, between quotes or angle brackets.
struct HeaderName {
  enum class Use : std::uint8_t {
    included,  ///< By `#include`.
    tested,    ///< By `__has_include`.
    defined,   ///< It is a macro's whole value, which a computed `#include` may use.
    /// `#include_next` or `#include MACRO(...)`, which get a mark. `name` is the directive.
    unfollowed,
  };
  Use use;
  std::string_view name;
  bool quoted;
};

struct IncludeScan {
  /// Each name is a view into the scanned text.
  std::vector<HeaderName> names;
  /// Some `#include` is followed by a macro, not by a name.
  bool computed = false;
  /// The rest of the line after each `#include` that names no file, and after each `#define`.
  Strings computed_names;
  Strings definitions;
  /// Each run of bytes outside ASCII that is in no comment or literal.
  std::vector<std::string_view> wide_letters;
};

/// Finds every header that `text` may read. Conditions are not evaluated, so the answer holds for
/// all targets and defines, and needs no compiler.
IncludeScan scan_includes(std::string_view text);

}  // namespace opforge::internal

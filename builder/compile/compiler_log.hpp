#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "builder/compile/artifact.hpp"
#include "builder/sources/source_set.hpp"

// Reads what NVRTC and ptxas log. The form differs between releases; 12.0's and 13's are known.

namespace opforge::internal {

struct LogPlace {
  std::string file;
  int line = 0;

  auto operator<=>(const LogPlace&) const = default;
};

/// One error or warning, with the lines that go with it.
struct LogMessage {
  bool is_error = false;
  /// Where it is, and then each instantiation that or call that led there. There may be none.
  std::vector<LogPlace> places;
  /// Without the place and the severity.
  std::string text;
  Strings lines;
};

std::vector<LogMessage> parse_log(std::string_view log);

/// Starts the text of an error of ptxas's that `locate_ptxas_errors` has placed.
inline constexpr std::string_view ptxas_label = "ptxas: ";

/// Rewrites ptxas's errors in the form of NVRTC's own, from PTX that has line information.
std::string locate_ptxas_errors(std::string_view log, std::string_view ptx);

/// Puts real paths in place of the names that NVRTC was given, and drops what says nothing new.
std::string readable_log(std::string_view log, const SourceSet& sources,
                         const std::string& entry_origin = {});

/// The lines of `sources` that use prelude/half_emulation.cuh.
std::vector<EmulatedLine> emulated_lines(std::string_view log, const SourceSet& sources);

}  // namespace opforge::internal

#pragma once

#include <map>
#include <string>
#include <vector>

#include "builder/compile/compiler_log.hpp"
#include "builder/service/resolver.hpp"

namespace opforge::internal {

/// One reason why a source does not build.
struct Cause {
  /// In the user's own files. The line is 0 where it concerns none.
  LogPlace place;
  std::string message;
  /// Both are empty unless a newer target builds it.
  std::string feature;
  std::string first_target;
  /// Where else it shows.
  std::vector<LogPlace> more;
};

/// Boils failed compiles down to their causes.
///
/// Nothing lists what each target lacks, which also depends on the headers' release. So the first
/// target that has a feature is found by compiling for newer ones until the error goes.
class CauseFinder {
 public:
  explicit CauseFinder(Resolver& resolver) : resolver_(resolver) {}

  /// Adds to `causes` those of this failure that are not there yet.
  void add(const OpSource& op, const Request& request, const std::string& error,
           std::vector<Cause>& causes);

 private:
  std::optional<Target> first_without(const OpSource& op, const Request& request,
                                      const Cause& cause);
  /// Nothing if no NVRTC here builds for that target.
  const std::optional<std::vector<Cause>>& errors_for(const OpSource& op, const Request& request,
                                                      const Target& target);

  Resolver& resolver_;
  Compiler compiler_;
  std::map<std::pair<std::string, Target>, std::optional<std::vector<Cause>>> trials_;
};

/// Each error in a log whose paths are real, at the user's line that led to it.
std::vector<Cause> errors_in(std::string_view log, const SourceSet& sources);

}  // namespace opforge::internal

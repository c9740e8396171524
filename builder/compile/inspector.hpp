#pragma once

#include <string>

#include "builder/generate/inspection.hpp"
#include "builder/probe/helper.hpp"

namespace opforge::internal {

/// Of the inspector and the prelude together. Raise it when a change to either makes what users
/// have cached wrong; otherwise their entries outlast the release. See also outdated.hpp.
inline constexpr int preparation_version = 2;

/// Whether this installation has `opforge-inspect`.
bool has_inspector();

/// Says that there is no inspector, and how to get it.
std::string missing_inspector_message();

/// The caller's side of `opforge-inspect`, which holds Clang. Like a Helper, it serves one thread.
/// A fault of the source throws `compile_failed` in the form of NVRTC's log.
class Inspector {
 public:
  void confine(std::uint64_t memory, const Paths& readable) { program_.confine(memory, readable); }

  /// An encoded Outline.
  std::string outline(const Inspection& inspection, bool with_instances);
  Slice slice(const Inspection& inspection);

 private:
  Strings ask(const std::string& command, const Inspection& inspection);

  Helper program_{"opforge-inspect"};
};

}  // namespace opforge::internal

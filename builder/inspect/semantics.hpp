#pragma once

#include <optional>

#include "builder/generate/outline.hpp"
#include "builder/inspect/excerpt.hpp"

// What only a parser can tell: which declarations are one kernel, and what their types are.

namespace opforge::internal {

struct ParsedKernel {
  OutlineKernel outline;
  /// Its parameter list as it is written, whether or not it is overloaded.
  std::string signature;
  /// Every declaration of it and of its specializations.
  std::vector<std::size_t> declarations;
};

struct ParsedEntry {
  /// Those of the kernel's declarations that this one instance needs.
  std::vector<std::size_t> declarations;
  Slots parameters;
};

struct Parsed {
  /// Those that are defined.
  std::vector<ParsedKernel> kernels;
  Slots variables;
  /// What the entry is, if one was given and Clang could make it out.
  std::optional<ParsedEntry> entry;
  /// Offsets in the excerpt.
  std::vector<std::size_t> errors;
};

Parsed parse(const Program& program, Excerpt excerpt, const Inspection& inspection,
             const std::string& entry = {});

}  // namespace opforge::internal

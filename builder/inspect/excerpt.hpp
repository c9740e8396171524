#pragma once

#include "builder/inspect/clang_run.hpp"
#include "builder/inspect/program.hpp"
#include "builder/sources/source_tree.hpp"

namespace opforge::internal {

/// Some of a program's tokens, written out as plain C++ for Clang's parser.
struct Excerpt {
  ClangInput input;
  /// For each token in `input.main`, in order: its offset there, and its index in the program.
  std::vector<std::pair<std::size_t, std::size_t>> tokens;

  /// The program's token at or before an offset; `nowhere` if there is none.
  [[nodiscard]] std::size_t token_at(std::size_t offset) const;
};

/// What is `reached`, with empty bodies for the functions that are not constexpr.
Excerpt signatures_excerpt(const Program& program, const Reached& reached,
                           const Inspection& inspection);

/// The host code too, with each launch turned into a call.
Excerpt host_excerpt(const Program& program, const Inspection& inspection);

/// Blanks the simple statements at these offsets that are in a function's body. False if none is.
bool remove_statements(Excerpt& excerpt, const Program& program,
                       const std::vector<std::size_t>& offsets);

/// The headers in stubs/. The build generates the definition; see cmake/embed.cmake.
std::span<const EmbeddedFile> stub_files();

}  // namespace opforge::internal

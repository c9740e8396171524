#pragma once

#include <functional>

#include "builder/generate/inspection.hpp"

// Starts Clang on files in memory.

// NOLINTBEGIN(readability-identifier-naming)
namespace clang {
class ASTContext;
class Diagnostic;
class Preprocessor;
}  // namespace clang
// NOLINTEND(readability-identifier-naming)

namespace opforge::internal {

/// Where Clang sees the files.
inline constexpr std::string_view memory_folder = "/opforge/";

struct ClangInput {
  /// The text of the main file.
  std::string main;
  FileTexts files;
  /// The only folders on the disk that are searched.
  Paths folders;
};

/// Hands over a preprocessor that has the macros of NVRTC for `inspection`'s compile.
void run_preprocessor(const Inspection& inspection, const ClangInput& input,
                      const std::function<void(clang::Preprocessor&)>& use,
                      const std::function<void(const clang::Diagnostic&)>& on_error);

/// Parses as C++, whatever errors there are, and hands over what came of it. Returns the offsets of
/// the errors in the main file.
std::vector<std::size_t> run_parser(const Inspection& inspection, const ClangInput& input,
                                    const std::function<void(clang::ASTContext&)>& use);

}  // namespace opforge::internal

#pragma once

#include <clang/Basic/SourceManager.h>

#include <map>
#include <string>
#include <vector>

namespace opforge::internal {

/// Texts by path, which Clang reads in place of the files.
using Replacements = std::map<std::string, std::string>;

/// nvcc takes `T::f<1>()` in a template, where C++ asks for `T::template f<1>()`. This adds the
/// keyword wherever such a name stands at an error, and says whether it added any.
bool add_template_keywords(const clang::SourceManager& sources,
                           const std::vector<clang::SourceLocation>& errors, Replacements& texts);

}  // namespace opforge::internal

#include "builder/inspect/host/lax_templates.hpp"

#include <llvm/Support/Regex.h>

#include <set>

namespace opforge::internal {

bool add_template_keywords(const clang::SourceManager& sources,
                           const std::vector<clang::SourceLocation>& errors, Replacements& texts) {
  // An error is at the start of a qualified name, or at a member's own.
  const llvm::Regex name_then_angle("^((::)?([[:alnum:]_]+::)*)[[:alnum:]_]+ *<");
  constexpr std::size_t longest_name = 256;
  std::map<clang::FileID, std::set<std::size_t, std::greater<>>> places;
  for (const clang::SourceLocation error : errors) {
    const auto [file, offset] = sources.getDecomposedSpellingLoc(error);
    const llvm::StringRef text = sources.getBufferData(file);
    llvm::SmallVector<llvm::StringRef> groups;
    if (sources.getFileEntryRefForID(file) &&
        name_then_angle.match(text.substr(offset, longest_name), &groups)) {
      const llvm::StringRef before = text.take_front(offset + groups[1].size());
      if (before.ends_with("::") || before.ends_with(".") || before.ends_with("->")) {
        places[file].insert(before.size());
      }
    }
  }
  for (const auto& [file, offsets] : places) {
    std::string text = sources.getBufferData(file).str();
    for (const std::size_t offset : offsets) {
      text.insert(offset, "template ");
    }
    texts[sources.getFilename(sources.getLocForStartOfFile(file)).str()] = std::move(text);
  }
  return !places.empty();
}

}  // namespace opforge::internal

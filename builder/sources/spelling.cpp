#include "builder/sources/spelling.hpp"

#include <algorithm>
#include <filesystem>

#include "builder/sources/include_scanner.hpp"
#include "support/format.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

std::string escaped(std::string_view letters) {
  std::string text;
  try {
    const std::filesystem::path decoder(std::u8string(letters.begin(), letters.end()));
    for (const char32_t letter : decoder.u32string()) {
      text += formatted("\\U{:08x}", static_cast<std::uint32_t>(letter));
    }
  } catch (const std::filesystem::filesystem_error&) {
    return std::string(letters);  // It is not UTF-8, and NVRTC will say where.
  }
  return text;
}

}  // namespace

std::string with_macro_includes(std::string_view text) {
  std::string result(text);
  const std::string marked = formatted("{}include", unfollowed_mark);
  for (auto at = result.find(marked); at != std::string::npos; at = result.find(marked, at + 1)) {
    if (result[at + marked.size()] != '_') {
      result.erase(at, unfollowed_mark.size());
    }
  }
  return result;
}

std::string spelled_for_nvrtc(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) {
    return std::string(text);
  }
  std::string result;
  const char* copied = text.data();
  for (const std::string_view letters : scan_includes(text).wide_letters) {
    result.append(copied, letters.begin()).append(escaped(letters));
    copied = letters.end();
  }
  return replace_all(result.append(copied, text.end()), "\xff", "\\377");
}

}  // namespace opforge::internal

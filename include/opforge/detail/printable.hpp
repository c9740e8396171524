#pragma once

#include <string>
#include <string_view>

namespace opforge::detail {

/// The text with each character that commands a terminal spelled out, as in `\x1b`. White space and
/// all other bytes stay as they are, and JSON stays JSON.
inline std::string printable(std::string_view text) {
  std::string shown;
  shown.reserve(text.size());
  const auto spell = [&](const char* prefix, unsigned char byte) {
    constexpr std::string_view digits = "0123456789abcdef";
    shown.append(prefix).append({digits[byte / 16], digits[byte % 16]});
  };
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const auto previous = static_cast<unsigned char>(shown.empty() ? ' ' : shown.back());
    const bool is_space = (byte >= '\t' && byte <= '\f') || text.substr(at).starts_with("\r\n");
    // These are controls too, alone or after 0xC2. Elsewhere they continue a UTF-8 character.
    const bool is_high = byte >= 0x80 && byte < 0xa0 && (previous < 0x80 || previous == 0xc2);
    if (byte < ' ' && !is_space) {
      spell("\\x", byte);
    } else if (byte == 0x7f || is_high) {
      if (is_high && previous == 0xc2) {
        shown.pop_back();
      }
      spell("\\u00", byte);
    } else {
      shown += text[at];
    }
  }
  return shown;
}

}  // namespace opforge::detail

#pragma once

#include <nlohmann/json.hpp>

#include <string>

namespace opforge::internal {

using Json = nlohmann::ordered_json;

/// Indented. Bytes that are not UTF-8, which paths and logs may hold, become U+FFFD.
inline std::string json_text(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace opforge::internal

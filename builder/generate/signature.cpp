#include "builder/generate/signature.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "support/text.hpp"

namespace opforge::internal {
namespace {

struct ScalarInfo {
  std::string_view name;
  std::uint32_t size;
  /// Its C++ types, and the stems of its vector types, each between bars.
  std::string_view types;
  std::string_view vectors;
};

/// In the order of the enum.
constexpr std::array<ScalarInfo, 20> scalars = {{
    {"void", 0, "|void|", ""},
    {"struct", 0, "", ""},
    {"bool", 1, "|bool|", ""},
    {"char", 1, "|char|", ""},
    {"int8", 1, "|signed char|", "|char|"},
    {"int16", 2, "|short|", "|short|"},
    {"int32", 4, "|int|wchar_t|", "|int|"},
    {"int64", 8, "|long|long long|", "|long|longlong|"},
    {"uint8", 1, "|unsigned char|char8_t|", "|uchar|"},
    {"uint16", 2, "|unsigned short|char16_t|", "|ushort|"},
    {"uint32", 4, "|unsigned int|char32_t|", "|uint|dim|"},
    {"uint64", 8, "|unsigned long|unsigned long long|", "|ulong|ulonglong|"},
    {"float16", 2, "|__half|c10::Half|", "|__half|"},
    {"bfloat16", 2, "|__nv_bfloat16|c10::BFloat16|", "|__nv_bfloat16|"},
    {"float32", 4, "|float|", "|float|"},
    {"float64", 8, "|double|", "|double|"},
    {"complex64", 8, "", ""},
    {"complex128", 16, "", ""},
    {"float8_e4m3fn", 1, "|__nv_fp8_e4m3|", ""},
    {"float8_e5m2", 1, "|__nv_fp8_e5m2|", ""},
}};

Scalar find_scalar(std::string_view ScalarInfo::* list, std::string_view type) {
  const std::string wanted = "|" + std::string(type) + "|";
  const auto* found = std::ranges::find_if(scalars, [&](const ScalarInfo& info) {
    return (info.*list).find(wanted) != std::string_view::npos;
  });
  return found == scalars.end() ? Scalar::record : static_cast<Scalar>(found - scalars.begin());
}

}  // namespace

std::string_view name_of(Scalar scalar) {
  return scalars.at(static_cast<std::size_t>(scalar)).name;
}

std::uint32_t size_of(Scalar scalar) {
  return scalars.at(static_cast<std::size_t>(scalar)).size;
}

Scalar scalar_named(std::string_view type) {
  if (type.ends_with("::complex<float>") || type.ends_with("::complex<double>")) {
    return type.ends_with("<float>") ? Scalar::c64 : Scalar::c128;
  }
  return find_scalar(&ScalarInfo::types, type);
}

Scalar element_named(std::string_view type) {
  const Scalar scalar = scalar_named(type);
  const bool numbered = !type.empty() && type.back() >= '1' && type.back() <= '4';
  return scalar == Scalar::record && numbered
             ? find_scalar(&ScalarInfo::vectors, type.substr(0, type.size() - 1))
             : scalar;
}

std::string tidy_type(std::string_view type) {
  std::string text = replace_all(type, "(anonymous namespace)::", "");
  for (const char* noise : {" __restrict__", "__restrict__", "__restrict", " restrict"}) {
    text = replace_all(text, noise, "");
  }
  text = trim(replace_all(replace_all(replace_all(text, " *", "*"), " &", "&"), "> >", ">>"));
  constexpr std::string_view east = " const*";
  if (text.ends_with(east) && text.find('*') == text.size() - 1) {
    return "const " + text.substr(0, text.size() - east.size()) + "*";
  }
  return text;
}

nlohmann::json encode_slots(const Slots& slots) {
  auto list = nlohmann::json::array();
  for (const Slot& slot : slots) {
    list.push_back({{"name", slot.name},
                    {"type", slot.type},
                    {"size", slot.size},
                    {"offset", slot.offset},
                    {"scalar", name_of(slot.scalar)},
                    {"element_size", slot.element_size},
                    {"element_alignment", slot.element_alignment},
                    {"pointer", slot.is_pointer},
                    {"const", slot.is_const},
                    {"length", slot.length},
                    {"members", encode_slots(slot.members)}});
    if (!slot.written_offsets.empty()) {
      list.back()["written_offsets"] = slot.written_offsets;
    }
    if (slot.is_write_only) {
      list.back()["write_only"] = true;
    }
  }
  return list;
}

Slots decode_slots(const nlohmann::json& slots) {
  Slots list;
  for (const auto& slot : slots) {
    const auto* scalar =
        std::ranges::find(scalars, slot.at("scalar").get<std::string>(), &ScalarInfo::name);
    list.push_back({.name = slot.at("name"),
                    .type = slot.at("type"),
                    .size = slot.at("size"),
                    .offset = slot.at("offset"),
                    .scalar = scalar == scalars.end()
                                  ? Scalar::record
                                  : static_cast<Scalar>(scalar - scalars.begin()),
                    .element_size = slot.at("element_size"),
                    .element_alignment = slot.at("element_alignment"),
                    .is_pointer = slot.at("pointer"),
                    .is_const = slot.at("const"),
                    .length = slot.at("length"),
                    .members = decode_slots(slot.at("members")),
                    .written_offsets = slot.value("written_offsets", std::vector<std::uint32_t>()),
                    .is_write_only = slot.value("write_only", false)});
  }
  return list;
}

}  // namespace opforge::internal

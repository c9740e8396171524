#include "builder/generate/inspection.hpp"

#include <nlohmann/json.hpp>

#include "support/fields.hpp"

namespace opforge::internal {
namespace {

Strings list_in(const std::string& field) {
  return unpack_fields(field).value_or(Strings{});
}

std::string pack_files(const FileTexts& files) {
  Strings fields;
  for (const auto& [name, text] : files) {
    fields.push_back(name);
    fields.push_back(text);
  }
  return pack_fields(fields);
}

FileTexts files_in(const std::string& field) {
  Strings fields = list_in(field);
  FileTexts files;
  for (std::size_t at = 0; at + 1 < fields.size(); at += 2) {
    files.emplace(std::move(fields[at]), std::move(fields[at + 1]));
  }
  return files;
}

std::string pack_slots(const Slots& slots) {
  return encode_slots(slots).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Strings Inspection::encode() const {
  return {root,
          pack_files(files),
          pack_fields(external),
          pack_fields(options),
          target.name(),
          std::to_string(nvrtc.number()),
          pack_fields(Strings(cuda_folders.begin(), cuda_folders.end())),
          entry,
          overload,
          is_file ? "1" : "0",
          is_extension ? "1" : "0"};
}

Inspection Inspection::decode(const Strings& fields) {
  const Strings folders = list_in(fields.at(6));
  return {.root = fields.at(0),
          .files = files_in(fields.at(1)),
          .external = list_in(fields.at(2)),
          .options = list_in(fields.at(3)),
          .target = Target::from_name(fields.at(4)).value_or(Target{}),
          .nvrtc = CudaVersion::from_number(parse_integer(fields.at(5)).value_or(0)),
          .cuda_folders = Paths(folders.begin(), folders.end()),
          .is_file = fields.at(9) == "1",
          .entry = fields.at(7),
          .overload = fields.at(8),
          .is_extension = fields.back() == "1"};
}

Strings Slice::encode() const {
  return {pack_files(files),
          preamble,
          pack_fields(missing),
          has_kernel ? "1" : "0",
          pack_slots(parameters),
          pack_slots(variables),
          entry,
          pack_fields(inner_variables)};
}

Slice Slice::decode(const Strings& fields) {
  return {.files = files_in(fields.at(0)),
          .preamble = fields.at(1),
          .entry = fields.at(6),
          .missing = list_in(fields.at(2)),
          .has_kernel = fields.at(3) == "1",
          .parameters = decode_slots(nlohmann::json::parse(fields.at(4))),
          .variables = decode_slots(nlohmann::json::parse(fields.at(5))),
          .inner_variables = list_in(fields.at(7))};
}

}  // namespace opforge::internal

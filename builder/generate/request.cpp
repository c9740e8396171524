#include "builder/generate/request.hpp"

#include <algorithm>

#include "builder/generate/options.hpp"
#include "support/error.hpp"
#include "support/fields.hpp"

namespace opforge::internal {
namespace {

constexpr std::array<std::string_view, 6> kind_names = {"builtin", "trial", "folder",
                                                        "text",    "file",  "extension"};

}  // namespace

std::string_view name_of(SourceKind kind) {
  return kind_names[static_cast<std::size_t>(kind)];
}

SourceKind source_kind_named(std::string_view name) {
  const auto* found = std::ranges::find(kind_names, name);
  if (found == kind_names.end()) {
    fail(ErrorCode::io, "{} is not a kind of source that this opforge knows", quote(name));
  }
  return static_cast<SourceKind>(found - kind_names.begin());
}

Digest Request::key() const {
  Strings fields = {
      "request 1",          op, variant, target.name(), source, entry, pack_fields(options),
      headers->digest.hex()};
  if (has_line_info) {
    fields.push_back(pack_pairs({headers->paths.begin(), headers->paths.end()}));
  }
  return Digest::of_fields(fields);
}

std::string Request::address() const {
  return kind == SourceKind::extension || entry.starts_with("static_cast<") ? entry : "&" + entry;
}

std::string Request::description() const {
  return formatted("{} {} for {}", op, variant, target.name());
}

std::string Request::encode() const {
  return pack_fields({op, variant, target.name(), source, entry, overload, pack_fields(options),
                      headers->encode(), entry_origin, std::string(name_of(kind)),
                      pack_pairs({headers->paths.begin(), headers->paths.end()}),
                      has_line_info ? "lines" : ""});
}

Request Request::decode(std::string_view bytes) {
  const Strings fields = expect_fields(bytes, 11);
  const auto target = Target::from_name(fields[2]);
  if (!target) {
    fail(ErrorCode::io, "{} is not a target that this opforge knows", quote(fields[2]));
  }
  const Strings options = expect_fields(fields[6], 0);
  check_options(options);
  SourceSet sources = SourceSet::decode(fields[7]);
  const auto paths = unpack_pairs(fields[10]);
  sources.paths = {paths.begin(), paths.end()};
  return {fields[0],
          fields[1],
          *target,
          fields[3],
          fields[4],
          fields[5],
          options,
          std::make_shared<const SourceSet>(std::move(sources)),
          fields[8],
          source_kind_named(fields[9]),
          fields.size() > 11 && !fields[11].empty()};
}

}  // namespace opforge::internal

#include "builder/extension/host_job.hpp"

#include "support/fields.hpp"

namespace opforge::internal {

Strings HostJob::encode() const {
  return {folder,
          pack_fields(arguments),
          pack_fields(nvcc_macros),
          unit,
          pack_fields(tested_macros),
          pack_fields(kept),
          pack_fields(unread_headers),
          pack_fields(read_headers),
          header_file};
}

HostJob HostJob::decode(const Strings& fields) {
  const auto list = [&](std::size_t index) { return expect_fields(fields.at(index), 0); };
  return {fields.at(0), list(1), list(2), fields.at(3), list(4),
          list(5),      list(6), list(7), fields.at(8)};
}

Strings HostResult::encode() const {
  Strings fields = instances.encode();
  fields.insert(fields.begin(), inputs.encode());
  fields.insert(fields.end(),
                {join(words, " "), join(tested_macros, " "), needs_plain_headers ? "1" : "",
                 missing_body, uses_openmp ? "1" : ""});
  fields.push_back(pack_fields(launched));
  fields.push_back(output);
  return fields;
}

HostResult HostResult::decode(Strings fields) {
  return {.output = std::move(fields.at(10)),
          .inputs = Inputs::decode(fields[0]),
          .instances = Instances::decode(fields[1], fields[2], fields[3]),
          .launched = expect_fields(fields[9], 0),
          .words = split(fields[4], " "),
          .tested_macros = split(fields[5], " "),
          .needs_plain_headers = fields[6] == "1",
          .missing_body = fields[7],
          .uses_openmp = fields[8] == "1"};
}

}  // namespace opforge::internal

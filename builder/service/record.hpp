#pragma once

#include "builder/generate/catalog.hpp"

// A record is a folder of blobs (see BlobFolder) beside a file `opforge-record` that holds the line
// `format 1`. Each blob is named by its content, so any number of ranks can write at once, and two
// records can be copied into one. None holds a target or a path. By their kind, the payloads are:
//
//   source    a user's op, as `OpSource::encode` has it, under its identity
//   variant   fields: that identity in hex, the variant's name, its entry and its overload;
//             and for an extension, its checks
//   builtin   fields: a built-in op's name and the variant's. Its sources are the release's own
//   tuning    as in tuning.hpp, and under the key that it has everywhere

namespace opforge::internal {

/// Adds the op, and the variant if there is one. Trouble costs one warning.
void add_to_record(const Path& record, const OpSource& op, const Variant* variant);
void add_tuning_to_record(const Path& record, const Digest& key, const std::string& tuning);

struct RecordedOp {
  std::shared_ptr<const OpSource> source;
  std::vector<Variant> variants;
};

/// Built-in variants come back under today's names: see successors.hpp. Throws if any part cannot
/// be read.
std::vector<RecordedOp> read_record(const Path& record, const Catalog& catalog);
/// Each is an encoded Tuning.
std::map<Digest, std::string> read_recorded_tunings(const Path& record);

}  // namespace opforge::internal

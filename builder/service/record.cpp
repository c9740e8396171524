#include "builder/service/record.hpp"

#include <algorithm>
#include <map>

#include "builder/service/successors.hpp"
#include "builder/service/tuning.hpp"
#include "cache/blob_folder.hpp"
#include "cache/marked_folder.hpp"
#include "support/error.hpp"
#include "support/fields.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

constexpr const char* folder_kind = "record";
constexpr mode_t file_mode = 0664;

using OpsById = std::map<std::string, RecordedOp>;

void add_users_variant(OpsById& ops, const Blob& blob) {
  const Strings fields = expect_fields(blob.payload, 4);
  RecordedOp& op = ops[fields[0]];
  if (!op.source) {
    fail(ErrorCode::io, "it has a kernel of {}, and not its source", quote(blob.labels.name));
  }
  op.variants.push_back(op.source->has_manifest() ? op.source->variant(fields[1])
                                                  : Variant{fields[1], fields[2], 0, fields[3],
                                                            fields.size() > 4 ? fields[4] : ""});
}

/// An unknown name is refused. Leaving it out would make a bundle that fails the program later.
void add_builtin_variant(OpsById& ops, const Blob& blob, Successors& successors) {
  const Strings fields = expect_fields(blob.payload, 2);
  const auto found = successors.of(fields[0], fields[1]);
  if (!found) {
    fail(ErrorCode::io,
         "it has the kernel {} of the built-in op {}, which this opforge does not know, so a later "
         "release wrote it. Build with the release that the program runs on. If that is this one, "
         "record the program again, or pass --all in place of --from.",
         quote(fields[1]), quote(fields[0]));
  }
  for (const auto& [source, variant] : *found) {
    RecordedOp& op = ops[formatted("{}{}", builtin_prefix, source->name())];
    op.source = source;
    if (std::ranges::count(op.variants, variant->name, &Variant::name) == 0) {
      op.variants.push_back(*variant);
    }
  }
}

void add_blob(const Path& record, const Digest& key, const std::function<Blob()>& make) {
  try {
    if (const BlobFolder blobs(record); !blobs.file(key)) {
      MarkedFolder{record, folder_kind}.mark(file_mode);
      std::ignore = blobs.write(key, make(), file_mode);
    }
  } catch (const Error& error) {
    warn_once("record", formatted("OPFORGE_RECORD will be incomplete: {}", error.what()));
  }
}

}  // namespace

void add_to_record(const Path& record, const OpSource& op, const Variant* variant) {
  if (!op.is_builtin()) {
    add_blob(record, op.identity(),
             [&] { return Blob{{.kind = "source", .name = op.name()}, op.encode()}; });
  }
  if (variant == nullptr) {
    return;
  }
  Strings parts = {op.identity().hex(), variant->name, variant->entry, variant->overload};
  if (!variant->checks.empty()) {
    parts.push_back(variant->checks);
  }
  const std::string fields =
      pack_fields(op.is_builtin() ? Strings{op.name(), variant->name} : parts);
  add_blob(record, Digest::of(fields), [&] {
    return Blob{{.kind = op.is_builtin() ? "builtin" : "variant", .name = op.name()}, fields};
  });
}

void add_tuning_to_record(const Path& record, const Digest& key, const std::string& tuning) {
  add_blob(record, key, [&] { return tuning_blob(tuning); });
}

std::map<Digest, std::string> read_recorded_tunings(const Path& record) {
  const BlobFolder blobs(record);
  std::map<Digest, std::string> tunings;
  for (const BlobFile& file : blobs.files()) {
    if (blobs.labels(file.key).value_or(Labels{}).kind == tuning_kind) {
      tunings[file.key] = blobs.read(file.key).value_or(Blob{}).payload;
    }
  }
  return tunings;
}

std::vector<RecordedOp> read_record(const Path& record, const Catalog& catalog) {
  MarkedFolder{record, folder_kind}.check();
  const BlobFolder blobs(record);
  const auto files = blobs.files();
  if (files.empty()) {
    fail(ErrorCode::io, "the record {} is empty, or cannot be listed", record.native());
  }
  OpsById ops;
  try {
    std::vector<Blob> variants;
    for (const BlobFile& file : files) {
      Blob blob = blobs.read(file.key).value_or(Blob{});
      if (blob.labels.kind == "source") {
        ops[file.key.hex()].source = std::make_shared<OpSource>(OpSource::decode(blob.payload));
      } else if (blob.labels.kind != tuning_kind) {
        variants.push_back(std::move(blob));
      }
    }
    Successors successors(catalog);
    for (const Blob& blob : variants) {
      if (blob.labels.kind == "builtin") {
        add_builtin_variant(ops, blob, successors);
      } else {
        add_users_variant(ops, blob);
      }
    }
  } catch (const Error& error) {
    fail(ErrorCode::io, "cannot read the record {}: {}", record.native(), error.what());
  }
  std::vector<RecordedOp> all;
  for (auto& [id, op] : ops) {
    all.push_back(std::move(op));
  }
  return all;
}

}  // namespace opforge::internal

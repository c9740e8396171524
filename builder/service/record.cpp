#include "builder/service/record.hpp"

#include <map>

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

void add_variant(OpsById& ops, const Blob& blob, const Catalog& catalog) {
  const bool is_builtin = blob.labels.kind == "builtin";
  const Strings fields = expect_fields(blob.payload, is_builtin ? 2 : 4);
  RecordedOp& op = ops[fields[0]];
  if (!op.source && is_builtin && catalog.find(fields[0]) != nullptr) {
    op.source = catalog.open_builtin(fields[0]);
  }
  if (!op.source) {
    fail(ErrorCode::io, "it has a kernel of {}, and {}", quote(blob.labels.name),
         is_builtin ? "this opforge has no such op" : "not its source");
  }
  op.variants.push_back(op.source->has_manifest() ? op.source->variant(fields[1])
                                                  : Variant{fields[1], fields[2], 0, fields[3]});
}

}  // namespace

void add_to_record(const Path& record, const OpSource& op, const Variant* variant) {
  const BlobFolder blobs(record);
  const auto add = [&](const Digest& key, const char* kind, const auto& payload) {
    if (!blobs.file(key)) {
      MarkedFolder{record, folder_kind}.mark(file_mode);
      std::ignore =
          blobs.write(key, {{.kind = kind, .name = op.name()}, std::string(payload())}, file_mode);
    }
  };
  try {
    if (!op.is_builtin()) {
      add(op.identity(), "source", [&] { return op.encode(); });
    }
    if (variant != nullptr) {
      const std::string fields = op.is_builtin() ? pack_fields({op.name(), variant->name})
                                                 : pack_fields({op.identity().hex(), variant->name,
                                                                variant->entry, variant->overload});
      add(Digest::of(fields), op.is_builtin() ? "builtin" : "variant",
          [&] { return std::string_view(fields); });
    }
  } catch (const Error& error) {
    warn_once("record", formatted("OPFORGE_RECORD will be incomplete: {}", error.what()));
  }
}

std::vector<RecordedOp> read_record(const Path& record, const Catalog& catalog) {
  MarkedFolder{record, folder_kind}.check();
  const BlobFolder blobs(record);
  OpsById ops;
  try {
    std::vector<Blob> variants;
    for (const BlobFile& file : blobs.files()) {
      Blob blob = blobs.read(file.key).value_or(Blob{});
      if (blob.labels.kind == "source") {
        ops[file.key.hex()].source = std::make_shared<OpSource>(OpSource::decode(blob.payload));
      } else {
        variants.push_back(std::move(blob));
      }
    }
    for (const Blob& blob : variants) {
      add_variant(ops, blob, catalog);
    }
  } catch (const Error& error) {
    fail(ErrorCode::io, "cannot read the record {}: {}", record.native(), error.what());
  }
  if (ops.empty()) {
    fail(ErrorCode::io, "the record {} is empty, or cannot be listed", record.native());
  }
  std::vector<RecordedOp> all;
  for (auto& [id, op] : ops) {
    all.push_back(std::move(op));
  }
  return all;
}

}  // namespace opforge::internal

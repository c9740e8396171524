#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cache/blob_folder.hpp"
#include "cache/database.hpp"

namespace opforge::internal {

struct IndexEntry {
  BlobFile file;
  Labels labels;
  std::int64_t hits = 0;
};

/// What happened on this node to the entries of one kind, those since removed included.
struct Statistics {
  std::int64_t hits = 0;
  std::int64_t stores = 0;
  std::int64_t evictions = 0;
  std::int64_t copies = 0;
};

/// The SQLite index of a blob folder. Only its counts of use cannot be rebuilt from the blobs.
class Index {
 public:
  /// Opens or creates a file, or ":memory:".
  explicit Index(const std::string& path);

  [[nodiscard]] bool is_stored() const { return stored_; }

  void add(const BlobFile& file, const Blob& blob);
  void add_hits(const std::vector<Digest>& keys);
  void record_evictions(const std::vector<Digest>& keys);

  /// Makes the index agree with the folder, which other nodes and killed processes also change.
  void reconcile(const BlobFolder& folder);
  /// In seconds since 1970; nothing for a new index.
  [[nodiscard]] std::optional<std::int64_t> reconciled_at();

  /// Least recently used first.
  [[nodiscard]] std::vector<IndexEntry> entries();
  [[nodiscard]] std::uint64_t total_bytes();
  [[nodiscard]] Statistics statistics(const std::string& kind);
  void reset_statistics();

  /// Throws DamagedDatabase if SQLite finds fault with any page.
  void check_integrity();

 private:
  void put(const BlobFile& file, const Labels& labels);
  void count(const char* event, const std::string& key);

  Database database_;
  bool stored_;
};

}  // namespace opforge::internal

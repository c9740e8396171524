#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cache/blob_folder.hpp"
#include "cache/index.hpp"

// A store's folder, format 1. Nothing outside `v1/` is touched.
//
//   v1/blobs/, v1/tmp/   see BlobFolder
//   v1/locks/<key>       see KeyLock
//   v1/notes/<topic>     see `Cache::leave_note`
//   v1/index.sqlite      see Index
//   v1/hits              the 32-byte key of each hit that the index has not yet counted
//
// On a network file system the last two are in a folder on the node instead.

namespace opforge::internal {

/// What an act of maintenance did.
struct Cleanup {
  std::uint64_t examined = 0;
  std::uint64_t removed = 0;
  std::uint64_t bytes_freed = 0;
  /// One message for each thing that should have gone and could not be removed.
  Strings failures;

  Cleanup& operator+=(const Cleanup& other);
};

enum class Freshness {
  indexed,     ///< From the index alone: quick, and blind to other nodes' latest changes.
  reconciled,  ///< After comparing the index with every file.
};

/// One folder of blobs with its index and its size cap. It holds no open file between calls.
class Store {
 public:
  /// `node_folder`, inside the private folder, is used if `folder` is on a network file system.
  Store(Path folder, Path node_folder, std::uint64_t capacity);

  [[nodiscard]] const Path& folder() const { return folder_; }
  [[nodiscard]] Path lock_path(const Digest& key) const;

  /// Takes no lock and leaves the index alone. Throws if the blob is unreadable or damaged.
  [[nodiscard]] std::optional<Blob> read(const Digest& key) const;
  /// Makes the blob visible to readers. `admit` must follow.
  [[nodiscard]] BlobFile write(const Digest& key, const Blob& blob) const;
  /// Indexes a blob that was just written, and evicts others if the store is over its cap.
  void admit(const BlobFile& file, const Blob& blob) const;

  /// To read without counting a use.
  [[nodiscard]] const BlobFolder& blobs() const { return blobs_; }
  [[nodiscard]] Path note_path(const Digest& topic) const;

  [[nodiscard]] std::vector<IndexEntry> entries(Freshness freshness) const;
  [[nodiscard]] Statistics statistics(const std::string& kind) const;

  /// Removes each blob that fails its checksum, and rebuilds a damaged index.
  [[nodiscard]] Cleanup verify() const;
  /// Evicts down to the cap, and removes what killed processes left behind.
  [[nodiscard]] Cleanup prune() const;
  [[nodiscard]] Cleanup clear() const;

 private:
  [[nodiscard]] Path index_folder() const;
  /// Runs `work` on the index: rebuilt if it is damaged, and built in memory if it cannot be used.
  /// So `work` may run more than once.
  void with_index(const std::function<void(Index&)>& work) const;
  void note_hit(const Digest& key) const;
  void refresh(Index& index) const;
  Cleanup evict_down_to(Index& index, std::uint64_t limit) const;
  bool discard(const BlobFile& file, Cleanup& cleanup) const;
  void sweep_leftovers() const;

  Path folder_;
  Path node_folder_;
  BlobFolder blobs_;
  std::uint64_t capacity_;
};

/// The cache's troubles share one warning per process.
void warn_about_cache(const std::string& message);

}  // namespace opforge::internal

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cache/blob.hpp"
#include "support/file.hpp"

namespace opforge::internal {

struct BlobFile {
  Digest key;
  std::uint64_t bytes = 0;
  /// The file's modification time, in nanoseconds since 1970. Every node that shares it sees this.
  std::int64_t last_used = 0;
};

/// Blobs under one root, each at `blobs/<first two digits of its key>/<key>`. Writes go by `tmp/`.
class BlobFolder {
 public:
  explicit BlobFolder(Path root) : root_(std::move(root)) {}

  [[nodiscard]] const Path& root() const { return root_; }
  [[nodiscard]] Path staging() const { return root_ / "tmp"; }
  [[nodiscard]] Path path_of(const Digest& key) const;

  /// Nothing if there is no such blob. Throws if it is unreadable or damaged.
  [[nodiscard]] std::optional<Blob> read(const Digest& key) const;
  /// Nothing if the blob is missing, unreadable or too damaged to tell.
  [[nodiscard]] std::optional<Labels> labels(const Digest& key) const;
  [[nodiscard]] std::optional<BlobFile> file(const Digest& key) const;
  [[nodiscard]] std::vector<BlobFile> files() const;

  /// Returns the size of the file.
  [[nodiscard]] std::uint64_t write(const Digest& key, const Blob& blob, mode_t mode) const;
  /// Records a use, where the file system allows.
  void touch(const Digest& key) const;

 private:
  Path root_;
};

}  // namespace opforge::internal

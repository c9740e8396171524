#pragma once

#include <map>
#include <optional>
#include <vector>

#include "cache/blob_folder.hpp"

// A bundle is a folder of read-only blobs (see BlobFolder) beside a file `opforge-bundle` that
// holds the line `format 1`. It has no index, lock or absolute path, and reading it writes nothing.

namespace opforge::internal {

class Bundle {
 public:
  /// Throws unless `folder` is a bundle of a format that this release reads.
  explicit Bundle(const Path& folder);

  /// Throws unless `write` may be given this folder: a new one, an empty one or a bundle.
  static void check_destination(const Path& folder);
  /// Makes `folder` a bundle that holds `blobs`, beside any that it held before.
  static void write(const Path& folder, const std::map<Digest, Blob>& blobs);

  [[nodiscard]] const Path& folder() const { return blobs_.root(); }
  /// A damaged blob warns and counts as missing.
  [[nodiscard]] std::optional<Blob> find(const Digest& key) const;
  [[nodiscard]] std::map<Digest, Labels> contents() const;

 private:
  BlobFolder blobs_;
};

}  // namespace opforge::internal

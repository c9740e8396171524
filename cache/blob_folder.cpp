#include "cache/blob_folder.hpp"

#include <fcntl.h>

#include "support/error.hpp"

namespace opforge::internal {

Path BlobFolder::path_of(const Digest& key) const {
  const std::string name = key.hex();
  return root_ / "blobs" / name.substr(0, 2) / name;
}

std::optional<Blob> BlobFolder::read(const Digest& key) const {
  const Path path = path_of(key);
  const auto file = File::open_if_present(path);
  if (!file) {
    return std::nullopt;
  }
  auto blob = decode_blob(key, file->read_all(largest_blob));
  if (!blob) {
    fail(ErrorCode::io, "{} is damaged", path.native());
  }
  return blob;
}

std::optional<Labels> BlobFolder::labels(const Digest& key) const {
  return decode_labels(key, peek_file(path_of(key), blob_head_size));
}

std::optional<BlobFile> BlobFolder::file(const Digest& key) const {
  const auto status = status_of(path_of(key));
  if (!status) {
    return std::nullopt;
  }
  return BlobFile{.key = key,
                  .bytes = static_cast<std::uint64_t>(status->st_size),
                  .last_used = status->st_mtim.tv_sec * 1'000'000'000 + status->st_mtim.tv_nsec};
}

std::vector<BlobFile> BlobFolder::files() const {
  std::vector<BlobFile> found;
  for (const Path& shard : list_folder(root_ / "blobs")) {
    for (const Path& path : list_folder(shard)) {
      const auto key = Digest::from_hex(path.filename().native());
      if (const auto blob = key ? file(*key) : std::nullopt) {
        found.push_back(*blob);
      }
    }
  }
  return found;
}

std::uint64_t BlobFolder::write(const Digest& key, const Blob& blob, mode_t mode) const {
  const std::string bytes = encode_blob(key, blob);
  write_atomically(path_of(key), bytes, staging(), mode);
  return bytes.size();
}

void BlobFolder::touch(const Digest& key) const {
  ::utimensat(AT_FDCWD, path_of(key).c_str(), nullptr, 0);
}

}  // namespace opforge::internal

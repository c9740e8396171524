#include "cache/bundle.hpp"

#include <unistd.h>

#include <tuple>

#include "cache/marked_folder.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

constexpr const char* folder_kind = "bundle";
constexpr mode_t read_only = 0444;

}  // namespace

Bundle::Bundle(const Path& folder) : blobs_(folder) {
  MarkedFolder{folder, folder_kind}.check();
}

void Bundle::check_destination(const Path& folder) {
  MarkedFolder{folder, folder_kind}.check_destination();
}

void Bundle::write(const Path& folder, const std::map<Digest, Blob>& blobs) {
  MarkedFolder{folder, folder_kind}.mark(read_only);
  const BlobFolder destination(folder);
  for (const auto& [key, blob] : blobs) {
    std::ignore = destination.write(key, blob, read_only);
  }
  ::rmdir(destination.staging().c_str());
}

std::optional<Blob> Bundle::find(const Digest& key) const {
  try {
    return blobs_.read(key);
  } catch (const Error& error) {
    warn_once(folder().native(), formatted("{}. Build the bundle again.", error.what()));
    return std::nullopt;
  }
}

std::map<Digest, Labels> Bundle::contents() const {
  std::map<Digest, Labels> found;
  for (const BlobFile& file : blobs_.files()) {
    if (auto labels = blobs_.labels(file.key)) {
      found.emplace(file.key, std::move(*labels));
    }
  }
  return found;
}

}  // namespace opforge::internal

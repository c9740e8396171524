#include "cache/bundle.hpp"

#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "support/error.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

constexpr const char* marker_name = "opforge-bundle";
constexpr int bundle_format = 1;
constexpr mode_t read_only = 0444;

}  // namespace

Bundle::Bundle(const Path& folder) : blobs_(folder) {
  if (!is_folder(folder)) {
    fail(ErrorCode::io, "there is no folder {}", folder.native());
  }
  const auto format = integer_after(peek_file(folder / marker_name, 256), "format");
  if (!format) {
    fail(ErrorCode::io, "{} is not a bundle: it has no readable file {}", folder.native(),
         marker_name);
  }
  if (*format != bundle_format) {
    fail(ErrorCode::io, "the bundle {} has format {}, and this opforge reads format {}",
         folder.native(), *format, bundle_format);
  }
}

void Bundle::check_destination(const Path& folder) {
  if (status_of(folder) && !is_folder(folder)) {
    fail(ErrorCode::invalid_argument, "cannot write a bundle to {}: it is not a folder",
         folder.native());
  }
  if (is_file(folder / marker_name)) {
    const Bundle existing(folder);
    return;
  }
  // A write that was killed at its very start leaves just a temporary file.
  const auto is_draft = [](const Path& path) { return path.extension() == ".tmp"; };
  if (!std::ranges::all_of(list_folder(folder), is_draft)) {
    fail(ErrorCode::invalid_argument,
         "cannot write a bundle to {}: it holds other files. Name a new folder, an empty one or a "
         "bundle.",
         folder.native());
  }
}

void Bundle::write(const Path& folder, const std::map<Digest, Blob>& blobs) {
  check_destination(folder);
  write_atomically(folder / marker_name, formatted("format {}\n", bundle_format), folder,
                   read_only);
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

#include "builder/sources/source_tree.hpp"

#include <fcntl.h>

#include <algorithm>

#include "support/error.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

const EmbeddedFile* find_embedded(std::span<const EmbeddedFile> files, const Path& path) {
  const auto found = std::ranges::find(files, path.native(), &EmbeddedFile::path);
  return found == files.end() ? nullptr : &*found;
}

std::string plain_text(std::string bytes, const Path& path) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    fail(ErrorCode::invalid_op, "{} is UTF-16. Save it as UTF-8.", path.native());
  }
  if (bytes.find('\0') != std::string::npos) {
    fail(ErrorCode::invalid_op, "{} is not UTF-8 text: it holds a zero byte", path.native());
  }
  if (bytes.starts_with("\xef\xbb\xbf")) {
    bytes.erase(0, 3);
  }
  if (bytes.find('\r') != std::string::npos) {
    bytes = replace_all(replace_all(bytes, "\r\n", "\n"), "\r", "\n");
  }
  return bytes;
}

}  // namespace

std::optional<Path> SourceTree::locate(const Path& path) const {
  if (embedded_) {
    Path normal = path.lexically_normal();
    if (find_embedded(*embedded_, normal) != nullptr) {
      return normal;
    }
    if (!and_disk_ || path.is_relative()) {
      return std::nullopt;
    }
  }
  const auto status = status_of(path);
  if (!status || S_ISDIR(status->st_mode)) {
    return std::nullopt;
  }
  // A link to a file elsewhere is not followed: as with nvcc, its includes are found beside the
  // link.
  const Path folder = real_path(path.has_parent_path() ? path.parent_path() : ".");
  const Path real = real_path(path);
  return real.parent_path() == folder ? real : folder / path.filename();
}

std::string SourceTree::read(const Path& path, std::uint64_t limit) const {
  if (const EmbeddedFile* file = embedded_ ? find_embedded(*embedded_, path) : nullptr) {
    if (file->text.size() > limit) {
      fail(ErrorCode::invalid_op, "{} is larger than {}", path.native(), format_size(limit));
    }
    return plain_text(std::string(file->text), path);
  }
  try {
    return plain_text(File::open(path, O_RDONLY).read_all(limit), path);
  } catch (const Error& error) {
    throw Error(ErrorCode::invalid_op, error.what());
  }
}

}  // namespace opforge::internal

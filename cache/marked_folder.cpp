#include "cache/marked_folder.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

constexpr int folder_format = 1;

Path marker_of(const MarkedFolder& folder) {
  return folder.path / formatted("opforge-{}", folder.kind);
}

}  // namespace

void MarkedFolder::check() const {
  if (!is_folder(path)) {
    fail(ErrorCode::io, "there is no folder {}", path.native());
  }
  const auto format = integer_after(peek_file(marker_of(*this), 256), "format");
  if (!format) {
    fail(ErrorCode::io, "{} is not a {}: it has no readable file {}", path.native(), kind,
         marker_of(*this).filename().native());
  }
  if (*format != folder_format) {
    fail(ErrorCode::io, "the {} {} has format {}, and this opforge reads format {}", kind,
         path.native(), *format, folder_format);
  }
}

void MarkedFolder::check_destination() const {
  if (status_of(path) && !is_folder(path)) {
    fail(ErrorCode::invalid_argument, "cannot write a {} to {}: it is not a folder", kind,
         path.native());
  }
  // Another process writes its marker before anything else, so that is looked for second.
  const Paths files = list_folder(path);
  if (is_file(marker_of(*this))) {
    check();
    return;
  }
  // A write that was killed at its very start leaves just a temporary file.
  if (!std::ranges::all_of(files, [](const Path& file) { return file.extension() == ".tmp"; })) {
    fail(ErrorCode::invalid_argument,
         "cannot write a {0} to {1}: it holds other files. Name a new folder, an empty one or a "
         "{0}.",
         kind, path.native());
  }
}

void MarkedFolder::mark(mode_t mode) const {
  check_destination();
  if (!is_file(marker_of(*this))) {
    write_atomically(marker_of(*this), formatted("format {}\n", folder_format), path, mode);
  }
}

}  // namespace opforge::internal

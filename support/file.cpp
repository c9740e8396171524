#include "support/file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "support/error.hpp"
#include "support/hash.hpp"
#include "support/safe_io.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

int open_descriptor(const Path& path, int flags, mode_t mode) {
  return above_standard_streams(static_cast<int>(
      TEMP_FAILURE_RETRY(::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, mode))));
}

File adopt_regular(int descriptor, const Path& path) {
  if (descriptor < 0) {
    fail_io("open", path.native());
  }
  File file(descriptor, path);
  if (!S_ISREG(file.status().st_mode)) {
    fail(ErrorCode::io, "cannot open {}: it is not a regular file", path.native());
  }
  return file;
}

}  // namespace

File::~File() {
  if (descriptor_ >= 0) {
    ::close(descriptor_);
  }
}

File File::open(const Path& path, int flags, mode_t mode) {
  return adopt_regular(open_descriptor(path, flags, mode), path);
}

std::optional<File> File::open_if_present(const Path& path) {
  const int descriptor = open_descriptor(path, O_RDONLY, 0);
  if (descriptor < 0 && (errno == ENOENT || errno == ENOTDIR)) {
    return std::nullopt;
  }
  return adopt_regular(descriptor, path);
}

FileStatus File::status() const {
  FileStatus status{};
  if (::fstat(descriptor_, &status) != 0) {
    fail_io("examine", path_.native());
  }
  return status;
}

std::string File::read(std::uint64_t offset, std::size_t size) const {
  std::string bytes(size, '\0');
  std::size_t done = 0;
  while (done < size) {
    const auto count = TEMP_FAILURE_RETRY(
        ::pread(descriptor_, bytes.data() + done, size - done, static_cast<off_t>(offset + done)));
    if (count < 0) {
      fail_io("read", path_.native());
    }
    if (count == 0) {
      break;
    }
    done += count;
  }
  bytes.resize(done);
  return bytes;
}

std::string File::read_all(std::uint64_t limit) const {
  const auto bytes = size();
  if (bytes > limit) {
    fail(ErrorCode::io, "cannot read {}: it has {} and the limit is {}", path_.native(),
         format_size(bytes), format_size(limit));
  }
  return read(0, bytes);
}

void File::write(std::string_view bytes) const {
  const QuietWrites quiet;
  while (!bytes.empty()) {
    const auto count = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) {
      fail_io("write", path_.native());
    }
    bytes.remove_prefix(count);
  }
}

void File::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) {
    fail_io("write", path_.native());
  }
}

std::optional<FileStatus> status_of(const Path& path) {
  FileStatus status{};
  if (::stat(path.c_str(), &status) != 0) {
    return std::nullopt;
  }
  return status;
}

std::optional<std::int64_t> birth_time_of(const Path& path) {
  struct statx status{};
  if (::statx(AT_FDCWD, path.c_str(), 0, STATX_BTIME, &status) != 0 ||
      (status.stx_mask & STATX_BTIME) == 0) {
    return std::nullopt;
  }
  return status.stx_btime.tv_sec * 1'000'000'000 + status.stx_btime.tv_nsec;
}

bool is_file(const Path& path) {
  const auto status = status_of(path);
  return status && S_ISREG(status->st_mode);
}

bool is_folder(const Path& path) {
  const auto status = status_of(path);
  return status && S_ISDIR(status->st_mode);
}

Path real_path(const Path& path) {
  std::error_code error;
  Path real = std::filesystem::canonical(path, error);
  return error ? path : real;
}

std::string peek_file(const Path& path, std::size_t limit) {
  try {
    const auto file = File::open_if_present(path);
    return file ? file->read(0, limit) : "";
  } catch (const Error&) {
    return "";
  }
}

Paths list_folder(const Path& folder) {
  Paths entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries, {}, &Path::native);
  return entries;
}

void make_folders(const Path& folder) {
  if (is_folder(folder)) {
    return;
  }
  if (folder.has_relative_path() && folder.has_parent_path()) {
    make_folders(folder.parent_path());
  }
  if (::mkdir(folder.c_str(), 0775) != 0) {
    const int reason = errno;
    if (!is_folder(folder)) {
      fail_io("create the folder", folder.native(), reason);
    }
  }
}

void write_atomically(const Path& path, std::string_view bytes, const Path& staging, mode_t mode) {
  make_folders(staging);
  make_folders(path.parent_path());
  const Path draft = staging / (random_name() + ".tmp");
  try {
    // No fsync: readers verify a checksum, so a file torn by a power cut is only a miss.
    File file = File::open(draft, O_WRONLY | O_CREAT | O_EXCL, mode);
    file.write(bytes);
    file.close();
    if (::rename(draft.c_str(), path.c_str()) != 0) {
      fail_io("write", path.native());
    }
  } catch (const Error&) {
    remove_file(draft);
    throw;
  }
}

bool remove_file(const Path& path) {
  return ::remove(path.c_str()) == 0 || errno == ENOENT;
}

}  // namespace opforge::internal

#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace opforge::internal {

using Path = std::filesystem::path;
using Paths = std::vector<Path>;
using FileStatus = struct stat;

/// An open file. Failures throw errors that name the action, the path and the reason.
class File {
 public:
  File() = default;
  File(int descriptor, Path path) : descriptor_(descriptor), path_(std::move(path)) {}
  File(File&& other) noexcept { swap(other); }
  File& operator=(File&& other) noexcept {
    swap(other);
    return *this;
  }
  ~File();

  /// Opens with open(2)'s flags, closed on exec. What is not a regular file is refused, so that a
  /// pipe or a device cannot hang the caller.
  static File open(const Path& path, int flags, mode_t mode = 0664);
  /// Opens for reading; nothing if there is no such file.
  static std::optional<File> open_if_present(const Path& path);

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] FileStatus status() const;
  [[nodiscard]] std::uint64_t size() const { return status().st_size; }

  /// Up to `size` bytes from `offset`; fewer only at the end of the file.
  [[nodiscard]] std::string read(std::uint64_t offset, std::size_t size) const;
  /// The whole file, which must not be larger than `limit`.
  [[nodiscard]] std::string read_all(std::uint64_t limit) const;
  void write(std::string_view bytes) const;
  /// Closes and checks the result: a network file system may report a failed write only now.
  void close();

 private:
  void swap(File& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    path_.swap(other.path_);
  }

  int descriptor_ = -1;
  Path path_;
};

/// Follows links; nothing if the path cannot be reached.
std::optional<FileStatus> status_of(const Path& path);
/// In nanoseconds since 1970. Nothing where the file system does not keep it.
std::optional<std::int64_t> birth_time_of(const Path& path);
bool is_file(const Path& path);
bool is_folder(const Path& path);

/// The path without links or dots, or as it is where that cannot be worked out.
Path real_path(const Path& path);

/// The first `limit` bytes of a file, or "" if it cannot be read. For probing the machine.
std::string peek_file(const Path& path, std::size_t limit = 65536);

/// A folder's entries in order of name; none if it cannot be read.
Paths list_folder(const Path& folder);

/// Creates a folder and its parents. Whatever the umask, others cannot write to them.
void make_folders(const Path& folder);

/// Writes in `staging` and renames into place, so a reader sees the whole file or none of it.
void write_atomically(const Path& path, std::string_view bytes, const Path& staging, mode_t mode);

/// Whether the file is gone afterwards.
bool remove_file(const Path& path);

}  // namespace opforge::internal

#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "support/file.hpp"

namespace opforge::internal {

/// A source file in memory. Of one in the library, the path is relative to the repository.
struct EmbeddedFile {
  std::string_view path;
  std::string_view text;
};

inline constexpr std::uint64_t largest_source_file = std::uint64_t{16} << 20;

/// Where an op's files come from: the disk or memory. All else treats the two alike.
class SourceTree {
 public:
  /// The disk.
  SourceTree() = default;
  /// These files alone; or these, and the disk for absolute paths.
  explicit SourceTree(std::span<const EmbeddedFile> files, bool and_disk = false)
      : embedded_(files), and_disk_(and_disk) {}

  /// One spelling for every path that reaches the same name in the same folder. Nothing if there is
  /// no such file.
  [[nodiscard]] std::optional<Path> locate(const Path& path) const;

  /// The text, with no byte-order mark and with LF line ends. Throws if it is not text.
  [[nodiscard]] std::string read(const Path& path, std::uint64_t limit = largest_source_file) const;

 private:
  std::optional<std::span<const EmbeddedFile>> embedded_;
  bool and_disk_ = false;
};

}  // namespace opforge::internal

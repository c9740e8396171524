#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "support/file.hpp"

namespace opforge::internal {

/// A source file that is compiled into the library. Its path is relative to the repository.
struct EmbeddedFile {
  std::string_view path;
  std::string_view text;
};

inline constexpr std::uint64_t largest_source_file = std::uint64_t{16} << 20;

/// Where an op's files come from: the disk or the library. All else treats the two alike.
class SourceTree {
 public:
  /// The disk.
  SourceTree() = default;
  explicit SourceTree(std::span<const EmbeddedFile> files) : embedded_(files) {}

  /// One spelling for every path that reaches the same name in the same folder. Nothing if there is
  /// no such file.
  [[nodiscard]] std::optional<Path> locate(const Path& path) const;

  /// The text, with no byte-order mark and with LF line ends. Throws if it is not text.
  [[nodiscard]] std::string read(const Path& path, std::uint64_t limit = largest_source_file) const;

 private:
  std::optional<std::span<const EmbeddedFile>> embedded_;
};

}  // namespace opforge::internal

#pragma once

#include "support/file.hpp"

namespace opforge::internal {

/// A file with no name on any disk, so that a killed process leaves nothing behind.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes);

  /// This user's other processes can open it too.
  [[nodiscard]] Path path() const;

 private:
  File file_;
};

}  // namespace opforge::internal

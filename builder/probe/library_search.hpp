#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/file.hpp"

namespace opforge::internal {

/// A folder that may hold CUDA's libraries.
struct LibraryFolder {
  Path path;
  /// `process`, `pip`, `conda`, `CUDA_HOME` or `system`.
  std::string origin;
};

struct LibraryFile {
  Path path;
  std::string origin;
  int major = 0;
};

/// The places where CUDA's libraries get installed, in order of preference. Searching lists no
/// large folder and runs no program, since it is part of every process's first launch.
class LibrarySearch {
 public:
  LibrarySearch();

  /// Every `<stem>.so.<major>`, best first, each file once.
  [[nodiscard]] std::vector<LibraryFile> find(std::string_view stem) const;
  [[nodiscard]] const std::vector<LibraryFolder>& folders() const { return folders_; }
  /// Where the search went, in words, for when it finds nothing.
  [[nodiscard]] static std::string description();

 private:
  void add(const Path& folder, const char* origin);
  void add_prefix(const Path& prefix, const char* origin);
  void add_wheels(const Path& site_packages);
  void add_system();

  std::vector<LibraryFolder> folders_;
};

/// Every `<stem>.so.<major>` in one folder, newest first.
std::vector<LibraryFile> libraries_in(const LibraryFolder& folder, std::string_view stem);

}  // namespace opforge::internal

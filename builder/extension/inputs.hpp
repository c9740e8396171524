#pragma once

#include <map>
#include <string>

#include "support/file.hpp"

namespace opforge::internal {

/// The files that a step of a build read, and those that it looked for in vain. Its result serves
/// for as long as they are the same.
class Inputs {
 public:
  /// One of the user's, by its bytes.
  void add_text(const Path& path, std::string_view bytes);
  /// The same, for bytes that have been through `without_kernel_bodies`.
  void add_host_text(const Path& path, std::string_view bytes);
  /// An installed header or library, by its size and time.
  void add_installed(const Path& path);
  /// It is noted as the highest folder above it that is missing, since thousands share that.
  void add_absent(const Path& path);
  void add(const Inputs& others);
  /// Adds a user's file that was read at some time after `start`. If it has been written since,
  /// these inputs are never current.
  void add_text_read_since(const Path& path, std::filesystem::file_time_type start);
  /// Has kernel bodies count too.
  void count_whole_texts(std::filesystem::file_time_type start);

  [[nodiscard]] bool are_current() const;
  [[nodiscard]] Paths installed() const;

  /// For the cache, under keys that name the release.
  [[nodiscard]] std::string encode() const;
  static Inputs decode(std::string_view bytes);

 private:
  /// By path: a letter for the kind, and then the evidence.
  std::map<std::string, std::string> stamps_;
};

}  // namespace opforge::internal

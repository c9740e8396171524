#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "opforge/error.hpp"
#include "support/file.hpp"
#include "support/hash.hpp"

namespace opforge::internal {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// The message of the Error that `work` must throw with this code.
template <typename Work>
std::string message_of(ErrorCode code, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    EXPECT_EQ(static_cast<int>(error.code()), static_cast<int>(code)) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

/// A folder that is removed with the test.
class Scratch {
 public:
  Scratch() { make_folders(path_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const Path& path() const { return path_; }

  void write(const Path& name, const std::string& text) const {
    make_folders((path_ / name).parent_path());
    std::ofstream(path_ / name, std::ios::binary) << text;
  }

 private:
  Path path_ =
      real_path(std::filesystem::temp_directory_path()) / ("opforge-test-" + random_name());
};

}  // namespace opforge::internal

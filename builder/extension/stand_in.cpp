#include "builder/extension/stand_in.hpp"

#include "cache/location.hpp"
#include "support/format.hpp"
#include "support/hash.hpp"

namespace opforge::internal {

namespace {

// Programs take the word after the first `release`.
constexpr const char* script = R"(#!/bin/sh
case "$1" in
-V | --version)
  echo "nvcc: a stand-in from opforge"
  echo "Cuda compilation tools, release {0}, V{0}.0"
  ;;
*)
  echo "This nvcc is opforge's stand-in, and compiles nothing. opforge builds what goes through torch.utils.cpp_extension." >&2
  exit 1
  ;;
esac
)";

}  // namespace

Path make_stand_in(const Kit& kit) {
  const Path headers = kit.cuda_includes.empty() ? "" : kit.cuda_includes.front();
  const Path libraries = kit.cuda_libraries.empty() ? "" : kit.cuda_libraries.front();
  const std::string text = formatted(script, kit.cuda.text());
  make_private_folder();
  const Path home = private_folder() /
                    ("cuda-" + Digest::of_fields({headers, libraries, text}).hex().substr(0, 12));
  if (!is_file(home / "bin/nvcc")) {
    make_folders(home / "bin");
    // Another process may have made them.
    std::error_code ignored;
    std::filesystem::create_directory_symlink(headers, home / "include", ignored);
    std::filesystem::create_directory_symlink(libraries, home / "lib64", ignored);
    write_atomically(home / "bin/nvcc", text, home, 0700);
  }
  return home;
}

}  // namespace opforge::internal

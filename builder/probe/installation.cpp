#include "builder/probe/installation.hpp"

#include "support/shared_library.hpp"

namespace opforge::internal {

const Path& installation_folder() {
  // Never destroyed: a thread may still compile during the exit.
  static const auto* folder = new Path([] {
    const Path here = module_of(reinterpret_cast<const void*>(&installation_folder)).parent_path();
    // This code is in the library, which sits beside the folder, or in a program in `bin`.
    const Path beside = here / "opforge";
    return is_folder(beside) ? beside : (here / OPFORGE_BIN_TO_LIB / "opforge").lexically_normal();
  }());
  return *folder;
}

}  // namespace opforge::internal

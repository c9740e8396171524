#include "builder/probe/nvrtc_search.hpp"

#include "builder/probe/driver.hpp"
#include "support/format.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

constexpr const char* stem = "libnvrtc";
constexpr const char* variable = "OPFORGE_NVRTC";

NvrtcSearch chosen(const Path& choice) {
  if (to_lower(choice.native()) == "none") {
    return {.problem =
                "NVRTC is switched off by OPFORGE_NVRTC=none. Unset it, or name a bundle in "
                "OPFORGE_PREBUILT."};
  }
  if (is_file(choice)) {
    return {.libraries = {{choice, variable}}};
  }
  for (const Path& folder : {choice, choice / "lib64", choice / "lib"}) {
    const auto found = libraries_in({folder, variable}, stem);
    if (!found.empty()) {
      return {.libraries = {found.front()}};
    }
  }
  return {.problem = formatted(
              "OPFORGE_NVRTC is {}, which {}. Point it at a libnvrtc.so, or unset it.",
              quote(choice.native()), is_folder(choice) ? "holds no NVRTC" : "does not exist")};
}

}  // namespace

NvrtcSearch find_nvrtcs(const std::optional<Path>& choice) {
  if (choice) {
    return chosen(*choice);
  }
  NvrtcSearch search{.libraries = LibrarySearch().find(stem)};
  if (search.libraries.empty()) {
    search.problem =
        formatted("no NVRTC was found in {}. Install one ({}), or set OPFORGE_NVRTC to one.",
                  LibrarySearch::description(),
                  nvrtc_install_command(installed_driver_version().value_or(oldest_cuda).major));
  }
  return search;
}

std::string nvrtc_install_command(int major) {
  return major <= 12 ? "pip install nvidia-cuda-nvrtc-cu12"
                     : formatted("pip install 'nvidia-cuda-nvrtc=={}.*'", major);
}

}  // namespace opforge::internal

#include <bit>

#include "ops/folder.hpp"
#include "ops/utils/concatenate.hpp"

namespace opforge::internal {
namespace {

/// Of host memory, by its addresses.
struct Concatenate {
  Integer<"destination", 0, largest_integer> destination;
  Integers<"starts"> starts;
  Integers<"sizes"> sizes;

  void run(Call& call) const {
    if (starts.value().size() != sizes.value().size()) {
      Call::refuse("there are {} starts and {} sizes", starts.value().size(), sizes.value().size());
    }
    std::vector<std::span<const std::byte>> parts;
    parts.reserve(starts.value().size());
    for (const std::int64_t start : starts.value()) {
      parts.emplace_back(std::bit_cast<const std::byte*>(start), sizes.value()[parts.size()]);
    }
    call.run([&] { concatenate(std::bit_cast<std::byte*>(destination.value()), parts); });
  }
};

}  // namespace

OpFolder utils_folder() {
  return {.ops = {{.name = "utils",
                   .build_variable = "DS_BUILD_UTILS",
                   .self_check = check_utils,
                   .on_host = true,
                   .reserves_name = true}},
          .functions = {{"concatenate", declare<Concatenate>}}};
}

}  // namespace opforge::internal

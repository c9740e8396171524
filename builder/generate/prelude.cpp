#include "builder/generate/prelude.hpp"

#include <algorithm>
#include <array>

#include "support/format.hpp"
#include "support/text.hpp"

namespace opforge::internal {
namespace {

struct StandIn {
  /// The headers that it serves, each between spaces.
  std::string_view headers;
  std::string_view files;
};

constexpr std::array<StandIn, 10> stand_ins = {{
    {" cstdint stdint.h cstddef stddef.h climits limits.h cfloat float.h cinttypes inttypes.h "
     "sys/types.h ",
     "c_types"},
    {" cmath math.h cstdio stdio.h cstdlib stdlib.h cstring string.h ", "cmath"},
    {" cassert assert.h initializer_list stdbool.h ", ""},
    {" limits ", "limits"},
    {" type_traits concepts ", "type_traits"},
    {" utility algorithm array functional ", "type_traits utility"},
    {" tuple ", "tuple"},
    {" complex ", "complex"},
    {" cub/cub.cuh ", "cub"},
    {" thrust/complex.h ", "thrust_complex"},
}};

bool starts_with_any(std::string_view header, std::string_view prefixes) {
  return std::ranges::any_of(split(prefixes, " "),
                             [&](const std::string& prefix) { return header.starts_with(prefix); });
}

}  // namespace

std::optional<std::string> stand_in_for(std::string_view header) {
  const std::string wanted = formatted(" {} ", header);
  for (const auto& [headers, files] : stand_ins) {
    if (headers.find(wanted) != std::string_view::npos) {
      std::string text;
      for (const auto& file : split(files, " ")) {
        text += formatted("#include \"prelude/{}.cuh\"\n", file);
      }
      return text;
    }
  }
  return std::nullopt;
}

bool is_device_header(std::string_view header) {
  return starts_with_any(
      header,
      "cuda_fp cuda_bf16 cuda_pipeline cuda_awbarrier cuda.h cuComplex.h math_constants.h mma.h "
      "cooperative_groups curand_kernel.h curand_philox curand_uniform curand_normal nv/ cuda/ "
      "cub/block/ cub/warp/ cub/thread/ cub/iterator/ cub/util_type. cub/util_ptx. cub/version. "
      "thrust/pair.h thrust/tuple.h thrust/functional.h");
}

bool is_framework_header(std::string_view header) {
  return starts_with_any(header, "torch/ ATen/ c10/ THC/ caffe2/ pybind11/ nanobind/ Python.h");
}

}  // namespace opforge::internal

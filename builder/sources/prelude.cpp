#include "builder/sources/prelude.hpp"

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
    {" utility algorithm array functional ", "utility"},
    {" tuple ", "tuple"},
    {" complex ", "complex"},
    {" cub/cub.cuh ", "cub"},
    {" thrust/complex.h ", "thrust_complex"},
}};

bool starts_with_any(std::string_view header, std::string_view prefixes) {
  return std::ranges::any_of(split(prefixes, " "),
                             [&](const std::string& prefix) { return header.starts_with(prefix); });
}

const StandIn* find_stand_in(std::string_view header) {
  const std::string wanted = formatted(" {} ", header);
  const auto* found = std::ranges::find_if(stand_ins, [&](const StandIn& each) {
    return each.headers.find(wanted) != std::string_view::npos;
  });
  return found == stand_ins.end() ? nullptr : found;
}

}  // namespace

Strings prelude_parts_of(std::string_view header) {
  const StandIn* stand_in = find_stand_in(header);
  Strings parts = split(stand_in == nullptr ? "" : stand_in->files, " ");
  for (std::string& part : parts) {
    part = formatted("prelude/{}.cuh", part);
  }
  return parts;
}

std::optional<std::string> stand_in_for(std::string_view header) {
  if (find_stand_in(header) == nullptr) {
    return std::nullopt;
  }
  std::string text;
  for (const auto& part : prelude_parts_of(header)) {
    text += formatted("#include \"{}\"\n", part);
  }
  return text;
}

bool is_device_header(std::string_view header) {
  return !header.starts_with("cub/detail/launcher/") &&
         starts_with_any(
             header,
             "cuda_fp cuda_bf16 cuda_pipeline cuda_awbarrier cuda.h cuComplex.h math_constants.h "
             "mma.h "
             "cooperative_groups curand_kernel.h curand_philox curand_uniform curand_normal nv/ "
             "cuda/ "
             "cccl/cuda/ "
             "cub/block/ cub/warp/ cub/thread/ cub/iterator/ cub/util_type. cub/util_ptx. "
             "cub/version. "
             "cub/agent/ cub/config. cub/detail/ cub/grid/grid_even_share. cub/grid/grid_mapping. "
             "cub/grid/grid_queue. cub/util_arch. cub/util_macro. cub/util_math. "
             "cub/util_namespace. "
             "cub/util_vsmem. "
             "thrust/pair.h thrust/tuple.h thrust/functional.h");
}

bool is_framework_header(std::string_view header) {
  return starts_with_any(header, "torch/ ATen/ c10/ THC/ caffe2/ pybind11/ nanobind/ Python.h");
}

}  // namespace opforge::internal

#pragma once

#include <array>
#include <memory>
#include <string>

#include "builder/runtime/session.hpp"
#include "ops/host/dtypes.hpp"
#include "support/format.hpp"

namespace opforge::internal {

/// The two dtypes that choose an optimizer's kernel: the parameter's, and one other array's.
struct Layout {
  DType param;
  DType other;

  /// As op.toml labels it: `bf16`, or `bf16_fp32` where the two differ.
  [[nodiscard]] std::string label() const {
    return param == other ? info_of(param).name
                          : formatted("{}_{}", info_of(param).name, info_of(other).name);
  }
  bool operator==(const Layout&) const = default;
};

/// Those of Adam on the GPU and on the CPU: the parameter's dtype and the state's.
inline constexpr std::array<Layout, 5> adam_layouts = {{{DType::fp32, DType::fp32},
                                                        {DType::fp16, DType::fp16},
                                                        {DType::bf16, DType::bf16},
                                                        {DType::fp16, DType::fp32},
                                                        {DType::bf16, DType::fp32}}};

/// A kernel's variant for each layout, in their order.
template <std::size_t Count>
std::array<std::shared_ptr<LazyKernel>, Count> kernels_for(
    Session& session, const std::shared_ptr<const OpSource>& op, const char* kernel,
    const std::array<Layout, Count>& layouts) {
  std::array<std::shared_ptr<LazyKernel>, Count> kernels;
  for (std::size_t index = 0; index < Count; ++index) {
    kernels[index] = session.kernel(op, formatted("{}<{}>", kernel, layouts[index].label()));
  }
  return kernels;
}

}  // namespace opforge::internal

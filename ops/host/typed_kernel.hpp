#pragma once

#include "builder/runtime/module.hpp"
#include "ops/host/dtypes.hpp"

namespace opforge::internal {

/// A kernel's variants for fp32, fp16 and bf16. The dtype is its first axis.
class TypedKernel {
 public:
  /// `more` is the rest of the variant's arguments, such as `, rms`.
  TypedKernel(Module& module, std::string_view name, std::string_view more = {}) {
    for (const DTypeInfo& info : compute_dtypes) {
      variants_[static_cast<std::size_t>(info.dtype)] =
          module.kernel(formatted("{}<{}{}>", name, info.name, more));
    }
  }

  LazyKernel& operator[](DType dtype) const { return *variants_[static_cast<std::size_t>(dtype)]; }

 private:
  std::array<std::shared_ptr<LazyKernel>, compute_dtypes.size()> variants_;
};

/// The same, with a last axis that is `whole` for rows of whole vectors, and else `general`.
class RowKernel {
 public:
  RowKernel(Module& module, std::string_view name, const std::string& more = {})
      : whole_(module, name, more + ", whole"), general_(module, name, more + ", general") {}

  /// Both are compiled at once, so that no later shape waits for a compile.
  [[nodiscard]] const LoadedKernel& on(int device, DType dtype, bool is_whole) const {
    LazyKernel::load_together(std::array{&whole_[dtype], &general_[dtype]}, device);
    return (is_whole ? whole_ : general_)[dtype].on(device);
  }

 private:
  TypedKernel whole_;
  TypedKernel general_;
};

}  // namespace opforge::internal

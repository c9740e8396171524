#include "builder/inspect/torch_parts.hpp"

#include <algorithm>
#include <array>

#include "builder/inspect/headers.hpp"
#include "builder/inspect/program.hpp"
#include "support/format.hpp"

namespace opforge::internal {
namespace {

/// A file in prelude/torch/. Each name stands between spaces.
struct Part {
  std::string_view stem;
  /// In PyTorch's namespaces.
  std::string_view members;
  std::string_view globals;
};

constexpr std::array<Part, 16> parts = {{
    {"macros", "",
     " C10_DEVICE C10_HOST_DEVICE C10_HOST C10_HIP_HOST_DEVICE C10_ALWAYS_INLINE C10_NOINLINE "
     "C10_RESTRICT C10_UNUSED C10_LIKELY C10_UNLIKELY C10_WARP_SIZE C10_WARP_SIZE_STATIC "
     "C10_MAX_THREADS_PER_BLOCK C10_MIN_BLOCKS_PER_SM C10_LAUNCH_BOUNDS_0 C10_LAUNCH_BOUNDS_1 "
     "C10_LAUNCH_BOUNDS_2 CUDA_KERNEL_LOOP CUDA_KERNEL_LOOP_TYPE CUDA_KERNEL_ASSERT "
     "CUDA_KERNEL_ASSERT_MSG __ubsan_ignore_float_divide_by_zero__ __ubsan_ignore_undefined__ "},
    {"half",
     " Half BFloat16 is_reduced_floating_point is_reduced_floating_point_v ScalarTypeToCPPType "
     "ScalarTypeToCPPTypeT "},
    {"float8",
     " Float8_e4m3fn Float8_e4m3fnuz Float8_e5m2 Float8_e5m2fnuz ScalarTypeToCPPType "
     "ScalarTypeToCPPTypeT "},
    {"complex",
     " complex is_complex scalar_value_type polar ScalarTypeToCPPType ScalarTypeToCPPTypeT "},
    {"accumulate", " acc_type AccumulateType opmath_type OpMathType "},
    {"scalar_type",
     " ScalarType Dtype CppTypeToScalarType ScalarTypeToCPPType ScalarTypeToCPPTypeT kByte kChar "
     "kShort kInt kLong kBool kUInt16 kUInt32 kUInt64 kHalf kBFloat16 kFloat kDouble kComplexHalf "
     "kComplexFloat kComplexDouble kFloat8_e5m2 kFloat8_e5m2fnuz kFloat8_e4m3fn kFloat8_e4m3fnuz "
     "kUInt8 kInt8 kInt16 kInt32 kInt64 kFloat16 kFloat32 kFloat64 "},
    {"accessors",
     " TensorAccessor GenericPackedTensorAccessor PackedTensorAccessor PackedTensorAccessor32 "
     "PackedTensorAccessor64 HeaderOnlyTensorAccessor HeaderOnlyGenericPackedTensorAccessor "
     "TensorAccessorBase GenericPackedTensorAccessorBase DefaultPtrTraits RestrictPtrTraits "},
    {"tensor_info", " TensorInfo IndexToOffset ", " MAX_TENSORINFO_DIMS "},
    {"arrays", " Array aligned_vector "},
    {"philox", " PhiloxCudaState philox "},
    {"numbers", " ceil_div round_up ATenCeilDiv _isnan _isinf numeric_limits CUDA_NUM_THREADS "},
    {"compat", " compat "},
    {"atomics", "", " gpuAtomicAdd gpuAtomicAddNoReturn gpuAtomicMul gpuAtomicMax gpuAtomicMin "},
    {"fast_atomics", " fastAtomicAdd fastSpecializedAtomicAdd "},
    {"warp", "",
     " ACTIVE_MASK WARP_SYNC WARP_BALLOT WARP_SHFL WARP_SHFL_XOR WARP_SHFL_UP WARP_SHFL_DOWN "
     "doLdg "},
    {"block_reduce", " cuda_utils "},
}};

/// The headers that bring <ATen/cuda/Atomic.cuh>, and those that bring <c10/util/BFloat16-math.h>.
constexpr std::string_view atomic_headers =
    " ATen/cuda/Atomic.cuh ATen/cuda/CUDAApplyUtils.cuh THC/THCAtomics.cuh "
    "ATen/native/cuda/KernelUtils.cuh ATen/native/cuda/GridSampler.cuh "
    "ATen/native/cuda/UpSample.cuh ATen/native/cuda/Reduce.cuh ";
constexpr std::string_view half_math_headers =
    " c10/util/BFloat16-math.h ATen/native/UpSample.h ATen/native/im2col.h ";

constexpr std::string_view complex_functions =
    " exp log log10 log2 sqrt pow sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh ";

template <class Words>
bool has_any(const Words& used, std::string_view words) {
  return std::ranges::any_of(used, [&](std::string_view name) { return is_among(name, words); });
}

}  // namespace

bool is_torch_root(std::string_view name) {
  return name == "at" || name == "c10" || name == "torch";
}

bool is_torch_namespace(std::string_view name) {
  return is_among(name, " cuda detail native memory headeronly impl ");
}

bool prelude_has_torch(std::string_view name) {
  return std::ranges::any_of(parts, [&](const Part& part) { return is_among(name, part.members); });
}

bool prelude_has_torch_global(std::string_view name) {
  return std::ranges::any_of(parts, [&](const Part& part) { return is_among(name, part.globals); });
}

std::size_t torch_member_at(const TokenStream& stream, std::size_t root) {
  std::size_t at = root;
  while (stream.text(at + 1) == "::" && (at == root || is_torch_namespace(stream.text(at)))) {
    at += 2;
  }
  return at;
}

void plan_torch(const TokenStream& stream, const Reached& reached, HeaderPlan& plan) {
  const auto add = [&](std::string_view stem) {
    plan.added.push_back(formatted("prelude/torch/{}.cuh", stem));
  };
  if (!reached.of_torch.empty()) {
    add("namespaces");
  }
  const bool includes_atomics = has_any(stream.included, atomic_headers);
  for (const Part& part : parts) {
    // A source that includes the atomics may add overloads to them.
    const bool is_overloaded = includes_atomics && part.stem == "atomics";
    if (has_any(reached.of_torch, part.members) ||
        has_any(is_overloaded ? reached.named : reached.undeclared, part.globals)) {
      add(part.stem);
      plan.has_cccl |= part.stem == "philox";
    }
  }

  // The rest add overloads to functions that are not PyTorch's.
  const bool has_half = has_any(reached.of_torch, " Half BFloat16 ");
  if (reached.named.contains("atomicAdd") && (includes_atomics || has_half)) {
    add(includes_atomics ? "atomic_overloads" : "atomic_update");
  }
  if (has_half && has_any(stream.included, half_math_headers)) {
    add("half_math");
  }
  if (reached.of_torch.contains("complex") && has_any(reached.named, complex_functions)) {
    add("complex_math");
    plan.has_cccl = true;
  }
}

}  // namespace opforge::internal

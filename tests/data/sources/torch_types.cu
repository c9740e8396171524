// What a kernel gets from PyTorch's headers. nvcc, given the real ones, agrees with every assertion.
#include <ATen/AccumulateType.h>
#include <ATen/OpMathType.h>
#include <ATen/cuda/detail/KernelUtils.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <limits>
#include <type_traits>

using std::is_same_v;
using fp16 = std::numeric_limits<at::Half>;
using bf16 = std::numeric_limits<at::BFloat16>;

C10_LAUNCH_BOUNDS_2(1024, 8)
__global__ void fill(at::Half* out, int64_t count) {
  static_assert(fp16::digits == 11 && fp16::digits10 == 3 && fp16::max_digits10 == 5 && fp16::is_iec559);
  static_assert(fp16::min_exponent == -13 && fp16::min_exponent10 == -4 && fp16::max_exponent10 == 4);
  static_assert(fp16::min().x == 0x0400 && fp16::max().x == 0x7bff && fp16::lowest().x == 0xfbff);
  static_assert(fp16::epsilon().x == 0x1400 && fp16::round_error().x == 0x3800 && fp16::denorm_min().x == 1);
  static_assert(fp16::infinity().x == 0x7c00 && fp16::quiet_NaN().x == 0x7e00);
  static_assert(bf16::digits == 8 && bf16::digits10 == 2 && bf16::max_digits10 == 4 && !bf16::is_iec559);
  static_assert(bf16::min_exponent == -125 && bf16::min_exponent10 == -37 && bf16::max_exponent10 == 38);
  static_assert(bf16::min().x == 0x0080 && bf16::max().x == 0x7f7f && bf16::epsilon().x == 0x3c00);
  static_assert(bf16::infinity().x == 0x7f80 && bf16::quiet_NaN().x == 0x7fc0);

  static_assert(is_same_v<at::acc_type<float, true>, float> && is_same_v<at::acc_type<float, false>, double>);
  static_assert(is_same_v<at::acc_type<at::Half, false>, float> && is_same_v<at::acc_type<int8_t, true>, int64_t>);
  static_assert(is_same_v<at::acc_type<bool, true>, bool> && is_same_v<at::opmath_type<short>, short>);
  static_assert(is_same_v<at::opmath_type<at::BFloat16>, float> && is_same_v<decltype(*out / 3), at::Half>);

  CUDA_KERNEL_LOOP(index, count) {
    static_assert(is_same_v<decltype(index), int>);
    CUDA_KERNEL_ASSERT(index >= 0);
    out[index] = at::Half(0x3c00, at::Half::from_bits()) / 2049;
  }
}

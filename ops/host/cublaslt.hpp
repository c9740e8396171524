#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// What opforge uses of cuBLASLt's binary interface, which is the same in 12 and 13. Its header
// comes only with the 500 MB library, which a build need not have.

namespace opforge::internal::cublaslt {

using Status = int;
using Handle = void*;

inline constexpr Status not_supported = 15;
inline constexpr int fp32 = 0;
inline constexpr int fp16 = 2;
inline constexpr int bf16 = 14;
inline constexpr int compute_in_fp32 = 68;

// A product's attributes, and their values.
inline constexpr int transposes_a = 3;
inline constexpr int transposes_b = 4;
inline constexpr int epilogue = 7;
inline constexpr int bias_pointer = 8;
inline constexpr int second_output = 11;
inline constexpr int second_output_stride = 12;
inline constexpr std::uint32_t no_epilogue = 1;
inline constexpr std::uint32_t add_bias = 4;
inline constexpr std::uint32_t add_bias_and_gelu = 164;
inline constexpr std::uint32_t sum_b = 512;

// A preference's.
inline constexpr int workspace_limit = 1;
inline constexpr int reductions = 3;
inline constexpr std::array alignments = {5, 6, 7, 8};
inline constexpr std::uint32_t reduce_in_compute_type = 2;

struct Choice {
  std::array<std::uint64_t, 8> algorithm;
  std::size_t workspace_bytes;
  Status status;
  float waves;
  std::array<int, 4> reserved;
};

struct Functions {
  using Destroy = Status (*)(Handle);
  using Set = Status (*)(Handle, int attribute, const void* value, std::size_t bytes);

  const char* (*describe)(Status);
  Status (*create)(Handle*);
  Status (*create_product)(Handle*, int compute_type, int scale_type);
  Set set_product;
  Destroy destroy_product;
  Status (*create_layout)(Handle*, int type, std::uint64_t rows, std::uint64_t columns,
                          std::int64_t stride);
  Destroy destroy_layout;
  Status (*create_preference)(Handle*);
  Set set_preference;
  Status (*choose)(Handle, Handle product, Handle a, Handle b, Handle c, Handle d,
                   Handle preference, int wanted, Choice* choices, int* found);
  Status (*multiply)(Handle, Handle product, const void* alpha, const void* a, Handle a_layout,
                     const void* b, Handle b_layout, const void* beta, const void* c,
                     Handle c_layout, void* d, Handle d_layout, const void* algorithm,
                     void* workspace, std::size_t workspace_bytes, void* stream);
};

}  // namespace opforge::internal::cublaslt

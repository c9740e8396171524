// Not `#pragma once`, which does not hold for the file that is being linted.
#ifndef OPFORGE_STUBS_DEVICE
#define OPFORGE_STUBS_DEVICE

// For Clang alone: what NVRTC has built in and a signature may name. CUDA's own headers would take
// Clang a second to read. Only sizes and alignments matter here.

// NOLINTBEGIN(bugprone-*, google-explicit-constructor): the names and conversions are CUDA's.
#undef __global__
#undef __device__
#undef __shared__
#undef __launch_bounds__
#define __global__
#define __device__
#define __host__
#define __constant__
#define __shared__
#define __managed__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __device_builtin__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __maxnreg__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define __INFINITY__ __builtin_inff()
#define __NAN__ __builtin_nanf("")
#define assert(...) static_cast<void>(0)
#define NULL nullptr
#define __VECTOR_TYPES_H__

using size_t = unsigned long;
using ptrdiff_t = long;
using cudaTextureObject_t = unsigned long long;
using cudaSurfaceObject_t = unsigned long long;
using cudaStream_t = struct CUstream_st*;

namespace std {
template <class T>
class initializer_list {
 public:
  [[nodiscard]] constexpr const T* begin() const { return first_; }
  [[nodiscard]] constexpr const T* end() const { return first_ + size_; }

 private:
  const T* first_;
  size_t size_;
};
}  // namespace std

// clang-format off
#define OPFORGE_VECTORS(name, T) \
  struct name##1 { T x; }; \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
  struct name##3 { T x, y, z; }; \
  struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; };
OPFORGE_VECTORS(char, signed char)
OPFORGE_VECTORS(uchar, unsigned char)
OPFORGE_VECTORS(short, short)
OPFORGE_VECTORS(ushort, unsigned short)
OPFORGE_VECTORS(int, int)
OPFORGE_VECTORS(uint, unsigned)
OPFORGE_VECTORS(long, long)
OPFORGE_VECTORS(ulong, unsigned long)
OPFORGE_VECTORS(longlong, long long)
OPFORGE_VECTORS(ulonglong, unsigned long long)
OPFORGE_VECTORS(float, float)
OPFORGE_VECTORS(double, double)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1)
      : x(width), y(height), z(depth) {}
};

#define OPFORGE_NARROW(name, Bits) \
  struct name { \
    Bits bits; \
    name() = default; \
    constexpr name(float /*value*/) : bits(0) {} \
    constexpr operator float() const { return bits; } \
  };
OPFORGE_NARROW(__half, unsigned short)
OPFORGE_NARROW(__nv_bfloat16, unsigned short)
OPFORGE_NARROW(__nv_fp8_e4m3, unsigned char)
OPFORGE_NARROW(__nv_fp8_e5m2, unsigned char)
struct alignas(4) __half2 { __half x, y; };
struct alignas(4) __nv_bfloat162 { __nv_bfloat16 x, y; };
// clang-format on

// A source that does not include CUDA's headers may use these names for something else.
#ifndef OPFORGE_DECLARES_HALF
using half = __half;
using half2 = __half2;
#endif
using __nv_half = __half;
using nv_half = __half;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
// NOLINTEND(bugprone-*, google-explicit-constructor)
#endif

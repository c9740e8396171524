#ifdef __x86_64__

#include <immintrin.h>

#include "ops/cpu_optimizers/sweep_kernel.hpp"

namespace opforge::internal {
namespace {

struct Lanes {
  using Vector = __m256;
  static constexpr std::size_t width = 8;

  static Vector root(Vector value) { return _mm256_sqrt_ps(value); }
  static Vector at_least_zero(Vector value) { return _mm256_max_ps(_mm256_setzero_ps(), value); }

  static Vector load(const float* elements) { return _mm256_loadu_ps(elements); }
  static void store(float* elements, Vector value) { _mm256_storeu_ps(elements, value); }

  static Vector load(const Half* elements) { return _mm256_cvtph_ps(load_bits(elements)); }
  static void store(Half* elements, Vector value) {
    store_bits(elements, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }

  static Vector load(const BrainFloat* elements) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_bits(elements)), 16));
  }

  // As the portable code rounds. A NaN becomes all ones, which is a NaN too.
  static void store(BrainFloat* elements, Vector value) {
    const __m256i bits = _mm256_castps_si256(value);
    const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    const __m256i rounded =
        _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
    const __m256i nan = _mm256_castps_si256(_mm256_cmp_ps(value, value, _CMP_UNORD_Q));
    const __m256i high = _mm256_srli_epi32(_mm256_or_si256(rounded, nan), 16);
    store_bits(elements,
               _mm_packus_epi32(_mm256_castsi256_si128(high), _mm256_extracti128_si256(high, 1)));
  }

  static __m128i load_bits(const void* elements) {
    return _mm_loadu_si128(static_cast<const __m128i*>(elements));
  }
  static void store_bits(void* elements, __m128i bits) {
    _mm_storeu_si128(static_cast<__m128i*>(elements), bits);
  }
};

}  // namespace

void sweep_avx2(const Sweep& sweep, std::size_t begin, std::size_t end) {
  sweep_with<Lanes>(sweep, begin, end);
}

}  // namespace opforge::internal

#endif

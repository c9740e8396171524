#ifdef __x86_64__

#include <immintrin.h>

#include "ops/cpu_optimizers/sweep_kernel.hpp"

namespace opforge::internal {
namespace {

struct Lanes {
  using Vector = __m512;
  static constexpr std::size_t width = 16;

  static Vector root(Vector value) { return _mm512_sqrt_ps(value); }
  static Vector at_least_zero(Vector value) { return _mm512_max_ps(_mm512_setzero_ps(), value); }

  static Vector load(const float* elements) { return _mm512_loadu_ps(elements); }
  static void store(float* elements, Vector value) { _mm512_storeu_ps(elements, value); }

  static Vector load(const Half* elements) { return _mm512_cvtph_ps(load_bits(elements)); }
  static void store(Half* elements, Vector value) {
    store_bits(elements, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }

  static Vector load(const BrainFloat* elements) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_bits(elements)), 16));
  }

  // As the portable code rounds; a NaN becomes all ones. AVX512-BF16's own conversion is not used,
  // since it flushes subnormals to zero.
  static void store(BrainFloat* elements, Vector value) {
    const __m512i bits = _mm512_castps_si512(value);
    const __m512i odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), _mm512_set1_epi32(1));
    const __mmask16 is_number = _mm512_cmp_ps_mask(value, value, _CMP_ORD_Q);
    const __m512i rounded = _mm512_mask_add_epi32(_mm512_set1_epi32(-1), is_number, bits,
                                                  _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff)));
    store_bits(elements, _mm512_cvtepi32_epi16(_mm512_srli_epi32(rounded, 16)));
  }

  static __m256i load_bits(const void* elements) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(elements));
  }
  static void store_bits(void* elements, __m256i bits) {
    _mm256_storeu_si256(static_cast<__m256i*>(elements), bits);
  }
};

}  // namespace

void sweep_avx512(const Sweep& sweep, std::size_t begin, std::size_t end) {
  sweep_with<Lanes>(sweep, begin, end);
}

}  // namespace opforge::internal

#endif

#include "reconstruct.h"

#include <cstring>

namespace feedline {

#ifdef FEEDLINE_X86

// Each width has these, besides the intrinsics that work lane by lane:
//   widened       bytes from memory as 16-bit values
//   lanes         one lane in every lane
//   store_halves  the low halves of all lanes to one place, and the high halves to another
//   store_pixels  for each lane, that of `first` and the low half of that of `rest`

namespace avx2 {
namespace {
#define TARGET FEEDLINE_AVX2
#define OP(name) _mm256_##name
using V = __m256i;

TARGET FEEDLINE_INLINE V widened(const uint8_t* at) {
  return _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(at)));
}
TARGET FEEDLINE_INLINE V lanes(__m128i lane) { return _mm256_broadcastsi128_si256(lane); }
TARGET FEEDLINE_INLINE bool is_zero(V value) { return _mm256_testz_si256(value, value); }
TARGET FEEDLINE_INLINE void store_halves(V value, uint8_t* low, uint8_t* high) {
  _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(high), reinterpret_cast<__m128i*>(low),
                       _mm256_permute4x64_epi64(value, 0xD8));
}
TARGET FEEDLINE_INLINE void store_pixels(V first, V rest, uint8_t* out) {
  _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(out + 24), reinterpret_cast<__m128i*>(out), first);
  _mm_storel_epi64(reinterpret_cast<__m128i*>(out + 16), _mm256_castsi256_si128(rest));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(out + 40), _mm256_extracti128_si256(rest, 1));
}

#include "reconstruct_lanes.h"
#undef TARGET
#undef OP
}  // namespace
}  // namespace avx2

namespace avx512 {
namespace {
#define TARGET FEEDLINE_AVX512
#define OP(name) _mm512_##name
using V = __m512i;

TARGET FEEDLINE_INLINE V widened(const uint8_t* at) {
  return _mm512_cvtepu8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(at)));
}
TARGET FEEDLINE_INLINE V lanes(__m128i lane) { return _mm512_broadcast_i32x4(lane); }
TARGET FEEDLINE_INLINE bool is_zero(V value) { return !_mm512_test_epi32_mask(value, value); }
TARGET FEEDLINE_INLINE void store_halves(V value, uint8_t* low, uint8_t* high) {
  value = _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), value);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(low), _mm512_castsi512_si256(value));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(high), _mm512_extracti64x4_epi64(value, 1));
}
TARGET FEEDLINE_INLINE void store_pixels(V first, V rest, uint8_t* out) {
  _mm512_storeu_si512(out, _mm512_permutex2var_epi64(first, _mm512_setr_epi64(0, 1, 8, 2, 3, 10, 4, 5), rest));
  const V last = _mm512_permutex2var_epi64(first, _mm512_setr_epi64(12, 6, 7, 14, 0, 0, 0, 0), rest);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + 64), _mm512_castsi512_si256(last));
}

#include "reconstruct_lanes.h"
#undef TARGET
#undef OP
}  // namespace
}  // namespace avx512

const Reconstruction* reconstruction() {
  return simd == kAvx512 ? &avx512::kKernels : simd == kAvx2 ? &avx2::kKernels : nullptr;
}

#else

const Reconstruction* reconstruction() { return nullptr; }

#endif

}  // namespace feedline

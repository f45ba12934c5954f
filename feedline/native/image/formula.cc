// Widening uint8 RGB to float32 by arithmetic that is known to give the entries of a table.
#include "kernels.h"

namespace feedline {

#ifdef FEEDLINE_X86
namespace {

// A formula in each of eight lanes. A factor is the sum of two floats.
struct Lanes {
  __m256 factor, factor_rest, shift, second_shift, second_factor, second_rest;

  // Lane i has the formula of the channel `(first + i * step) % 3`.
  FEEDLINE_AVX2 Lanes(const Formula* formulas, int first, int step) {
    for (int i = 0; i < 8; ++i) {
      const Formula& formula = formulas[(first + i * step) % 3];
      factor[i] = formula.factor, factor_rest[i] = formula.factor - factor[i];
      shift[i] = formula.shift, second_shift[i] = formula.second_shift;
      second_factor[i] = formula.second_factor, second_rest[i] = formula.second_factor - second_factor[i];
    }
  }

  // `Whole` is false if the first factor is 1 and the first shift 0.
  template <bool Whole>
  FEEDLINE_AVX2 FEEDLINE_INLINE __m256 of(__m256i levels) const {
    __m256 value = _mm256_cvtepi32_ps(levels);
    if (Whole) value = _mm256_fmadd_ps(value, factor, value * factor_rest) + shift;
    value += second_shift;
    return _mm256_fmadd_ps(value, second_factor, value * second_rest);
  }
};

template <bool Whole>
FEEDLINE_AVX2 bool gives(const Lanes& lanes, const float* table) {
  __m256i levels = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), wrong{};
  for (int at = 0; at < 256; at += 8, levels = _mm256_add_epi32(levels, _mm256_set1_epi32(8)))
    wrong |= __m256i(lanes.of<Whole>(levels)) ^ __m256i(_mm256_loadu_ps(table + at));
  return _mm256_testz_si256(wrong, wrong);
}

// A batch outgrows the caches, so whole cache lines are written past them.
FEEDLINE_AVX2 FEEDLINE_INLINE void put_floats(__m256 values, float* at, bool aligned) {
  aligned ? _mm256_stream_ps(at, values) : _mm256_storeu_ps(at, values);
}

bool starts_line(const float* at) { return reinterpret_cast<uintptr_t>(at) % 64 == 0; }

// One channel of some pixels.
template <bool Whole>
FEEDLINE_AVX2 void to_plane(const Lanes lanes, const float* table, const uint8_t* in, size_t pixels, int channel,
                            float* out) {
  const __m256i pick =
      _mm256_add_epi32(_mm256_setr_epi32(0, 3, 6, 9, 4, 7, 10, 13), _mm256_set1_epi32(int(0x80808000) + channel));
  const bool aligned = starts_line(out);
  size_t x = 0;
  for (; x + 16 <= pixels; x += 16)
#pragma GCC unroll 2
    for (int half = 0; half < 16; half += 8) {
      const uint8_t* at = in + 3 * (x + half);
      const __m256i bytes =
          _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(at + 8), reinterpret_cast<const __m128i*>(at));
      put_floats(lanes.of<Whole>(_mm256_shuffle_epi8(bytes, pick)), out + x + half, aligned);
    }
  for (; x < pixels; ++x) out[x] = table[in[3 * x + channel]];
}

template <bool Whole>
FEEDLINE_AVX2 void interleaved(const Lanes* lanes, const float* tables, const uint8_t* in, size_t pixels, float* out) {
  const bool aligned = starts_line(out);
  size_t at = 0;
  for (; at + 48 <= 3 * pixels; at += 48)
#pragma GCC unroll 6
    for (int i = 0; i < 6; ++i)
      put_floats(lanes[i % 3].of<Whole>(_mm256_cvtepu8_epi32(_mm_loadu_si64(in + at + 8 * i))), out + at + 8 * i,
                 aligned);
  for (; at < 3 * pixels; ++at) out[at] = tables[at % 3 * 256 + in[at]];
}

template <bool Whole>
FEEDLINE_AVX2 bool expand_avx2(const Formula* formulas, const Pixels& source, const float* tables, bool planes,
                               float* out) {
  constexpr size_t kStretch = 2048;  // pixels, which stay in the nearest cache for all three planes
  const Lanes alone[3] = {{formulas, 0, 0}, {formulas, 1, 0}, {formulas, 2, 0}};
  const Lanes mixed[3] = {{formulas, 0, 1}, {formulas, 8, 1}, {formulas, 16, 1}};
  for (int c = 0; c < 3; ++c)
    if (!gives<Whole>(alone[c], tables + 256 * c)) return false;
  const size_t width = size_t(source.stride) == source.row() ? source.pixels() : source.width;  // all rows as one
  for (size_t y = 0, start = 0; start < source.pixels(); ++y, start += width)
    for (size_t x = 0; x < width; x += kStretch) {
      const uint8_t* in = source.at(y) + 3 * x;
      const size_t pixels = std::min(kStretch, width - x);
      if (!planes) interleaved<Whole>(mixed, tables, in, pixels, out + 3 * (start + x));
      for (int c = 0; planes && c < 3; ++c)
        to_plane<Whole>(alone[c], tables + 256 * c, in, pixels, c, out + c * source.pixels() + start + x);
    }
  _mm_sfence();
  return true;
}

}  // namespace

bool expand_by(const Formula* formulas, const Pixels& source, const float* tables, bool planes, float* out) {
  if (!simd || source.channels != 3) return false;
  const bool whole =
      std::any_of(formulas, formulas + 3, [](const Formula& one) { return one.factor != 1 || one.shift != 0; });
  return (whole ? expand_avx2<true> : expand_avx2<false>)(formulas, source, tables, planes, out);
}
#else
bool expand_by(const Formula*, const Pixels&, const float*, bool, float*) { return false; }
#endif

}  // namespace feedline

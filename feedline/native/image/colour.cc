#include <cmath>
#include <vector>

#include "kernels.h"

namespace feedline {
namespace {

template <typename T>
FEEDLINE_INLINE void combine_any(const T* a, float weight_a, const T* b, float weight_b, float offset, size_t count,
                                 T* __restrict out) {
  for (size_t i = 0; i < count; ++i) store(a[i] * weight_a + b[i] * weight_b + offset, out[i]);
}

constexpr int kRed = 9798, kGreen = 19235, kBlue = 3735;  // their shares of the luma, out of 2^15

FEEDLINE_INLINE uint8_t luma(const uint8_t* rgb) {
  return (rgb[0] * kRed + rgb[1] * kGreen + rgb[2] * kBlue + 16384) >> 15;
}

// The usual factors fit 16-bit arithmetic, which does twice as many values at a time. It is right to 1/8 of a level.
bool is_modest(float factor) { return factor >= 0 && factor < 3.99f; }

int16_t fixed_point(float factor) { return int16_t(factor * 8192 + 0.5f); }

// value * factor + sixteenths / 16, for a value within 255 of 0
FEEDLINE_INLINE uint8_t scaled(int16_t value, int16_t factor, int16_t sixteenths) {
  const int16_t product = (int32_t(int16_t(value * 128)) * factor) >> 16;
  return std::min(std::max(int16_t(int16_t(product + sixteenths + 8) >> 4), int16_t(0)), int16_t(255));
}

#ifdef FEEDLINE_X86
// These return how many values or pixels they did.
FEEDLINE_AVX2 size_t scale_avx2(const uint8_t* in, size_t count, int16_t factor, int16_t sixteenths, uint8_t* out) {
  const __m256i by = _mm256_set1_epi16(factor), offset = _mm256_set1_epi16(sixteenths + 8), zero{};
  const auto half = [=](__m256i values) FEEDLINE_AVX2 {
    return _mm256_srai_epi16(_mm256_add_epi16(_mm256_mulhi_epi16(_mm256_slli_epi16(values, 7), by), offset), 4);
  };
  return map_bytes(in, count, out, [=](__m256i bytes) FEEDLINE_AVX2 {
    return _mm256_packus_epi16(half(_mm256_unpacklo_epi8(bytes, zero)), half(_mm256_unpackhi_epi8(bytes, zero)));
  });
}

FEEDLINE_AVX2 size_t grey_avx2(const uint8_t* rgb, size_t pixels, uint8_t* out, uint64_t& total) {
  const __m256i firsts = _mm256_setr_epi32(0, 3, 6, 9, 4, 7, 10, 13);
  const __m256i red_green = _mm256_add_epi32(firsts | _mm256_slli_epi32(firsts, 16), _mm256_set1_epi32(0x80018000));
  const __m256i blue = _mm256_add_epi32(firsts, _mm256_set1_epi32(0x80808002));
  const auto eight = [=](const uint8_t* at) FEEDLINE_AVX2 {
    const __m256i bytes = _mm256_set_m128i(sixteen_at(at + 8), sixteen_at(at));
    const __m256i sums = _mm256_add_epi32(
        _mm256_madd_epi16(_mm256_shuffle_epi8(bytes, red_green), _mm256_set1_epi32(kRed | kGreen << 16)),
        _mm256_madd_epi16(_mm256_shuffle_epi8(bytes, blue), _mm256_set1_epi32(kBlue)));
    return _mm256_srli_epi32(_mm256_add_epi32(sums, _mm256_set1_epi32(16384)), 15);
  };
  __m256i sums{};
  size_t x = 0;
  for (; x + 32 <= pixels; x += 32, rgb += 96) {
    const __m256i grey = narrowed(eight(rgb), eight(rgb + 24), eight(rgb + 48), eight(rgb + 72));
    put(grey, out + x), sums += _mm256_sad_epu8(grey, __m256i{});
  }
  total = sums[0] + sums[1] + sums[2] + sums[3];
  return x;
}
#endif

}  // namespace

FEEDLINE_CLONES void combine(const uint8_t* a, float weight_a, const uint8_t* b, float weight_b, float offset,
                             size_t count, uint8_t* __restrict out) {
  if (weight_b != 0 || !is_modest(weight_a) || !(std::abs(offset) < 800))
    return combine_any(a, weight_a, b, weight_b, offset, count, out);
  const int16_t factor = fixed_point(weight_a), sixteenths = int16_t(std::lround(offset * 16));
  size_t done = 0;
#ifdef FEEDLINE_X86
  if (simd) done = scale_avx2(a, count, factor, sixteenths, out);
#endif
  for (size_t i = done; i < count; ++i) out[i] = scaled(a[i], factor, sixteenths);
}

FEEDLINE_CLONES void combine(const float* a, float weight_a, const float* b, float weight_b, float offset, size_t count,
                             float* out) {
  combine_any(a, weight_a, b, weight_b, offset, count, out);
}

uint64_t to_grey(const uint8_t* __restrict rgb, size_t pixels, uint8_t* __restrict out) {
  uint64_t total = 0;
  size_t done = 0;
#ifdef FEEDLINE_X86
  if (simd) done = grey_avx2(rgb, pixels, out, total);
#endif
  for (size_t start = done; start < pixels; start += 1 << 16) {
    uint32_t sum = 0;
    for (size_t i = start; i < std::min(pixels, start + (1 << 16)); ++i) sum += out[i] = luma(rgb + 3 * i);
    total += sum;
  }
  return total;
}

FEEDLINE_CLONES void grey_to_rgb(const uint8_t* __restrict grey, size_t pixels, uint8_t* __restrict out) {
  for (size_t i = 0; i < pixels; ++i) out[3 * i] = out[3 * i + 1] = out[3 * i + 2] = grey[i];
}

FEEDLINE_CLONES void saturate(const uint8_t* __restrict rgb, size_t pixels, float factor, uint8_t* __restrict out) {
  if (is_modest(factor)) {
    const int16_t fixed = fixed_point(factor);
    for (size_t i = 0; i < pixels; ++i) {
      const int16_t grey = luma(rgb + 3 * i);
      for (int c = 0; c < 3; ++c) out[3 * i + c] = scaled(rgb[3 * i + c] - grey, fixed, grey * 16);
    }
    return;
  }
  for (size_t i = 0; i < pixels; ++i) {
    const float grey = luma(rgb + 3 * i);
    for (int c = 0; c < 3; ++c) store(grey + (rgb[3 * i + c] - grey) * factor, out[3 * i + c]);
  }
}

// The hue is held as a multiple of the chroma, six chromas to a full turn, so nothing is divided or quantised.
FEEDLINE_CLONES void turn_hue(const uint8_t* __restrict rgb, size_t pixels, uint16_t turn, uint8_t* __restrict out) {
  for (size_t i = 0; i < pixels; ++i) {
    const int16_t r = rgb[3 * i], g = rgb[3 * i + 1], b = rgb[3 * i + 2];
    const int16_t most = std::max(std::max(r, g), b), chroma = most - std::min(std::min(r, g), b), full = 6 * chroma;
    const int16_t by_red = g - b, by_green = b - r + 2 * chroma, by_blue = r - g + 4 * chroma;
    const uint16_t twice = (uint32_t(uint16_t(2 * full)) * turn) >> 16;
    int16_t hue = (most == r ? by_red : most == g ? by_green : by_blue) + chroma + int16_t(uint16_t(twice + 1) >> 1);
    for (int c = 2; c >= 0; --c, hue += 2 * chroma) {
      hue -= hue >= full ? full : 0;
      const int16_t depth = std::min(std::min(hue, int16_t(4 * chroma - hue)), chroma);
      out[3 * i + c] = most - std::max(depth, int16_t(0));
    }
  }
}

FEEDLINE_CLONES void sharpen(const uint8_t* __restrict in, Extent extent, float factor, uint8_t* __restrict out) {
  const size_t row = extent.row(), step = extent.channels;
  std::memcpy(out, in, row * extent.height);
  std::vector<uint16_t> buffer(row);
  uint16_t* __restrict sums = buffer.data();
  for (size_t start = row; start + row < row * extent.height; start += row) {
    for (size_t i = 0; i < row; ++i) sums[i] = in[start - row + i] + in[start + i] + in[start + row + i];
    for (size_t i = step; i < row - step; ++i) {
      const uint16_t around = sums[i - step] + sums[i] + sums[i + step] + 4 * in[start + i] + 6;
      const float smooth = uint16_t(around / 13);
      store(smooth + (in[start + i] - smooth) * factor, out[start + i]);
    }
  }
}

}  // namespace feedline

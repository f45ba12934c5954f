// Separable filters in float32. Each works down first, a whole row at a time, and then across.
#include <cmath>
#include <numeric>

#include "kernels.h"

namespace feedline {
namespace {

#ifdef FEEDLINE_X86
FEEDLINE_AVX2 FEEDLINE_INLINE __m256 eight_at(const float* at) { return _mm256_loadu_ps(at); }
FEEDLINE_AVX2 FEEDLINE_INLINE __m256 eight_at(const uint8_t* at) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(at)));
}

// The sums of bytes are small enough for these conversions.
FEEDLINE_AVX2 FEEDLINE_INLINE void put_sums(const __m256* sums, uint8_t* out) {
  put(narrowed(_mm256_cvtps_epi32(sums[0]), _mm256_cvtps_epi32(sums[1]), _mm256_cvtps_epi32(sums[2]),
               _mm256_cvtps_epi32(sums[3])),
      out);
}

FEEDLINE_AVX2 FEEDLINE_INLINE void put_sums(const __m256* sums, float* out) {
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) _mm256_storeu_ps(out + 8 * i, sums[i]);
}

// A run of sums stays in registers through all the taps. Where the result is bytes, the sign of a zero does not show,
// so the first tap need not be added to one.
template <bool ForBytes, typename T, typename Out>
FEEDLINE_AVX2 void weigh_rows_avx2(const T* const* rows, const float* weights, int count, size_t length, Out* out) {
  for (size_t start = 0; start < length; start += 64) {
    const size_t at = std::min(start, length - 64);
    __m256 sums[8];
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) sums[i] = ForBytes ? eight_at(rows[0] + at + 8 * i) * weights[0] : __m256{};
    for (int k = ForBytes; k < count; ++k)
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) sums[i] += eight_at(rows[k] + at + 8 * i) * weights[k];
    put_sums(sums, out + at), put_sums(sums + 4, out + at + 32);
  }
}

// Returns how many it did.
FEEDLINE_AVX2 size_t store_avx2(const float* sums, size_t length, uint8_t* out) {
  size_t at = 0;
  for (; at + 32 <= length; at += 32) {
    const __m256 some[4] = {eight_at(sums + at), eight_at(sums + at + 8), eight_at(sums + at + 16),
                            eight_at(sums + at + 24)};
    put_sums(some, out + at);
  }
  return at;
}
#endif

template <typename T>
FEEDLINE_INLINE void store_all(const float* __restrict sums, size_t length, T* __restrict out) {
  size_t at = 0;
#ifdef FEEDLINE_X86
  if constexpr (sizeof(T) == 1) at = simd ? store_avx2(sums, length, out) : 0;
#endif
  for (; at < length; ++at) store(sums[at], out[at]);
}

// out[i] = the sum over k of rows[k][i] * weights[k]. `ForBytes` says that it will end as bytes, here or later.
template <bool ForBytes, typename T, typename Out>
FEEDLINE_INLINE void weigh_rows(const T* const* rows, const float* weights, int count, size_t length,
                                Out* __restrict out) {
#ifdef FEEDLINE_X86
  if (simd && length >= 64 && count) return weigh_rows_avx2<ForBytes>(rows, weights, count, length, out);
#endif
  for (size_t start = 0; start < length; start += 256) {
    const size_t some = std::min<size_t>(256, length - start);
    float sums[256] = {};
    for (int k = 0; k < count; ++k)
      for (size_t i = 0; i < some; ++i) sums[i] += rows[k][start + i] * weights[k];
    for (size_t i = 0; i < some; ++i) store(sums[i], out[start + i]);
  }
}

constexpr size_t kLines = 4;  // that go across together, and so share the look-up of each tap

// Four channels at a time; what spills over is overwritten or unused.
FEEDLINE_INLINE void weigh_columns(const float* lines, size_t stride, Filter columns, Extent to, float* out, size_t to_stride) {
  const size_t count = columns.count, channels = to.channels;
  for (size_t x = 0; x < size_t(to.width); ++x)
    for (size_t c = 0; c < channels; c += 4) {
      Four sums[kLines] = {};
      for (size_t k = x * count; k < (x + 1) * count; ++k) {
        const float* tap = lines + columns.source[k] * channels + c;
#pragma GCC unroll 8
        for (size_t line = 0; line < kLines; ++line) sums[line] += four_at(tap + line * stride) * columns.weights[k];
      }
#pragma GCC unroll 8
      for (size_t line = 0; line < kLines; ++line) std::memcpy(out + line * to_stride + x * channels + c, &sums[line], 16);
    }
}

template <typename T>
FEEDLINE_INLINE void resample_any(const T* in, Extent from, size_t stride, Filter rows, Filter columns, Extent to, T* out) {
  const size_t length = to.row(), wide_stride = (from.row() + 19) / 16 * 16, narrow_stride = (length + 19) / 16 * 16;
  const Lines<float> memory(kLines * (wide_stride + narrow_stride));
  float *wide = memory.data(), *narrow = std::fill_n(wide, kLines * wide_stride, 0.f);
  std::vector<const T*> taps(rows.count);
  for (size_t top = 0; top < size_t(to.height); top += kLines) {
    const size_t lines = std::min(kLines, to.height - top);
    for (size_t line = 0, first = top * rows.count; line < lines; ++line, first += rows.count) {
      for (int k = 0; k < rows.count; ++k) taps[k] = in + rows.source[first + k] * stride;
      weigh_rows<sizeof(T) == 1>(taps.data(), rows.weights + first, rows.count, from.row(), &wide[line * wide_stride]);
    }
    weigh_columns(wide, wide_stride, columns, to, narrow, narrow_stride);
    for (size_t line = 0; line < lines; ++line, out += length) store_all(&narrow[line * narrow_stride], length, out);
  }
}

std::vector<float> weights_of(Gaussian gaussian) {
  std::vector<double> heights(gaussian.size);
  for (int k = 0; k < gaussian.size; ++k) {
    const double distance = (k - gaussian.size / 2) / gaussian.sigma;
    heights[k] = std::exp(-0.5 * (distance * distance));
  }
  const double sum = std::accumulate(heights.begin(), heights.end(), 0.0);
  std::vector<float> weights;
  for (double height : heights) weights.push_back(float(height / sum));
  // Weights this small change no level, and their products would be slow subnormal numbers.
  while (weights.front() < 1e-18f) weights.erase(weights.begin()), weights.pop_back();
  return weights;
}

}  // namespace

FEEDLINE_CLONES void resample(const uint8_t* in, Extent from, size_t stride, Filter rows, Filter columns, Extent to,
                              uint8_t* out) {
  resample_any(in, from, stride, rows, columns, to, out);
}

FEEDLINE_CLONES void resample(const float* in, Extent from, size_t stride, Filter rows, Filter columns, Extent to,
                              float* out) {
  resample_any(in, from, stride, rows, columns, to, out);
}

FEEDLINE_CLONES void blur(const Pixels& source, Gaussian across, Gaussian down, uint8_t* out) {
  const std::vector<float> wide = weights_of(across), high = weights_of(down);
  const int reach = wide.size() / 2, count = high.size();
  const size_t length = source.row(), channels = source.channels, margin = (reach * channels + 15) / 16 * 16;
  const Lines<float> line(length + 2 * margin);
  float* middle = line.data() + margin;
  std::vector<const uint8_t*> rows(count);
  std::vector<const float*> columns(wide.size());
  for (size_t k = 0; k < wide.size(); ++k) columns[k] = middle - reach * channels + k * channels;
  std::vector<std::pair<float*, const float*>> margins;
  for (int step = 1; step <= reach; ++step)
    for (int x : {-step, source.width - 1 + step})
      for (size_t c = 0; c < channels; ++c)
        margins.emplace_back(middle + x * ptrdiff_t(channels) + c, middle + bordered(x, source.width, kReflect) * channels + c);
  for (int y = 0; y < source.height; ++y, out += length) {
    for (int k = 0; k < count; ++k) {
      const int at = y + k - count / 2;
      rows[k] = source.at(unsigned(at) < unsigned(source.height) ? at : bordered(at, source.height, kReflect));
    }
    weigh_rows<true>(rows.data(), high.data(), count, length, middle);
    for (const auto& [to, from] : margins) *to = *from;
    weigh_rows<true>(columns.data(), wide.data(), wide.size(), length, out);
  }
}

}  // namespace feedline

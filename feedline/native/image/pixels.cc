#include <cstring>
#include <vector>

#include "image.h"

namespace feedline {

bool cpu_has_avx2() {
#ifdef FEEDLINE_X86
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

bool use_avx2 = cpu_has_avx2();

namespace {

template <int Channels>
void flip_row(const uint8_t* __restrict in, int width, int channels, uint8_t* __restrict out) {
  const size_t size = Channels ? Channels : channels;
  for (int x = 0; x < width; ++x) std::memcpy(out + x * size, in + (width - 1 - x) * size, size);
}

template <typename T, int Channels>
void split(const uint8_t* __restrict in, size_t pixels, int channels, uint8_t* __restrict out) {
  const size_t count = Channels ? Channels : channels;
  for (size_t i = 0; i < pixels; ++i)
    for (size_t c = 0; c < count; ++c)
      std::memcpy(out + (c * pixels + i) * sizeof(T), in + (i * count + c) * sizeof(T), sizeof(T));
}

template <int Channels>
void normalize_planes(const uint8_t* __restrict in, int from, int width, int channels, const float* mean,
                      const float* std, size_t plane, float* __restrict out) {
  const size_t count = Channels ? Channels : channels;
  for (size_t c = 0; c < count; ++c) {
    const float m = mean[c], s = std[c];
    for (int x = from; x < width; ++x) out[c * plane + x] = (in[x * count + c] - m) / s;
  }
}

#ifdef FEEDLINE_X86
// Returns how many pixels it did. A batch outgrows the caches, so aligned rows are written past them.
FEEDLINE_AVX2 int normalize_rgb_avx2(const uint8_t* in, int width, const float* mean, const float* std, size_t plane,
                                     float* out) {
  const bool aligned = reinterpret_cast<uintptr_t>(out) % 64 == 0 && plane % 16 == 0;
  const __m256i red = _mm256_setr_epi32(0, 3, 6, 9, 4, 7, 10, 13) | _mm256_set1_epi32(int(0x80808000));
  const auto load = [in](int x) FEEDLINE_AVX2 {
    return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(in + 3 * x + 8),
                               reinterpret_cast<const __m128i*>(in + 3 * x));
  };
  int x = 0;
  for (; x + 16 <= width; x += 16) {
    const __m256i halves[2] = {load(x), load(x + 8)};
    for (int c = 0; c < 3; ++c) {
      const __m256i pick = _mm256_add_epi32(red, _mm256_set1_epi32(c));
      for (int half = 0; half < 2; ++half) {
        const __m256 value = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(halves[half], pick));
        const __m256 result = (value - _mm256_set1_ps(mean[c])) / _mm256_set1_ps(std[c]);
        float* at = out + c * plane + x + 8 * half;
        aligned ? _mm256_stream_ps(at, result) : _mm256_storeu_ps(at, result);
      }
    }
  }
  return x;
}
#endif

}  // namespace

void flip(const Pixels& source, uint8_t* out) {
  const auto row = source.channels == 3 ? flip_row<3> : source.channels == 1 ? flip_row<1> : flip_row<0>;
  for (int y = 0; y < source.height; ++y)
    row(source.row(y), source.width, source.channels, out + size_t(y) * source.width * source.channels);
}

void to_planes(const uint8_t* source, size_t pixels, int channels, int item_size, uint8_t* out) {
  if (item_size == 1) return (channels == 3 ? split<uint8_t, 3> : split<uint8_t, 0>)(source, pixels, channels, out);
  (channels == 3 ? split<uint32_t, 3> : split<uint32_t, 0>)(source, pixels, channels, out);
}

void normalize(const Pixels& source, const float* mean, const float* std, bool planes, float* out) {
  const int width = source.width, channels = source.channels;
  if (!planes) {
    const size_t count = size_t(width) * channels;
    std::vector<float> means(count), stds(count);
    for (size_t i = 0; i < count; ++i) means[i] = mean[i % channels], stds[i] = std[i % channels];
    for (int y = 0; y < source.height; ++y, out += count) {
      const uint8_t* __restrict in = source.row(y);
      for (size_t i = 0; i < count; ++i) out[i] = (in[i] - means[i]) / stds[i];
    }
    return;
  }
  const size_t plane = size_t(source.height) * width;
  for (int y = 0; y < source.height; ++y, out += width) {
    int done = 0;
#ifdef FEEDLINE_X86
    if (use_avx2 && channels == 3) done = normalize_rgb_avx2(source.row(y), width, mean, std, plane, out);
#endif
    (channels == 3 ? normalize_planes<3> : normalize_planes<0>)(source.row(y), done, width, channels, mean, std, plane,
                                                                out);
  }
#ifdef FEEDLINE_X86
  _mm_sfence();
#endif
}

}  // namespace feedline

// Kernels that move pixels, or widen them.
#include "kernels.h"

namespace feedline {

Simd widest_simd() {
#ifdef FEEDLINE_X86
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
      __builtin_cpu_supports("bmi2"))
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") ? kAvx512 : kAvx2;
#endif
  return kPortable;
}

// The CPUs that have AVX-512 without VBMI, Skylake and Cascade Lake, lower their clock for it. Entropy decoding then
// loses more than the wider kernels gain.
Simd simd = [] {
  const Simd widest = widest_simd();
#ifdef FEEDLINE_X86
  if (widest == kAvx512 && !__builtin_cpu_supports("avx512vbmi")) return kAvx2;
#endif
  return widest;
}();

namespace {

// Pixels side by side, all of one colour.
void fill_with(const uint8_t* colour, size_t channels, size_t pixels, uint8_t* out) {
  const size_t size = pixels * channels;
  if (size) std::memcpy(out, colour, channels);
  for (size_t done = channels; done < size; done *= 2) std::memcpy(out + done, out, std::min(done, size - done));
}

template <int Channels>
FEEDLINE_INLINE void mirror_row(const uint8_t* __restrict in, int width, int channels, uint8_t* __restrict out) {
  const size_t size = Channels ? Channels : channels;
  for (ptrdiff_t x = 0; x < width; ++x) std::memcpy(out + x * size, in + (width - 1 - x) * size, size);
}

template <typename T, int Channels>
void expand_as(const Pixels& source, const T* tables, bool planes, T* out) {
  const size_t channels = Channels ? Channels : source.channels, width = source.width, plane = source.pixels();
  for (int y = 0; y < source.height; ++y, out += planes ? width : width * channels) {
    const uint8_t* __restrict in = source.at(y);
    T* __restrict row = out;
    if (planes) {
      for (size_t c = 0; c < channels; ++c)
        for (size_t x = 0; x < width; ++x) row[c * plane + x] = tables[256 * c + in[x * channels + c]];
    } else {
#pragma GCC unroll 4
      for (size_t x = 0; x < width; ++x)
        for (size_t c = 0; c < channels; ++c) row[x * channels + c] = tables[256 * c + in[x * channels + c]];
    }
  }
}

template <typename T>
void expand_to(const Pixels& source, const void* tables, bool planes, void* out) {
  const auto kernel = source.channels == 3 ? expand_as<T, 3> : source.channels == 1 ? expand_as<T, 1> : expand_as<T, 0>;
  kernel(source, static_cast<const T*>(tables), planes, static_cast<T*>(out));
}

template <typename T, int Channels>
FEEDLINE_INLINE void split(const uint8_t* __restrict in, size_t pixels, int channels, uint8_t* __restrict out) {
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

// 32 bytes of RGB as BGR, where `at` lies in the channel `Phase`. It reads two more bytes on either side.
template <int Phase>
FEEDLINE_AVX2 FEEDLINE_INLINE __m256i swapped_at(const uint8_t* at) {
  static constexpr uint8_t kThirds[36] = {255, 0, 0, 255, 0, 0, 255, 0, 0, 255, 0, 0, 255, 0, 0, 255, 0, 0,
                                          255, 0, 0, 255, 0, 0, 255, 0, 0, 255, 0, 0, 255, 0, 0, 255, 0, 0};
  const __m256i reds = thirty_two_at(kThirds + Phase), blues = thirty_two_at(kThirds + Phase + 1);
  return _mm256_blendv_epi8(_mm256_blendv_epi8(thirty_two_at(at), thirty_two_at(at + 2), reds), thirty_two_at(at - 2),
                            blues);
}

// RGB as BGR, or with `Mirrored` those bytes in reverse, which is the mirror image. Takes at least 34 pixels.
template <bool Mirrored>
FEEDLINE_AVX2 void swap_rgb_avx2(const uint8_t* in, size_t pixels, uint8_t* out) {
  const __m256i reversed =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0));
  const auto thirty_two = [=](size_t x) FEEDLINE_AVX2 {
    const uint8_t* from = in + 3 * (Mirrored ? pixels - 32 - x : x);
    const __m256i parts[3] = {swapped_at<0>(from), swapped_at<2>(from + 32), swapped_at<1>(from + 64)};
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i)
      put(Mirrored ? _mm256_permute4x64_epi64(_mm256_shuffle_epi8(parts[2 - i], reversed), 0x4E) : parts[i],
          out + 3 * x + 32 * i);
  };
  const size_t last = pixels - 33,
               aligned = (-reinterpret_cast<uintptr_t>(out) * 11 - 1) % 32 + 1;  // 3 * 11 is 1, modulo 32
  thirty_two(1);
  for (size_t x = aligned; x < last; x += 32) thirty_two(x);
  thirty_two(last);
  for (size_t x : {size_t(0), pixels - 1})
    for (int c = 0; c < 3; ++c) out[3 * x + c] = Mirrored ? in[3 * (pixels - 1 - x) + c] : in[3 * x + 2 - c];
}

// Four pixels at a time. Returns how many it did.
FEEDLINE_AVX2 size_t reorder_avx2(const uint8_t* in, Extent from, const std::vector<int>& order, uint8_t* out) {
  const size_t pixels = from.pixels(), step = from.channels, to_step = order.size();
  int8_t picks[16] = {};
  for (size_t i = 0; i < 4 * to_step; ++i) picks[i] = order[i % to_step] < 0 ? -1 : i / to_step * step + order[i % to_step];
  const __m128i pick = _mm_loadu_si128(reinterpret_cast<const __m128i*>(picks)), full = _mm_cmplt_epi8(pick, __m128i{});
  size_t x = 0;
  for (; x + 16 <= pixels; x += 4)
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + x * to_step),
                     _mm_shuffle_epi8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(in + x * step)), pick) | full);
  return x;
}
#endif

}  // namespace

int bordered(int64_t position, int size, Border border) {
  if (border == kConstant || border == kEdge || size == 1) return int(std::clamp<int64_t>(position, 0, size - 1));
  const int64_t twice = border == kSymmetric, period = 2 * (size - 1 + twice), at = (position % period + period) % period;
  return int(std::min(at, period - twice - at));
}

void cut(const Pixels& source, Box box, Border border, const uint8_t* fill, uint8_t* out) {
  const size_t channels = source.channels, row = box.width * channels;
  // The columns of the result from `start` to `end` lie inside the source.
  const int start = std::clamp(-box.left, 0, box.width), end = std::clamp(source.width - box.left, start, box.width);
  std::vector<uint8_t> blank;
  if (border == kConstant && (end - start < box.width || box.top < 0 || box.top + box.height > source.height))
    blank.resize(row), fill_with(fill, channels, box.width, blank.data());
  std::vector<std::pair<size_t, size_t>>
      copied;  // the offset of each other column, and of the source's that shows there
  for (int x = start ? 0 : end; border != kConstant && x < box.width; x = x + 1 == start ? end : x + 1)
    copied.emplace_back(x * channels, bordered(box.left + x, source.width, border) * channels);
  for (int y = box.top; y < box.top + box.height; ++y, out += row) {
    const bool inside = y >= 0 && y < source.height;
    const uint8_t* in = source.at(inside ? y : bordered(y, source.height, border));
    if (border == kConstant && !inside) {
      std::memcpy(out, blank.data(), row);
      continue;
    }
    if (!blank.empty()) std::memcpy(out, blank.data(), start * channels);
    if (start < end) std::memcpy(out + start * channels, in + (box.left + start) * channels, (end - start) * channels);
    if (!blank.empty()) std::memcpy(out + end * channels, blank.data(), row - end * channels);
    for (const auto& [to, from] : copied)
      channels == 3   ? std::memcpy(out + to, in + from, 3)
      : channels == 1 ? std::memcpy(out + to, in + from, 1)
                      : std::memcpy(out + to, in + from, channels);
  }
}

void paint(uint8_t* image, Extent extent, Box box, const uint8_t* colour) {
  uint8_t* first = image + box.top * extent.row() + size_t(box.left) * extent.channels;
  fill_with(colour, extent.channels, box.width, first);
  for (int y = 1; y < box.height; ++y) std::memcpy(first + y * extent.row(), first, size_t(box.width) * extent.channels);
}

FEEDLINE_CLONES void mirror(const Pixels& source, uint8_t* out) {
  const int width = source.width, channels = source.channels;
  for (int y = 0; y < source.height; ++y, out += source.row()) {
#ifdef FEEDLINE_X86
    if (simd && channels == 3 && width >= 34) {
      for (size_t at = 0; y + 1 < source.height && at < source.row(); at += 64)
        __builtin_prefetch(source.at(y + 1) + at);
      swap_rgb_avx2<true>(source.at(y), width, out);
      continue;
    }
#endif
    if (channels == 1) mirror_row<1>(source.at(y), width, channels, out);
    else if (channels == 3) mirror_row<3>(source.at(y), width, channels, out);
    else mirror_row<0>(source.at(y), width, channels, out);
  }
}

FEEDLINE_CLONES void to_planes(const uint8_t* source, size_t pixels, int channels, int item_size, uint8_t* out) {
  if (item_size == 1 && channels == 3) return split<uint8_t, 3>(source, pixels, channels, out);
  if (item_size == 1) return split<uint8_t, 0>(source, pixels, channels, out);
  if (channels == 3) return split<uint32_t, 3>(source, pixels, channels, out);
  split<uint32_t, 0>(source, pixels, channels, out);
}

void reorder(const uint8_t* in, Extent from, const std::vector<int>& order, uint8_t* out) {
  size_t x = 0;
#ifdef FEEDLINE_X86
  if (simd && from.channels == 3 && from.pixels() >= 34 && order == std::vector{2, 1, 0})
    return swap_rgb_avx2<false>(in, from.pixels(), out);
  if (simd) x = reorder_avx2(in, from, order, out);
#endif
  for (out += x * order.size(); x < from.pixels(); ++x)
    for (int channel : order) *out++ = channel < 0 ? 255 : in[x * from.channels + channel];
}

FEEDLINE_CLONES void rescale(const uint8_t* __restrict in, size_t count, float factor, float shift, float* __restrict out) {
  for (size_t i = 0; i < count; ++i) out[i] = in[i] * factor + shift;
}

void expand(const Pixels& source, const void* tables, int item_size, bool planes, void* out) {
  if (item_size == 1) return expand_to<uint8_t>(source, tables, planes, out);
  if (item_size == 2) return expand_to<uint16_t>(source, tables, planes, out);
  (item_size == 4 ? expand_to<uint32_t> : expand_to<uint64_t>)(source, tables, planes, out);
}

FEEDLINE_CLONES void normalize(const Pixels& source, const float* mean, const float* std, bool planes, float* out) {
  const int width = source.width, channels = source.channels;
  if (!planes) {
    const size_t count = size_t(width) * channels;
    std::vector<float> means(count), stds(count);
    for (size_t i = 0; i < count; ++i) means[i] = mean[i % channels], stds[i] = std[i % channels];
    for (int y = 0; y < source.height; ++y, out += count) {
      const uint8_t* __restrict in = source.at(y);
      for (size_t i = 0; i < count; ++i) out[i] = (in[i] - means[i]) / stds[i];
    }
    return;
  }
  const size_t plane = size_t(source.height) * width;
  for (int y = 0; y < source.height; ++y, out += width) {
    int done = 0;
#ifdef FEEDLINE_X86
    if (simd && channels == 3) done = normalize_rgb_avx2(source.at(y), width, mean, std, plane, out);
#endif
    (channels == 3 ? normalize_planes<3> : normalize_planes<0>)(source.at(y), done, width, channels, mean, std, plane,
                                                                out);
  }
#ifdef FEEDLINE_X86
  _mm_sfence();
#endif
}

}  // namespace feedline

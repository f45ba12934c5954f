// Kernels on contiguous images, unless they take `Pixels`.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "image.h"

namespace feedline {

FEEDLINE_INLINE void store(float value, float& out) { out = value; }

// Rounds and saturates. Adding 1.5 * 2^23 leaves the integer in the low bits, and is defined for any value.
FEEDLINE_INLINE uint32_t level_of(float value) {
  constexpr int32_t kZero = 0x4B400000;
  int32_t bits;
  value += 12582912.f;
  std::memcpy(&bits, &value, sizeof bits);
  return std::min(std::max(bits, kZero), kZero + 255) - kZero;
}

FEEDLINE_INLINE void store(float value, uint8_t& out) { out = uint8_t(level_of(value)); }

using Four = float __attribute__((vector_size(16)));

FEEDLINE_INLINE Four four_at(const float* at) {
  Four values;
  std::memcpy(&values, at, sizeof values);
  return values;
}

FEEDLINE_INLINE Four four_at(const uint8_t* at) {
  using Whole = int32_t __attribute__((vector_size(16)));
  return __builtin_convertvector((Whole{at[0], at[1], at[2], at[3]}), Four);
}

#ifdef FEEDLINE_X86
FEEDLINE_AVX2 FEEDLINE_INLINE __m128i sixteen_at(const uint8_t* at) {
  return _mm_loadu_si128(reinterpret_cast<const __m128i*>(at));
}
FEEDLINE_AVX2 FEEDLINE_INLINE __m256i thirty_two_at(const uint8_t* at) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at));
}
FEEDLINE_AVX2 FEEDLINE_INLINE void put(__m256i bytes, uint8_t* at) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(at), bytes);
}

// 32 integers as bytes, saturated.
FEEDLINE_AVX2 FEEDLINE_INLINE __m256i narrowed(__m256i a, __m256i b, __m256i c, __m256i d) {
  const __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
  return _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

// Writes `map` of each 32 bytes, with aligned stores but for the ends. Returns `count`, or 0 if that is too few.
template <typename Map>
FEEDLINE_AVX2 FEEDLINE_INLINE size_t map_bytes(const uint8_t* in, size_t count, uint8_t* out, Map map) {
  if (count < 32) return 0;
  put(map(thirty_two_at(in)), out);
  for (size_t at = -reinterpret_cast<uintptr_t>(out) % 32; at + 32 <= count; at += 32)
    put(map(thirty_two_at(in + at)), out + at);
  put(map(thirty_two_at(in + count - 32)), out + count - 32);
  return count;
}
#endif

// Scratch memory that starts at a cache line, and is not cleared.
template <typename T>
class Lines {
 public:
  explicit Lines(size_t count) : items_(new T[count + 64 / sizeof(T)]) {}
  T* data() const { return items_.get() + -reinterpret_cast<uintptr_t>(items_.get()) % 64 / sizeof(T); }

 private:
  std::unique_ptr<T[]> items_;
};

// pixels.cc

// What shows outside an image: a colour, the edge, or a mirror image without the edge or with it.
enum Border { kConstant, kEdge, kReflect, kSymmetric };

// The pixel that shows at a position along an axis of `size`. For `kConstant` it is the nearest.
int bordered(int64_t position, int size, Border border);

void cut(const Pixels& source, Box box, Border border, const uint8_t* fill, uint8_t* out);
void paint(uint8_t* image, Extent extent, Box box, const uint8_t* colour);
void mirror(const Pixels& source, uint8_t* out);
void to_planes(const uint8_t* source, size_t pixels, int channels, int item_size, uint8_t* out);

// Makes each of up to four channels from the one that `order` names, or with -1 as 255.
void reorder(const uint8_t* in, Extent from, const std::vector<int>& order, uint8_t* out);

// out = value * factor + shift, in float32.
void rescale(const uint8_t* in, size_t count, float factor, float shift, float* out);

// out = (value - mean) / std in float32, interleaved as the source is, or with one plane per channel.
void normalize(const Pixels& source, const float* mean, const float* std, bool planes, float* out);

// The same through `tables`, which have 256 items of 1, 2, 4 or 8 bytes for each channel.
void expand(const Pixels& source, const void* tables, int item_size, bool planes, void* out);

// (level * factor + shift + second_shift) * second_factor, rounded to float32 after each step. A factor has the
// precision to stand for a division.
struct Formula {
  double factor, shift, second_shift, second_factor;
};

// `expand` for float32 RGB by a formula for each channel, which is faster than looking up. The formulas are only a
// guess: unless they give each entry of the tables bit for bit, it writes nothing and returns false.
bool expand_by(const Formula* formulas, const Pixels& source, const float* tables, bool planes, float* out);

// colour.cc

// out = a * weight_a + b * weight_b + offset
void combine(const uint8_t* a, float weight_a, const uint8_t* b, float weight_b, float offset, size_t count,
             uint8_t* out);
void combine(const float* a, float weight_a, const float* b, float weight_b, float offset, size_t count, float* out);

uint64_t to_grey(const uint8_t* rgb, size_t pixels, uint8_t* out);  // returns the sum of `out`
void grey_to_rgb(const uint8_t* grey, size_t pixels, uint8_t* out);
void saturate(const uint8_t* rgb, size_t pixels, float factor, uint8_t* out);
void turn_hue(const uint8_t* rgb, size_t pixels, uint16_t turn, uint8_t* out);  // a full turn is 2^16

// Moves away from a 3x3 smoothing of the image by `factor`. The outermost pixels stay.
void sharpen(const uint8_t* in, Extent extent, float factor, uint8_t* out);

// tones.cc

void solarize(const uint8_t* in, size_t count, uint8_t low, uint8_t high, uint8_t* out);
void posterize(const uint8_t* in, size_t count, uint8_t mask, uint8_t* out);
void look_up(const uint8_t* in, size_t count, const uint8_t* table, uint8_t* out);

// `cutoff` is in percent, and `ignored` lists levels.
void auto_contrast(const Pixels& source, double cutoff, const std::vector<uint8_t>& ignored, uint8_t* out);
void equalize(const Pixels& source, bool as_pillow, uint8_t* out);

// warp.cc

// `matrix` (3x3) takes an output pixel to its place in the source. `taps` is 1 (nearest), 2 (linear) or 4 (cubic).
void warp(const uint8_t* in, Extent from, const double* matrix, int taps, const uint8_t* fill, Extent to, uint8_t* out);
void warp(const float* in, Extent from, const double* matrix, int taps, const float* fill, Extent to, float* out);

// filters.cc

// For each output position along one axis, `count` source positions and their weights.
struct Filter {
  const int32_t* source;
  const float* weights;
  int count;
};

// The source's rows are `stride` items apart.
void resample(const uint8_t* in, Extent from, size_t stride, Filter rows, Filter columns, Extent to, uint8_t* out);
void resample(const float* in, Extent from, size_t stride, Filter rows, Filter columns, Extent to, float* out);

struct Gaussian {
  int size;  // odd
  double sigma;
};

void blur(const Pixels& source, Gaussian across, Gaussian down, uint8_t* out);

}  // namespace feedline

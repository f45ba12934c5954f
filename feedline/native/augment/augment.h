// Augmentation kernels. The caller owns every buffer, all are contiguous, and inputs are never written.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

// The compiler vectorises a kernel once per instruction set, and the loader picks. All give the same bytes.
#if defined(__x86_64__) && defined(__GLIBC__)
#define FEEDLINE_CLONES __attribute__((target_clones("avx2", "default")))
#else
#define FEEDLINE_CLONES
#endif
#define FEEDLINE_INLINE inline __attribute__((always_inline))

namespace feedline::augment {

struct Extent {
  int height, width, channels;

  size_t row() const { return size_t(width) * channels; }
};

FEEDLINE_INLINE void store(float value, float& out) { out = value; }

// Rounds and saturates. Adding 1.5 * 2^23 leaves the integer in the low bits, and is defined for any value.
FEEDLINE_INLINE void store(float value, uint8_t& out) {
  constexpr int32_t kZero = 0x4B400000;
  int32_t bits;
  value += 12582912.f;
  std::memcpy(&bits, &value, sizeof bits);
  out = uint8_t(std::min(std::max(bits, kZero), kZero + 255));
}

// out = a * weight_a + b * weight_b + offset
void combine(const uint8_t* a, float weight_a, const uint8_t* b, float weight_b, float offset, size_t count,
             uint8_t* out);
void combine(const float* a, float weight_a, const float* b, float weight_b, float offset, size_t count, float* out);

// `tables` and `counts` have 256 entries for each channel.
void look_up(const uint8_t* in, size_t pixels, int channels, const uint8_t* tables, uint8_t* out);
void histogram(const uint8_t* in, size_t pixels, int channels, int64_t* counts);

uint64_t to_grey(const uint8_t* rgb, size_t pixels, uint8_t* out);  // returns the sum of `out`
void saturate(const uint8_t* rgb, size_t pixels, float factor, uint8_t* out);
void turn_hue(const uint8_t* rgb, size_t pixels, uint16_t turn, uint8_t* out);  // a full turn is 2^16

// Moves away from a 3x3 smoothing of the image by `factor`. The outermost pixels stay.
void sharpen(const uint8_t* in, Extent extent, float factor, uint8_t* out);

// `matrix` (3x3) takes an output pixel to its place in the source. `taps` is 1 (nearest), 2 (linear) or 4 (cubic).
void warp(const uint8_t* in, Extent from, const double* matrix, int taps, const uint8_t* fill, Extent to, uint8_t* out);
void warp(const float* in, Extent from, const double* matrix, int taps, const float* fill, Extent to, float* out);

// For each output position along one axis, `count` source positions and their weights.
struct Filter {
  const int32_t* source;
  const float* weights;
  int count;
};

void resample(const uint8_t* in, Extent from, Filter rows, Filter columns, Extent to, uint8_t* out);
void resample(const float* in, Extent from, Filter rows, Filter columns, Extent to, float* out);

}  // namespace feedline::augment

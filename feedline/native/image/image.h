// Image kernels. The caller owns every buffer, and inputs are never written.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__x86_64__)
#include <immintrin.h>
#define FEEDLINE_X86 1
#define FEEDLINE_AVX2 __attribute__((target("avx2,bmi,bmi2")))
#endif

namespace feedline {

// Whether the AVX2 paths run. They give the same bytes as the portable ones.
extern bool use_avx2;
bool cpu_has_avx2();

struct Box {
  int top, left, height, width;
};

// Rows of interleaved 8-bit pixels. Kernels may read, but never use, bytes up to `end`.
struct Pixels {
  const uint8_t* data;
  int height, width, channels;
  ptrdiff_t stride;
  const uint8_t* end;

  const uint8_t* row(int y) const { return data + y * stride; }
};

void flip(const Pixels& source, uint8_t* out);
void to_planes(const uint8_t* source, size_t pixels, int channels, int item_size, uint8_t* out);

// out = (value - mean) / std in float32, interleaved as the source is, or with one plane per channel.
void normalize(const Pixels& source, const float* mean, const float* std, bool planes, float* out);

}  // namespace feedline

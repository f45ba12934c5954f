// What the image kernels share. The caller owns every buffer, and inputs are never written.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__x86_64__)
#pragma GCC diagnostic push  // GCC 12 warns of its own AVX-512 intrinsics
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#define FEEDLINE_X86 1
#define FEEDLINE_AVX2 __attribute__((target("avx2,fma,bmi,bmi2")))
#define FEEDLINE_AVX512 __attribute__((target("avx2,fma,bmi,bmi2,avx512f,avx512bw,avx512vl")))
#endif

// The compiler vectorises such a function once per instruction set, and the dynamic loader picks.
#if defined(__x86_64__) && defined(__GLIBC__)
#define FEEDLINE_CLONES __attribute__((target_clones("avx2", "default")))
#else
#define FEEDLINE_CLONES
#endif
#define FEEDLINE_INLINE inline __attribute__((always_inline))
#define FEEDLINE_RARELY(condition) __builtin_expect(!!(condition), 0)

namespace feedline {

// Which of the hand-written paths run. All give the same bytes.
enum Simd { kPortable, kAvx2, kAvx512 };
extern Simd simd;
Simd widest_simd();  // that this CPU has

struct Box {
  int top, left, height, width;
};

struct Extent {
  int height, width, channels;

  size_t row() const { return size_t(width) * channels; }
  size_t pixels() const { return size_t(height) * width; }
  size_t size() const { return height * row(); }
};

// Rows of interleaved 8-bit pixels. Kernels may read, but never use, bytes up to `end`.
struct Pixels : Extent {
  const uint8_t* data;
  ptrdiff_t stride;
  const uint8_t* end;

  const uint8_t* at(int y, int x = 0) const { return data + y * stride + ptrdiff_t(x) * channels; }
  Pixels part(Box box) const { return {{box.height, box.width, channels}, at(box.top, box.left), stride, end}; }
};

}  // namespace feedline

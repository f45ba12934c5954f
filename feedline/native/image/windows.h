// A resize along rows by byte shuffles, for the interpolations that read one or two neighbouring pixels.
#pragma once

#include "taps.h"

#ifdef FEEDLINE_X86

namespace feedline {

// Cuts a row of outputs into runs whose taps all lie in one window of 16 source bytes, so that a load and a shuffle
// fetch them. A window never leaves the source's row.
//
// Both passes prefetch the rows `next`. An image from a cache is in main memory, and its rows are too short for the CPU
// to see a pattern.
class Windows {
 public:
  static constexpr int kBytes = 16;
  static constexpr int kRows = 4;  // that `widen` takes at once

  static bool suit(Extent source) {
    return simd && source.channels <= 8 && source.row() >= kBytes && source.row() < 1 << 30;
  }

  // The taps have either no weights, for `pick`, or those of `kLinear`, for `widen`.
  Windows(Extent source, const Taps& columns);

  // Writes the start of a row. Returns how many pixels that is.
  FEEDLINE_AVX2 size_t pick(const uint8_t* in, const uint8_t* next, uint8_t* out) const;

  // The weighted sums, with 7 bits of their fraction. It writes up to 8 items past a row's end.
  FEEDLINE_AVX2 void widen(const uint8_t* const* in, const uint8_t* const* next, int16_t* out, size_t to_stride) const;

 private:
  struct alignas(64) Run {
    uint8_t picks[kBytes];
    uint8_t high[kBytes], low[kBytes];  // a weight is 16 * high + low, and both fit a signed byte
    size_t from, to;                    // where its window starts, and its first output value
  };

  size_t channels_, row_, count_;  // the last two are the values in a row of the source and of the result
  std::vector<Run> runs_;
};

}  // namespace feedline

#endif

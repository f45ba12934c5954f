// From a JPEG's coefficients to RGB, in the integer arithmetic of libjpeg's defaults, and so with Pillow's pixels.
#pragma once

#include "scan.h"

namespace feedline {

constexpr int kRowSlack = 256;  // bytes past the end of a row that these may read or write

struct Reconstruction {
  // Multiplies a quad by its quantisation `steps`, writes its 8 rows of 32 samples, and zeroes it. False for values
  // that no image gives, on which libjpeg's result depends on how it overflows.
  bool (*inverse_dct)(Quad& quad, const Quad& steps, uint8_t* out, size_t stride);

  // Doubles the width of `count` chroma samples, each of which has a neighbour on both sides. They are three parts of
  // the row `near` and one of `far`; without `far` the height stays.
  void (*upsample)(const uint8_t* near, const uint8_t* far, int count, uint8_t* out);

  // Writes exactly `count` pixels.
  void (*to_rgb)(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, int count, uint8_t* out);
};

// For the instruction set in use, or null if there is none for it.
const Reconstruction* reconstruction();

}  // namespace feedline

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

FEEDLINE_INLINE uint8_t luma(const uint8_t* rgb) {
  return (rgb[0] * 9798 + rgb[1] * 19235 + rgb[2] * 3735 + 16384) >> 15;
}

// The usual factors fit 16-bit arithmetic, which does twice as many values at a time. It is right to 1/8 of a level.
bool is_modest(float factor) { return factor >= 0 && factor < 3.99f; }

int16_t fixed_point(float factor) { return int16_t(factor * 8192 + 0.5f); }

// value * factor + sixteenths / 16, for a value within 255 of 0
FEEDLINE_INLINE uint8_t scaled(int16_t value, int16_t factor, int16_t sixteenths) {
  const int16_t product = (int32_t(int16_t(value * 128)) * factor) >> 16;
  return std::min(std::max(int16_t(int16_t(product + sixteenths + 8) >> 4), int16_t(0)), int16_t(255));
}

}  // namespace

FEEDLINE_CLONES void combine(const uint8_t* a, float weight_a, const uint8_t* b, float weight_b, float offset,
                             size_t count, uint8_t* __restrict out) {
  if (weight_b != 0 || !is_modest(weight_a) || !(std::abs(offset) < 800))
    return combine_any(a, weight_a, b, weight_b, offset, count, out);
  const int16_t factor = fixed_point(weight_a), sixteenths = int16_t(std::lround(offset * 16));
  for (size_t i = 0; i < count; ++i) out[i] = scaled(a[i], factor, sixteenths);
}

FEEDLINE_CLONES void combine(const float* a, float weight_a, const float* b, float weight_b, float offset, size_t count,
                             float* out) {
  combine_any(a, weight_a, b, weight_b, offset, count, out);
}

FEEDLINE_CLONES uint64_t to_grey(const uint8_t* __restrict rgb, size_t pixels, uint8_t* __restrict out) {
  uint64_t total = 0;
  for (size_t start = 0; start < pixels; start += 1 << 16) {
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

// Short-time Fourier transforms of eight frames at once, one in each lane of a vector, and filter banks.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "audio.h"

namespace feedline {
namespace {

struct Complex {
  Lanes re, im;
};

struct Root {
  float re, im;
};

FEEDLINE_INLINED Complex operator+(const Complex& a, const Complex& b) { return {a.re + b.re, a.im + b.im}; }
FEEDLINE_INLINED Complex operator-(const Complex& a, const Complex& b) { return {a.re - b.re, a.im - b.im}; }
FEEDLINE_INLINED Complex operator*(const Complex& a, float b) { return {a.re * b, a.im * b}; }
FEEDLINE_INLINED Complex operator*(const Complex& a, Root b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
FEEDLINE_INLINED Complex times_minus_i(const Complex& a) { return {a.im, -a.re}; }

// The DFT of 2, 3, 4 or 5 values, in place.
template <int Radix>
FEEDLINE_INLINED void butterfly(Complex* v) {
  if constexpr (Radix == 2) {
    const Complex sum = v[0] + v[1];
    v[1] = v[0] - v[1], v[0] = sum;
  } else if constexpr (Radix == 3) {
    const Complex sum = v[1] + v[2], middle = v[0] - sum * 0.5f, turn = times_minus_i(v[1] - v[2]) * 0.8660254038f;
    v[0] = v[0] + sum, v[1] = middle + turn, v[2] = middle - turn;
  } else if constexpr (Radix == 4) {
    const Complex a = v[0] + v[2], b = v[0] - v[2], c = v[1] + v[3], d = times_minus_i(v[1] - v[3]);
    v[0] = a + c, v[1] = b + d, v[2] = a - c, v[3] = b - d;
  } else {
    constexpr float cos1 = 0.3090169944f, cos2 = -0.8090169944f, sin1 = 0.9510565163f, sin2 = 0.5877852523f;
    const Complex a = v[1] + v[4], b = v[2] + v[3], c = times_minus_i(v[1] - v[4]), d = times_minus_i(v[2] - v[3]);
    const Complex near = v[0] + a * cos1 + b * cos2, far = v[0] + a * cos2 + b * cos1;
    const Complex near_turn = c * sin1 + d * sin2, far_turn = c * sin2 - d * sin1;
    v[0] = v[0] + a + b, v[1] = near + near_turn, v[4] = near - near_turn, v[2] = far + far_turn, v[3] = far - far_turn;
  }
}

// One pass of Stockham's algorithm, over `stride` interleaved transforms of `size` values. roots[k] is
// exp(-2 pi i k / (2 * size * stride)).
template <int Radix>
FEEDLINE_INLINED void pass(const Complex* in, int64_t size, int64_t stride, const Root* roots, Complex* out) {
  const int64_t part = size / Radix;
  for (int64_t p = 0; p < part; ++p) {
    for (int64_t q = 0; q < stride; ++q) {
      Complex v[Radix];
      for (int k = 0; k < Radix; ++k) v[k] = in[q + stride * (p + k * part)];
      butterfly<Radix>(v);
      for (int k = 0; k < Radix; ++k)
        out[q + stride * (Radix * p + k)] = k && p ? v[k] * roots[2 * k * p * stride] : v[k];
    }
  }
}

// Returns whichever of the two buffers holds the DFT of `values`.
FEEDLINE_INLINED const Complex* transform(Complex* values, Complex* spare, int64_t size, const Root* roots) {
  for (int64_t stride = 1; size > 1; std::swap(values, spare)) {
    const int radix = size % 4 == 0 ? 4 : size % 2 == 0 ? 2 : size % 3 == 0 ? 3 : 5;
    if (radix == 4) pass<4>(values, size, stride, roots, spare);
    if (radix == 2) pass<2>(values, size, stride, roots, spare);
    if (radix == 3) pass<3>(values, size, stride, roots, spare);
    if (radix == 5) pass<5>(values, size, stride, roots, spare);
    size /= radix, stride *= radix;
  }
  return values;
}

}  // namespace

bool has_fast_transform(int64_t size) {
  if (size < 2 || size % 2) return false;
  for (int factor : {2, 3, 5})
    while (size % factor == 0) size /= factor;
  return size == 1;
}

// A frame's even and odd samples are the real and imaginary parts of one transform of half the size.
FEEDLINE_CLONED void power_spectra(const float* signal, int64_t frames, int64_t hop, const float* window, int64_t size,
                                   float* out) {
  const int64_t half = size / 2;
  std::vector<Root> roots(size);
  for (int64_t k = 0; k < size; ++k) {
    const double angle = -2 * M_PI * k / size;
    roots[k] = {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))};
  }
  std::vector<Complex> buffers(2 * half);
  for (int64_t first = 0; first < frames; first += kLanes) {
    const int64_t count = std::min<int64_t>(kLanes, frames - first);
    const float* from[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) from[lane] = signal + (first + std::min<int64_t>(lane, count - 1)) * hop;
    Lanes* samples = &buffers[0].re;
    for (int64_t i = 0; i < size; ++i) {
      const Lanes lanes{from[0][i], from[1][i], from[2][i], from[3][i], from[4][i], from[5][i], from[6][i], from[7][i]};
      samples[i] = lanes * window[i];
    }
    const Complex* packed = transform(buffers.data(), buffers.data() + half, half, roots.data());
    for (int64_t bin = 0; bin <= half; ++bin) {
      const Complex &own = packed[bin == half ? 0 : bin], &other = packed[bin ? half - bin : 0];
      const Complex mirrored{other.re, -other.im};
      const Complex value = (own + mirrored + times_minus_i(own - mirrored) * roots[bin]) * 0.5f;
      const Lanes power = value.re * value.re + value.im * value.im;
      float* place = out + bin * frames + first;
      if (count == kLanes) {
        *reinterpret_cast<Lanes*>(place) = power;
      } else {
        std::memcpy(place, &power, count * sizeof(float));
      }
    }
  }
}

FEEDLINE_CLONED void weighted_sums(const float* weights, int64_t rows, int64_t inner, const float* values,
                                   int64_t columns, float* out) {
  for (int64_t row = 0; row < rows; ++row) {
    float* __restrict sums = out + row * columns;
    std::fill_n(sums, columns, 0.0f);
    for (int64_t k = 0; k < inner; ++k) {
      if (const float weight = weights[row * inner + k]; weight != 0) {
        const float* __restrict line = values + k * columns;
        for (int64_t column = 0; column < columns; ++column) sums[column] += weight * line[column];
      }
    }
  }
}

}  // namespace feedline

// Affine and perspective warps.
#include "kernels.h"

namespace feedline {
namespace {

// Places are shifted by this much, so that they are positive and truncation rounds down. No tap reaches that far.
constexpr int kMargin = 4;

// Where one output row's pixels lie in the source. Whatever is far outside, or no number, goes to the margin.
FEEDLINE_INLINE void locate(const double* matrix, int y, int count, Extent from, double* __restrict xs,
                            double* __restrict ys) {
  const double a = matrix[0], d = matrix[3], g = matrix[6];
  const double x0 = matrix[1] * y + matrix[2], y0 = matrix[4] * y + matrix[5], w0 = matrix[7] * y + matrix[8];
  if (g == 0 && w0 == 1) {
    for (int x = 0; x < count; ++x) xs[x] = a * x + x0 + kMargin, ys[x] = d * x + y0 + kMargin;
  } else {
    for (int x = 0; x < count; ++x) {
      const double scale = 1 / (g * x + w0);
      xs[x] = (a * x + x0) * scale + kMargin, ys[x] = (d * x + y0) * scale + kMargin;
    }
  }
  const double right = from.width + 2.0 * kMargin, bottom = from.height + 2.0 * kMargin;
  for (int x = 0; x < count; ++x) {
    xs[x] = (xs[x] > 0) & (xs[x] < right) ? xs[x] : 0;
    ys[x] = (ys[x] > 0) & (ys[x] < bottom) ? ys[x] : 0;
  }
}

// Sets the weights for a place, and returns the position of the first.
template <int Taps>
FEEDLINE_INLINE int weigh(double place, float* weights) {
  const int whole = int(place);
  const float t = float(place - whole), u = 1 - t;
  if constexpr (Taps == 2) {
    weights[0] = u, weights[1] = t;
  } else {
    weights[0] = -0.75f * t * u * u, weights[1] = (1.25f * t - 2.25f) * t * t + 1;
    weights[3] = -0.75f * u * t * t, weights[2] = (1.25f * u - 2.25f) * u * u + 1;
  }
  return whole - kMargin - (Taps / 2 - 1);
}

// `value(j, i)` is what the tap in row j and column i reads.
template <int Taps, typename Value>
FEEDLINE_INLINE auto weighted(const float* down, const float* across, Value value) {
  decltype(value(0, 0) * 1.f) sum = {};
  for (int j = 0; j < Taps; ++j) {
    auto line = value(j, 0) * across[0];
    for (int i = 1; i < Taps; ++i) line += value(j, i) * across[i];
    sum += line * down[j];
  }
  return sum;
}

template <typename T, int Taps, int Channels>
FEEDLINE_INLINE void warp_as(const T* in, Extent from, const double* matrix, const T* fill, Extent to, T* __restrict out) {
  const size_t channels = Channels ? Channels : from.channels;
  const auto pixel = [&](int y, int x) {
    const bool inside = unsigned(y) < unsigned(from.height) && unsigned(x) < unsigned(from.width);
    return inside ? in + (size_t(y) * from.width + x) * channels : fill;
  };
  std::vector<double> xs(to.width), ys(to.width);
  for (int y = 0; y < to.height; ++y) {
    locate(matrix, y, to.width, from, xs.data(), ys.data());
    for (int x = 0; x < to.width; ++x, out += channels) {
      if constexpr (Taps == 1) {
        std::memcpy(out, pixel(int(ys[x] + 0.5) - kMargin, int(xs[x] + 0.5) - kMargin), channels * sizeof(T));
      } else {
        float across[Taps], down[Taps];
        const int left = weigh<Taps>(xs[x], across), top = weigh<Taps>(ys[x], down);
        if constexpr (Channels == 3) {
          if (top >= 0 && left >= 0 && top + Taps <= from.height && left + Taps < from.width) {
            const T* first = pixel(top, left);
            const Four sum =
                weighted<Taps>(down, across, [&](int j, int i) { return four_at(first + j * from.row() + 3 * i); });
            for (int c = 0; c < 3; ++c) store(sum[c], out[c]);
            continue;
          }
        }
        for (size_t c = 0; c < channels; ++c)
          store(weighted<Taps>(down, across, [&](int j, int i) { return pixel(top + j, left + i)[c]; }), out[c]);
      }
    }
  }
}

template <typename T, int Channels>
FEEDLINE_INLINE void warp_by(const T* in, Extent from, const double* matrix, int taps, const T* fill, Extent to,
                             T* out) {
  if (taps == 1) return warp_as<T, 1, Channels>(in, from, matrix, fill, to, out);
  if (taps == 2) return warp_as<T, 2, Channels>(in, from, matrix, fill, to, out);
  warp_as<T, 4, Channels>(in, from, matrix, fill, to, out);
}

// The same arithmetic for uint8 RGB, arranged so that it runs on many pixels at once: first each tap's pixel is
// fetched as one word, and then the words are weighed.
constexpr int kRun = 64;

template <int Taps>
FEEDLINE_INLINE void fetch(const uint8_t* in, Extent from, uint32_t fill, const int* tops, const int* lefts, int count,
                           uint32_t (*words)[kRun]) {
  const size_t row = from.row();
  const unsigned inner_rows = std::max(from.height - Taps + 1, 0), inner_columns = std::max(from.width - Taps, 0);
  for (int x = 0; x < count; ++x) {
    const int top = tops[x], left = lefts[x];
    if (unsigned(top) < inner_rows && unsigned(left) < inner_columns) {
      const uint8_t* first = in + top * row + 3 * size_t(left);
      uint32_t taps[Taps * Taps];
#pragma GCC unroll 16
      for (int k = 0; k < Taps * Taps; ++k) std::memcpy(&taps[k], first + k / Taps * row + k % Taps * 3, 4);
#pragma GCC unroll 16
      for (int k = 0; k < Taps * Taps; ++k) words[k][x] = taps[k];
      continue;
    }
#pragma GCC unroll 16
    for (int k = 0; k < Taps * Taps; ++k) words[k][x] = fill;
    if (top <= -Taps || top >= from.height || left <= -Taps || left >= from.width) continue;
    for (int k = 0; k < Taps * Taps; ++k)
      if (const unsigned y = top + k / Taps, at = left + k % Taps; y < unsigned(from.height) && at < unsigned(from.width))
        std::memcpy(&words[k][x], in + y * row + 3 * size_t(at), 3);
  }
}

template <int Taps>
FEEDLINE_INLINE void warp_rgb(const uint8_t* in, Extent from, const double* matrix, const uint8_t* colour, Extent to,
                              uint8_t* __restrict out) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
  const uint32_t fill = colour[0] | colour[1] << 8 | colour[2] << 16;
  std::vector<double> xs(to.width), ys(to.width);
  int tops[kRun], lefts[kRun];
  float across[Taps][kRun], down[Taps][kRun];
  uint32_t words[Taps * Taps][kRun], mixed[kRun];
  for (int y = 0; y < to.height; ++y) {
    locate(matrix, y, to.width, from, xs.data(), ys.data());
    for (int start = 0; start < to.width; start += kRun) {
      const int count = std::min(kRun, to.width - start);
      const double *__restrict here_x = &xs[start], *__restrict here_y = &ys[start];
      for (int x = 0; x < count; ++x) {
        if constexpr (Taps == 1) {
          lefts[x] = int(here_x[x] + 0.5) - kMargin, tops[x] = int(here_y[x] + 0.5) - kMargin;
        } else {
          float a[Taps], d[Taps];
          lefts[x] = weigh<Taps>(here_x[x], a), tops[x] = weigh<Taps>(here_y[x], d);
#pragma GCC unroll 4
          for (int k = 0; k < Taps; ++k) across[k][x] = a[k], down[k][x] = d[k];
        }
      }
      fetch<Taps>(in, from, fill, tops, lefts, count, words);
      for (int x = 0; Taps > 1 && x < count; ++x) {
        uint32_t word = 0;
#pragma GCC unroll 3
        for (int c = 0; c < 3; ++c) {
          float sum = 0;
#pragma GCC unroll 4
          for (int j = 0; j < Taps; ++j) {
            float line = float(int(words[j * Taps][x] >> 8 * c & 255)) * across[0][x];
#pragma GCC unroll 4
            for (int i = 1; i < Taps; ++i) line += float(int(words[j * Taps + i][x] >> 8 * c & 255)) * across[i][x];
            sum = j ? sum + line * down[j][x] : line * down[j][x];
          }
          word |= level_of(sum) << 8 * c;
        }
        mixed[x] = word;
      }
      const uint32_t* result = Taps == 1 ? words[0] : mixed;
#pragma GCC unroll 4
      for (int x = 0; x < count - 1; ++x) std::memcpy(out + 3 * x, result + x, 4);
      std::memcpy(out + 3 * (count - 1), result + count - 1, 3);
      out += 3 * count;
    }
  }
}

}  // namespace

FEEDLINE_CLONES void warp(const uint8_t* in, Extent from, const double* matrix, int taps, const uint8_t* fill,
                          Extent to, uint8_t* out) {
  if (from.channels == 1) return warp_by<uint8_t, 1>(in, from, matrix, taps, fill, to, out);
  if (from.channels != 3) return warp_by<uint8_t, 0>(in, from, matrix, taps, fill, to, out);
  if (taps == 1) return warp_rgb<1>(in, from, matrix, fill, to, out);
  if (taps == 2) return warp_rgb<2>(in, from, matrix, fill, to, out);
  warp_rgb<4>(in, from, matrix, fill, to, out);
}

void warp(const float* in, Extent from, const double* matrix, int taps, const float* fill, Extent to, float* out) {
  if (from.channels == 3) return warp_by<float, 3>(in, from, matrix, taps, fill, to, out);
  warp_by<float, 0>(in, from, matrix, taps, fill, to, out);
}

}  // namespace feedline

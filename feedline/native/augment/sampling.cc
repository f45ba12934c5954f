#include <vector>

#include "augment.h"

namespace feedline::augment {
namespace {

// Places are shifted by this much, so that they are positive and truncation rounds down. No tap reaches that far.
constexpr int kMargin = 4;

// Where one output row's pixels lie in the source. Whatever is far outside, or no number, goes to the margin.
FEEDLINE_CLONES void locate(const double* matrix, int y, int count, Extent from, double* __restrict xs,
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

template <typename T, int Taps, int Channels>
void warp_as(const T* in, Extent from, const double* matrix, const T* fill, Extent to, T* __restrict out) {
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
        const T* near[Taps][Taps];
        for (int j = 0; j < Taps; ++j)
          for (int i = 0; i < Taps; ++i) near[j][i] = pixel(top + j, left + i);
        for (size_t c = 0; c < channels; ++c) {
          float sum = 0;
          for (int j = 0; j < Taps; ++j) {
            float line = near[j][0][c] * across[0];
            for (int i = 1; i < Taps; ++i) line += near[j][i][c] * across[i];
            sum += line * down[j];
          }
          store(sum, out[c]);
        }
      }
    }
  }
}

template <typename T>
void warp_any(const T* in, Extent from, const double* matrix, int taps, const T* fill, Extent to, T* out) {
  const auto rgb = taps == 1 ? warp_as<T, 1, 3> : taps == 2 ? warp_as<T, 2, 3> : warp_as<T, 4, 3>;
  const auto other = taps == 1 ? warp_as<T, 1, 0> : taps == 2 ? warp_as<T, 2, 0> : warp_as<T, 4, 0>;
  (from.channels == 3 ? rgb : other)(in, from, matrix, fill, to, out);
}

// Down first, a whole row at a time. Then across, four channels at a time; what spills over is overwritten or unused.
template <typename T>
FEEDLINE_INLINE void resample_any(const T* in, Extent from, Filter rows, Filter columns, Extent to, T* out) {
  using Four = float __attribute__((vector_size(16)));
  const size_t length = from.row(), to_length = to.row(), channels = from.channels;
  std::vector<float> wide(length + 4), narrow(to_length + 4);
  float *__restrict line = wide.data(), *__restrict result = narrow.data();
  for (size_t y = 0; y < size_t(to.height); ++y, out += to_length) {
    std::fill_n(line, length, 0.f);
    for (size_t k = y * rows.count; k < (y + 1) * rows.count; ++k) {
      const T* __restrict source = in + rows.source[k] * length;
      const float weight = rows.weights[k];
      for (size_t i = 0; i < length; ++i) line[i] += source[i] * weight;
    }
    for (size_t x = 0; x < size_t(to.width); ++x)
      for (size_t c = 0; c < channels; c += 4) {
        Four sum = {}, value;
        for (size_t k = x * columns.count; k < (x + 1) * columns.count; ++k) {
          std::memcpy(&value, line + columns.source[k] * channels + c, sizeof value);
          sum += value * columns.weights[k];
        }
        std::memcpy(result + x * channels + c, &sum, sizeof sum);
      }
    for (size_t i = 0; i < to_length; ++i) store(result[i], out[i]);
  }
}

}  // namespace

void warp(const uint8_t* in, Extent from, const double* matrix, int taps, const uint8_t* fill, Extent to,
          uint8_t* out) {
  warp_any(in, from, matrix, taps, fill, to, out);
}

void warp(const float* in, Extent from, const double* matrix, int taps, const float* fill, Extent to, float* out) {
  warp_any(in, from, matrix, taps, fill, to, out);
}

FEEDLINE_CLONES void resample(const uint8_t* in, Extent from, Filter rows, Filter columns, Extent to, uint8_t* out) {
  resample_any(in, from, rows, columns, to, out);
}

FEEDLINE_CLONES void resample(const float* in, Extent from, Filter rows, Filter columns, Extent to, float* out) {
  resample_any(in, from, rows, columns, to, out);
}

}  // namespace feedline::augment

#include <vector>

#include "augment.h"

namespace feedline::augment {
namespace {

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
        if (Channels == 3 && top >= 0 && left >= 0 && top + Taps <= from.height && left + Taps < from.width) {
          const T* first = pixel(top, left);
          const Four sum =
              weighted<Taps>(down, across, [&](int j, int i) { return four_at(first + j * from.row() + 3 * i); });
          for (int c = 0; c < 3; ++c) store(sum[c], out[c]);
          continue;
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

// Down first, a whole row at a time. Then across, four channels at a time; what spills over is overwritten or unused.
template <typename T>
FEEDLINE_INLINE void resample_any(const T* in, Extent from, Filter rows, Filter columns, Extent to, T* out) {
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
        Four sum = {};
        for (size_t k = x * columns.count; k < (x + 1) * columns.count; ++k)
          sum += four_at(line + columns.source[k] * channels + c) * columns.weights[k];
        std::memcpy(result + x * channels + c, &sum, sizeof sum);
      }
    for (size_t i = 0; i < to_length; ++i) store(result[i], out[i]);
  }
}

}  // namespace

FEEDLINE_CLONES void warp(const uint8_t* in, Extent from, const double* matrix, int taps, const uint8_t* fill,
                          Extent to, uint8_t* out) {
  if (from.channels == 3) return warp_by<uint8_t, 3>(in, from, matrix, taps, fill, to, out);
  warp_by<uint8_t, 0>(in, from, matrix, taps, fill, to, out);
}

void warp(const float* in, Extent from, const double* matrix, int taps, const float* fill, Extent to, float* out) {
  if (from.channels == 3) return warp_by<float, 3>(in, from, matrix, taps, fill, to, out);
  warp_by<float, 0>(in, from, matrix, taps, fill, to, out);
}

FEEDLINE_CLONES void resample(const uint8_t* in, Extent from, Filter rows, Filter columns, Extent to, uint8_t* out) {
  resample_any(in, from, rows, columns, to, out);
}

FEEDLINE_CLONES void resample(const float* in, Extent from, Filter rows, Filter columns, Extent to, float* out) {
  resample_any(in, from, rows, columns, to, out);
}

}  // namespace feedline::augment

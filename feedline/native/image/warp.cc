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
    xs[x] = ((xs[x] > 0) & (xs[x] < right)) ? xs[x] : 0;
    ys[x] = ((ys[x] > 0) & (ys[x] < bottom)) ? ys[x] : 0;
  }
}

// The weights for a place that is `t` past a pixel. `F` is float, or a vector of them.
template <int Taps, typename F>
FEEDLINE_INLINE void weigh_fraction(const F& t, F* weights) {
  const F u = 1 - t;
  if constexpr (Taps == 2) {
    weights[0] = u, weights[1] = t;
  } else {
    weights[0] = -0.75f * t * u * u, weights[1] = (1.25f * t - 2.25f) * t * t + 1;
    weights[3] = -0.75f * u * t * t, weights[2] = (1.25f * u - 2.25f) * u * u + 1;
  }
}

// Sets the weights for a place, and returns the position of the first.
template <int Taps>
FEEDLINE_INLINE int weigh(double place, float* weights) {
  const int whole = int(place);
  weigh_fraction<Taps>(float(place - whole), weights);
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

#ifdef FEEDLINE_X86

// The same arithmetic for uint8 RGB, on eight pixels at a time. Each tap's pixel is fetched as one word.
using Ints = int32_t __attribute__((vector_size(32)));

// For eight places along an axis, the position of the first tap and the weights. `Inner` ones need no checks.
template <int Taps, bool Inner>
FEEDLINE_AVX2 FEEDLINE_INLINE Ints weigh_eight(const __m256d* places, int size, __m256* weights) {
  __m128i wholes[2];
  __m128 fractions[2];
  for (int half = 0; half < 2; ++half) {
    const __m256d within = _mm256_cmp_pd(places[half], _mm256_set1_pd(size + 2.0 * kMargin), _CMP_LT_OQ);
    const __m256d place = Inner ? places[half] : _mm256_and_pd(within, _mm256_max_pd(places[half], _mm256_setzero_pd()));
    wholes[half] = _mm256_cvttpd_epi32(Taps == 1 ? place + 0.5 : place);
    fractions[half] = _mm256_cvtpd_ps(place - _mm256_cvtepi32_pd(wholes[half]));
  }
  if constexpr (Taps > 1) weigh_fraction<Taps>(_mm256_set_m128(fractions[1], fractions[0]), weights);
  return Ints(_mm256_set_m128i(wholes[1], wholes[0])) - (kMargin + (Taps - 1) / 2);
}

template <int Taps>
FEEDLINE_AVX2 FEEDLINE_INLINE void fetch_inner(const uint8_t* in, size_t row, Ints offsets, Ints* words) {
  alignas(32) uint32_t at[8];
  std::memcpy(at, &offsets, sizeof at);
  asm("" : "+m"(at));  // loads take them apart faster than the shuffles that the compiler would choose
  if constexpr (Taps == 1) {
    const auto one = [&](int x) FEEDLINE_AVX2 { return _mm256_castsi256_ps(_mm256_broadcastd_epi32(_mm_loadu_si32(in + at[x]))); };
    const __m256 low = _mm256_blend_ps(_mm256_blend_ps(one(0), one(1), 2), _mm256_blend_ps(one(2), one(3), 8), 12);
    const __m256 high = _mm256_blend_ps(_mm256_blend_ps(one(4), one(5), 32), _mm256_blend_ps(one(6), one(7), 128), 192);
    words[0] = Ints(_mm256_blend_ps(low, high, 240));
  } else {
    const __m256i apart = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, -1, 8, 9, 10, -1, 3, 4, 5, -1, 11, 12, 13, -1));
#pragma GCC unroll 8
    for (int k = 0; k < Taps * Taps; k += 2) {  // two neighbouring taps of four pixels in each vector
      const uint8_t* first = in + k / Taps * row + k % Taps * 3;
      const auto two = [&](int x) FEEDLINE_AVX2 { return _mm256_broadcastq_epi64(_mm_loadu_si64(first + at[x])); };
      const auto four = [&](int x) FEEDLINE_AVX2 {
        const __m256i low = _mm256_blend_epi32(two(x), two(x + 1), 12), high = _mm256_blend_epi32(two(x + 4), two(x + 5), 192);
        return _mm256_shuffle_epi8(_mm256_blend_epi32(low, high, 240), apart);
      };
      const __m256i a = four(0), b = four(2);
      words[k] = Ints(_mm256_unpacklo_epi64(a, b)), words[k + 1] = Ints(_mm256_unpackhi_epi64(a, b));
    }
  }
}

template <int Taps>
void fetch_at_edge(const uint8_t* in, Extent from, int fill, const int* tops, const int* lefts, int (*words)[8]) {
  for (int k = 0; k < Taps * Taps; ++k)
    for (int x = 0; x < 8; ++x) {
      const unsigned y = tops[x] + k / Taps, at = lefts[x] + k % Taps;
      const uint8_t* pixel = y < unsigned(from.height) && at < unsigned(from.width) ? in + y * from.row() + 3 * at : nullptr;
      words[k][x] = pixel ? pixel[0] | pixel[1] << 8 | pixel[2] << 16 : fill;
    }
}

template <int Taps>
FEEDLINE_AVX2 FEEDLINE_INLINE Ints mixed(const Ints* words, const __m256* down, const __m256* across) {
  if constexpr (Taps == 1) return words[0];
  Ints result{};
#pragma GCC unroll 3
  for (int c = 0; c < 3; ++c) {
    __m256 sum{};
#pragma GCC unroll 4
    for (int j = 0; j < Taps; ++j) {
      __m256 line{};
#pragma GCC unroll 4
      for (int i = 0; i < Taps; ++i) {
        const __m256 term = _mm256_cvtepi32_ps(__m256i(words[j * Taps + i] >> 8 * c & 255)) * across[i];
        line = i ? line + term : term;
      }
      sum = j ? sum + line * down[j] : line * down[j];
    }
    if constexpr (Taps > 2) sum = _mm256_min_ps(_mm256_max_ps(sum, _mm256_setzero_ps()), _mm256_set1_ps(255));
    result |= Ints(_mm256_cvtps_epi32(sum)) << 8 * c;
  }
  return result;
}

FEEDLINE_AVX2 FEEDLINE_INLINE bool all_of(Ints mask) { return _mm256_movemask_epi8(__m256i(mask)) == -1; }

// One row of the result.
template <int Taps>
struct RgbRow {
  const uint8_t* in;
  Extent from;
  int fill;
  double a, d, g, x0, y0, w0;

  bool is_affine() const { return g == 0 && w0 == 1; }

  // For an affine row, whether all the taps of a pixel lie in the image, with a pixel to spare.
  bool is_inner(int x) const {
    const double across = a * x + x0, down = d * x + y0;
    return across >= Taps / 2 && across < from.width - Taps / 2 - 2 && down >= Taps / 2 && down < from.height - Taps / 2 - 1;
  }

  // Writes eight pixels, and four bytes more.
  template <bool Inner>
  FEEDLINE_AVX2 FEEDLINE_INLINE void write(__m256d columns, uint8_t* out) const {
    __m256d xs[2], ys[2];
    for (int half = 0; half < 2; ++half, columns += 4) {
      xs[half] = a * columns + x0, ys[half] = d * columns + y0;
      if (!Inner && !is_affine()) {
        const __m256d scale = 1 / (g * columns + w0);
        xs[half] *= scale, ys[half] *= scale;
      }
      xs[half] += kMargin, ys[half] += kMargin;
    }
    __m256 across[Taps], down[Taps];
    const Ints lefts = weigh_eight<Taps, Inner>(xs, from.width, across), tops = weigh_eight<Taps, Inner>(ys, from.height, down);
    Ints words[Taps * Taps], result = Ints{} + fill;
    if (Inner || all_of(((tops | lefts) >= 0) & (tops < from.height - Taps + 1) & (lefts < from.width - Taps))) {
      fetch_inner<Taps>(in, 3 * from.width, (tops * from.width + lefts) * 3, words);
      result = mixed<Taps>(words, down, across);
    } else if (!all_of((tops <= -Taps) | (tops >= from.height) | (lefts <= -Taps) | (lefts >= from.width))) {
      int rows[8], columns[8], fetched[Taps * Taps][8];
      std::memcpy(rows, &tops, sizeof rows), std::memcpy(columns, &lefts, sizeof columns);
      fetch_at_edge<Taps>(in, from, fill, rows, columns, fetched);
      std::memcpy(words, fetched, sizeof words);
      result = mixed<Taps>(words, down, across);
    }
    const __m256i tight = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
    _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(out + 12), reinterpret_cast<__m128i*>(out),
                         _mm256_shuffle_epi8(__m256i(result), tight));
  }
};

template <int Taps>
FEEDLINE_AVX2 void warp_rgb(const uint8_t* in, Extent from, const double* m, const uint8_t* colour, Extent to, uint8_t* out) {
  const int fill = colour[0] | colour[1] << 8 | colour[2] << 16;
  for (int y = 0; y < to.height; ++y, out += to.row()) {
    const RgbRow<Taps> row{in, from, fill, m[0], m[3], m[6], m[1] * y + m[2], m[4] * y + m[5], m[7] * y + m[8]};
    __m256d columns = _mm256_setr_pd(0, 1, 2, 3);
    for (int x = 0; x < to.width; x += 8, columns += 8) {
      if (row.is_affine() && row.is_inner(x)) {  // along a line, the inner pixels are one stretch
        int last = x;
        for (int step = 1 << (31 - __builtin_clz(to.width)); step; step /= 2)
          if (last + step < to.width - 2 && row.is_inner(last + step)) last += step;
        for (; x + 7 <= last; x += 8, columns += 8) row.template write<true>(columns, out + 3 * x);
      }
      uint8_t spare[28], *place = x + 10 <= to.width ? out + 3 * x : spare;
      row.template write<false>(columns, place);
      if (place == spare) std::memcpy(out + 3 * x, spare, 3 * std::min(8, to.width - x));
    }
  }
}

#endif

}  // namespace

FEEDLINE_CLONES void warp(const uint8_t* in, Extent from, const double* matrix, int taps, const uint8_t* fill,
                          Extent to, uint8_t* out) {
#ifdef FEEDLINE_X86
  if (simd && from.channels == 3 && from.size() < size_t(1) << 31)
    return (taps == 1 ? warp_rgb<1> : taps == 2 ? warp_rgb<2> : warp_rgb<4>)(in, from, matrix, fill, to, out);
#endif
  if (from.channels == 1) return warp_by<uint8_t, 1>(in, from, matrix, taps, fill, to, out);
  if (from.channels == 3) return warp_by<uint8_t, 3>(in, from, matrix, taps, fill, to, out);
  warp_by<uint8_t, 0>(in, from, matrix, taps, fill, to, out);
}

void warp(const float* in, Extent from, const double* matrix, int taps, const float* fill, Extent to, float* out) {
  if (from.channels == 3) return warp_by<float, 3>(in, from, matrix, taps, fill, to, out);
  warp_by<float, 0>(in, from, matrix, taps, fill, to, out);
}

}  // namespace feedline

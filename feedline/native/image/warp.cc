// Affine and perspective warps.
#include <cmath>
#include <optional>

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

// The same arithmetic for uint8 RGB, on eight pixels at a time.
using Naturals = uint32_t __attribute__((vector_size(32)));

// Where eight pixels of the result lie in the source. A row's are all found before any is fetched: as one loop, the two
// make a chain too long for the CPU to overlap.
struct alignas(32) Eight {
  // Of each first tap in the source's bytes. It is all ones unless all the taps are inside, with a pixel to spare.
  Naturals offsets;
  Naturals tops, lefts;    // of each first tap. Whatever is negative, far outside or no number is beyond the image here
  __m256 downs, acrosses;  // how far each place is past a pixel

  FEEDLINE_AVX2 FEEDLINE_INLINE void place(Naturals ys, Naturals xs, uint32_t last_top, uint32_t last_left,
                                           uint32_t row) {
    tops = ys, lefts = xs;
    offsets = (ys * row + xs * 3) | ~Naturals((ys <= last_top) & (xs <= last_left));
  }
};

template <int Taps>
FEEDLINE_AVX2 FEEDLINE_INLINE Naturals first_taps(const __m256d* places, __m256& fractions) {
  const auto whole = [](__m256d place) FEEDLINE_AVX2 { return _mm256_cvttpd_epi32(Taps == 1 ? place + 0.5 : place); };
  const auto rest = [](__m256d place) FEEDLINE_AVX2 { return _mm256_cvtpd_ps(place - _mm256_floor_pd(place)); };
  if constexpr (Taps > 1) fractions = _mm256_set_m128(rest(places[1]), rest(places[0]));
  return Naturals(_mm256_set_m128i(whole(places[1]), whole(places[0]))) - (kMargin + (Taps - 1) / 2);
}

template <int Taps, bool Affine>
FEEDLINE_AVX2 void locate_eights(const double* m, int y, Extent from, Eight* eights, size_t count) {
  const double a = m[0], d = m[3], g = m[6], x0 = m[1] * y + m[2], y0 = m[4] * y + m[5], w0 = m[7] * y + m[8];
  const uint32_t last_top = from.height - Taps, last_left = from.width - Taps - 1, row = from.row();
  __m256d columns = _mm256_setr_pd(0, 1, 2, 3);
  for (Eight* eight = eights; eight < eights + count; ++eight, columns += 8) {
    __m256d xs[2], ys[2];
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const __m256d x = half ? columns + 4 : columns;
      xs[half] = a * x + x0, ys[half] = d * x + y0;
      if (!Affine) {
        const __m256d scale = 1 / (g * x + w0);
        xs[half] *= scale, ys[half] *= scale;
      }
      xs[half] += kMargin, ys[half] += kMargin;
    }
    const Naturals lefts = first_taps<Taps>(xs, eight->acrosses), tops = first_taps<Taps>(ys, eight->downs);
    eight->place(tops, lefts, last_top, last_left, row);
  }
}

// The nearest pixels of an affine warp in fixed point, which is several times as fast. Places are off by up to one
// unit, so a row is left to `locate_eights` if any of them is that close to the edge of a pixel.
class FixedPlaces {
 public:
  FixedPlaces(const double* m, Extent from, Extent to, size_t count) : m_(m), from_(from) {
    const auto fits = [&](const double* line) {
      return std::abs(line[0]) * 8 * count + std::abs(line[1]) * to.height + std::abs(line[2]) < 32000;
    };
    if (m[6] != 0 || m[7] != 0 || m[8] != 1 || !fits(m) || !fits(m + 3)) return;
    steps_.resize(16 * count);
    for (size_t x = 0; x < 8 * count; ++x) steps_[x] = fixed(m[0] * x), steps_[8 * count + x] = fixed(m[3] * x);
  }

  FEEDLINE_AVX2 bool locate(int y, Eight* eights, size_t count) const {
    using Ints = int32_t __attribute__((vector_size(32)));
    if (steps_.empty()) return false;
    const int32_t x0 = fixed(m_[1] * y + m_[2] + 0.5) + kDoubt, y0 = fixed(m_[4] * y + m_[5] + 0.5) + kDoubt;
    const uint32_t last_top = from_.height - 1, last_left = from_.width - 2, row = from_.row();
    const auto* steps = reinterpret_cast<const __m256i*>(steps_.data());
    __m256i least = _mm256_set1_epi32(0xFFFF);  // of the fractions
    for (size_t i = 0; i < count; ++i) {
      const Ints xs = Ints(_mm256_loadu_si256(steps + i)) + x0, ys = Ints(_mm256_loadu_si256(steps + count + i)) + y0;
      least = _mm256_min_epu16(least, _mm256_min_epu16(__m256i(xs), __m256i(ys)));
      eights[i].place(Naturals(ys >> 16), Naturals(xs >> 16), last_top, last_left, row);
    }
    return !_mm256_movemask_epi8(__m256i(Ints(least) < 2 * kDoubt));
  }

 private:
  static constexpr int kDoubt = 2;
  static int32_t fixed(double place) { return int32_t(std::lrint(place * 65536)); }

  const double* m_;
  Extent from_;
  std::vector<int32_t> steps_;  // from a row's first place to each: all across, and then all down
};

// Two neighbouring taps of eight pixels: the first one's R, G and B and the second's R, and then its G and B.
struct Pair {
  __m256i front, back;
};

FEEDLINE_AVX2 FEEDLINE_INLINE Pair pair_at(const uint8_t* in, const uint32_t* offsets) {
  const auto one = [=](int x) FEEDLINE_AVX2 { return _mm256_broadcastq_epi64(_mm_loadu_si64(in + offsets[x])); };
  const auto four = [=](int x) FEEDLINE_AVX2 {
    return __m256(_mm256_blend_epi32(_mm256_blend_epi32(one(x), one(x + 1), 12),
                                     _mm256_blend_epi32(one(x + 4), one(x + 5), 192), 240));
  };
  const __m256 a = four(0), b = four(2);
  return {__m256i(_mm256_shuffle_ps(a, b, 0x88)), __m256i(_mm256_shuffle_ps(a, b, 0xDD))};
}

// The pixels whose taps lie at `offsets`, in rows that are `stride` apart: four in each half of the result.
template <int Taps>
FEEDLINE_AVX2 FEEDLINE_INLINE __m256i mixed(const Eight& eight, const uint8_t* in, size_t stride,
                                            const uint32_t* offsets) {
  __m256 down[Taps], across[Taps], sums[3];
  weigh_fraction<Taps>(eight.downs, down), weigh_fraction<Taps>(eight.acrosses, across);
#pragma GCC unroll 4
  for (int j = 0; j < Taps; ++j) {
    __m256 lines[3];
#pragma GCC unroll 2
    for (int i = 0; i < Taps; i += 2) {
      const Pair pair = pair_at(in + j * stride + 3 * i, offsets);
#pragma GCC unroll 6
      for (int byte = 0; byte < 6; ++byte) {
        const __m256i pick = __m256i(Naturals{0, 4, 8, 12, 0, 4, 8, 12} + (0x80808000 + byte % 4)),
                      word = byte < 4 ? pair.front : pair.back;
        const __m256i level = byte == 3  ? _mm256_srli_epi32(word, 24)
                              : byte % 4 ? _mm256_shuffle_epi8(word, pick)
                                         : word & _mm256_set1_epi32(255);
        const __m256 term = _mm256_cvtepi32_ps(level) * across[i + byte / 3];
        lines[byte % 3] = i || byte >= 3 ? lines[byte % 3] + term : term;
      }
    }
#pragma GCC unroll 3
    for (int c = 0; c < 3; ++c) sums[c] = j ? sums[c] + lines[c] * down[j] : lines[c] * down[j];
  }
  const __m256i blue = _mm256_cvtps_epi32(sums[2]);
  const __m256i planes = _mm256_packus_epi16(
      _mm256_packs_epi32(_mm256_cvtps_epi32(sums[0]), _mm256_cvtps_epi32(sums[1])), _mm256_packs_epi32(blue, blue));
  return _mm256_shuffle_epi8(
      planes, _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, -1, -1, -1, -1)));
}

// Writes eight pixels, and up to four bytes more.
template <int Taps>
FEEDLINE_AVX2 FEEDLINE_INLINE void write_eight(const Eight& eight, const uint8_t* in, size_t stride,
                                               const uint32_t* offsets, uint8_t* out) {
  __m256i pixels;
  if constexpr (Taps == 1) {
    const auto one = [=](int x) FEEDLINE_AVX2 { return _mm256_broadcastd_epi32(_mm_loadu_si32(in + offsets[x])); };
    const __m256i low =
        _mm256_blend_epi32(_mm256_blend_epi32(one(0), one(1), 2), _mm256_blend_epi32(one(2), one(3), 8), 12);
    const __m256i high =
        _mm256_blend_epi32(_mm256_blend_epi32(one(4), one(5), 32), _mm256_blend_epi32(one(6), one(7), 128), 192);
    const __m256i tight = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
    pixels = _mm256_shuffle_epi8(_mm256_blend_epi32(low, high, 240), tight);
  } else {
    pixels = mixed<Taps>(eight, in, stride, offsets);
  }
  _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(out + 12), reinterpret_cast<__m128i*>(out), pixels);
}

// The same for pixels at the image's edge or beyond it, by way of a copy of their taps. `blank` is eight of the fill.
template <int Taps>
FEEDLINE_AVX2 FEEDLINE_INLINE void write_outer(const Eight& eight, const uint8_t* in, Extent from, const uint8_t* blank,
                                               uint8_t* out) {
  const auto touching = (eight.tops + (Taps - 1) < uint32_t(from.height + Taps - 1)) &
                        (eight.lefts + (Taps - 1) < uint32_t(from.width + Taps - 1));
  const int touched = _mm256_movemask_ps(__m256(touching));
  if (!touched) return void(std::memcpy(out, blank, 24));
  uint8_t taps[Taps][8 * 3 * Taps + 2] = {};
  uint32_t offsets[8];
  for (int x = 0; x < 8; ++x) {
    offsets[x] = 3 * Taps * x;
    for (int k = 0; k < Taps * Taps; ++k) {
      const uint32_t y = eight.tops[x] + k / Taps, at = eight.lefts[x] + k % Taps;
      const bool inside = y < uint32_t(from.height) && at < uint32_t(from.width);
      std::memcpy(&taps[k / Taps][offsets[x] + k % Taps * 3], inside ? in + y * from.row() + 3 * at : blank, 3);
    }
  }
  write_eight<Taps>(eight, taps[0], sizeof taps[0], offsets, out);
  for (int x = 0; Taps > 1 && x < 8; ++x)
    if (!(touched >> x & 1)) std::memcpy(out + 3 * x, blank, 3);  // its weights may be no numbers
}

template <int Taps>
FEEDLINE_AVX2 void warp_rgb(const uint8_t* in, Extent from, const double* m, const uint8_t* colour, Extent to, uint8_t* out) {
  uint8_t blank[24];
  for (int i = 0; i < 24; ++i) blank[i] = colour[i % 3];
  const size_t count = (size_t(to.width) + 7) / 8, stride = from.row();
  const std::unique_ptr<Eight[]> eights(new Eight[count]);
  const Lines<uint8_t> spare_row(24 * count + 4);  // for a row whose writes would pass the result's end
  std::optional<FixedPlaces> fixed;
  if (Taps == 1) fixed.emplace(m, from, to, count);
  for (int y = 0; y < to.height; ++y, out += to.row()) {
    const bool affine = m[6] == 0 && m[7] * y + m[8] == 1;
    if (!fixed || !fixed->locate(y, eights.get(), count))
      (affine ? locate_eights<Taps, true> : locate_eights<Taps, false>)(m, y, from, eights.get(), count);
    uint8_t* const row = (to.height - y) * to.row() < 24 * count + 4 ? spare_row.data() : out;
    for (size_t i = 0; i < count; ++i) {
      const Eight& eight = eights[i];
      if (_mm256_movemask_ps(__m256(eight.offsets))) write_outer<Taps>(eight, in, from, blank, row + 24 * i);
      else write_eight<Taps>(eight, in, stride, reinterpret_cast<const uint32_t*>(&eight.offsets), row + 24 * i);
    }
    if (row != out) std::memcpy(out, row, to.row());
  }
}

#endif

}  // namespace

FEEDLINE_CLONES void warp(const uint8_t* in, Extent from, const double* matrix, int taps, const uint8_t* fill,
                          Extent to, uint8_t* out) {
#ifdef FEEDLINE_X86
  if (simd && from.channels == 3 && std::min(from.height, from.width) > taps && from.size() < size_t(1) << 31)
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

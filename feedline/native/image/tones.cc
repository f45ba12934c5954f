// Maps of each channel's levels.
#include <array>
#include <cmath>
#include <numeric>

#include "kernels.h"

namespace feedline {
namespace {

using Counts = std::array<int64_t, 256>;

// Neighbouring pixels count apart, as they often have the same level and would wait for each other.
template <int Channels>
std::vector<Counts> histogram(const Pixels& source) {
  const size_t channels = Channels ? Channels : source.channels, step = 4 * channels, count = source.row();
  std::vector<std::array<uint32_t, 256 + 16>> parts(step);
  std::vector<Counts> counts(channels);
  for (int y = 0; y < source.height; ++y) {
    const uint8_t* __restrict in = source.at(y);
    size_t i = 0;
    for (; i + step <= count; i += step) {
      uint8_t levels[Channels ? 4 * Channels : 256];
      std::memcpy(levels, in + i, step);
      for (size_t k = 0; k < step; ++k) ++parts[k][levels[k]];
    }
    for (size_t k = 0; i < count; ++i, ++k) ++parts[k][in[i]];
  }
  for (size_t k = 0; k < step; ++k)
    for (int level = 0; level < 256; ++level) counts[k % channels][level] += parts[k][level];
  return counts;
}

// `table(counts, out)` gives one channel's levels, or returns false to leave them.
template <typename Table>
void by_histogram(const Pixels& source, uint8_t* out, Table table) {
  std::vector<Counts> counts = source.channels == 3 ? histogram<3>(source) : histogram<0>(source);
  std::vector<uint8_t> tables(256 * counts.size());
  for (size_t c = 0; c < counts.size(); ++c)
    if (!table(counts[c], &tables[256 * c])) std::iota(&tables[256 * c], &tables[256 * c] + 256, 0);
  expand(source, tables.data(), 1, false, out);
}

uint8_t clipped(double level) { return uint8_t(std::clamp(level, 0.0, 255.0)); }

#ifdef FEEDLINE_X86
// These return how many values they did.
FEEDLINE_AVX2 size_t solarize_avx2(const uint8_t* in, size_t count, uint8_t low, uint8_t high, uint8_t* out) {
  using Levels = uint8_t __attribute__((vector_size(32)));
  return map_bytes(in, count, out, [=](__m256i bytes) FEEDLINE_AVX2 {
    return bytes ^ __m256i((Levels(bytes) >= low) & (Levels(bytes) <= high));
  });
}

FEEDLINE_AVX2 size_t posterize_avx2(const uint8_t* in, size_t count, uint8_t mask, uint8_t* out) {
  return map_bytes(in, count, out, [=](__m256i bytes) FEEDLINE_AVX2 { return bytes & _mm256_set1_epi8(mask); });
}

// A shuffle looks up 16 levels, and gives 0 for a negative index. Each half of the table is cut into eight pieces, each
// held as its exclusive or with the piece before. Counting down by 16, a level gathers all the pieces up to its own.
FEEDLINE_AVX2 size_t look_up_avx2(const uint8_t* in, size_t count, const uint8_t* table, uint8_t* out) {
  __m256i pieces[16];
  for (int i = 0; i < 16; ++i)
    pieces[i] =
        _mm256_broadcastsi128_si256(sixteen_at(table + 16 * i) ^ (i % 8 ? sixteen_at(table + 16 * i - 16) : __m128i{}));
  return map_bytes(in, count, out, [&](__m256i dark) FEEDLINE_AVX2 {
    __m256i light = dark ^ _mm256_set1_epi8(-128), found{};
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      found ^= _mm256_shuffle_epi8(pieces[i], dark) ^ _mm256_shuffle_epi8(pieces[8 + i], light);
      dark = _mm256_subs_epi8(dark, _mm256_set1_epi8(16)), light = _mm256_subs_epi8(light, _mm256_set1_epi8(16));
    }
    return found;
  });
}
#endif

}  // namespace

void solarize(const uint8_t* __restrict in, size_t count, uint8_t low, uint8_t high, uint8_t* __restrict out) {
#ifdef FEEDLINE_X86
  if (simd && solarize_avx2(in, count, low, high, out)) return;
#endif
  for (size_t i = 0; i < count; ++i) out[i] = ((in[i] >= low) & (in[i] <= high)) ? 255 - in[i] : in[i];
}

void posterize(const uint8_t* __restrict in, size_t count, uint8_t mask, uint8_t* __restrict out) {
#ifdef FEEDLINE_X86
  if (simd && posterize_avx2(in, count, mask, out)) return;
#endif
  for (size_t i = 0; i < count; ++i) out[i] = in[i] & mask;
}

void look_up(const uint8_t* __restrict in, size_t count, const uint8_t* table, uint8_t* __restrict out) {
#ifdef FEEDLINE_X86
  if (simd && look_up_avx2(in, count, table, out)) return;
#endif
  for (size_t i = 0; i < count; ++i) out[i] = table[in[i]];
}

void auto_contrast(const Pixels& source, double cutoff, const std::vector<uint8_t>& ignored, uint8_t* out) {
  by_histogram(source, out, [&](Counts& counts, uint8_t* table) {
    for (uint8_t level : ignored) counts[level] = 0;
    std::partial_sum(counts.begin(), counts.end(), counts.begin());
    const double share = counts[255] * cutoff;
    const int64_t cut = std::llround((share - std::fmod(share, 100)) / 100);
    const auto reaching = [&](int64_t n) { return std::lower_bound(counts.begin(), counts.end(), n) - counts.begin(); };
    const double low = reaching(cut + 1), high = reaching(counts[255] - cut);
    if (low >= high) return false;
    const double scale = 255 / (high - low);
    for (int level = 0; level < 256; ++level) table[level] = clipped(level * scale - low * scale);
    return true;
  });
}

void equalize(const Pixels& source, bool as_pillow, uint8_t* out) {
  by_histogram(source, out, [&](const Counts& counts, uint8_t* table) {
    const auto used = [](int64_t count) { return count > 0; };
    const int64_t total = source.pixels(), darkest = *std::find_if(counts.begin(), counts.end(), used);
    const int64_t step = (total - *std::find_if(counts.rbegin(), counts.rend(), used)) / 255;
    if (as_pillow ? !step : darkest == total) return false;
    int64_t below = 0;
    for (int level = 0; level < 256; below += counts[level++])
      table[level] = clipped(as_pillow ? double((below + step / 2) / step)
                                       : std::rint(float(below + counts[level] - darkest) * (255.f / float(total - darkest))));
    return true;
  });
}

}  // namespace feedline
